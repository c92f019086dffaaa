//! What a job hears before any kill.

use crate::guest::is_v1;

/// It grows slowly, and on the signal saves its state and ends.
const SAVER: &str = "python_script saver.py 1 'def save(*_): print(\"saved\"); sys.exit()
signal.signal(signal.SIGUSR1, save); kept = []
while True: kept.append(b\"x\" * (1 << 20)); time.sleep(0.05)'";

scene!(
    a_job_saves_its_state_on_the_signal,
    format!(
        "{SAVER}
         srun -n2 --mem=100 --oom-warn=60:USR1 python3 saver.py
         batch --mem=100 --oom-warn=60:USR1 --wrap 'python3 saver.py; echo the script lives'; rm batch-*
         echo -e '#!/bin/bash\\ntrap true EXIT; srun python3 saver.py; echo so does this one' >script
         batch --mem=100 --oom-warn=60:USR1 script"
    ),
    |run| {
        assert_eq!(run.stdout, "saved\nsaved\nsaved\nthe script lives\nsaved\nso does this one\n");
        assert_eq!((run.stderr.matches("Warning: Job ").count(), run.victims.len()), (3, 0));
        run.says("% of its limit of 100M").says("the signal SIGUSR1");
    }
);

scene!(
    a_script_is_signalled_only_if_it_has_a_trap,
    "grow='sleep 2; head -c 30M /dev/zero >/dev/shm/a; sleep 2; head -c 40M /dev/zero >/dev/shm/b; sleep 2'
     batch --mem=100 --oom-warn=60:USR1 --wrap \"$grow; echo it lives\"; rm batch-* /dev/shm/*
     batch --mem=100 --oom-warn=60:USR1 --wrap \"trap 'echo trapped' USR1; $grow\"",
    |run| {
        let counts = ["Warning", "get the signal"].map(|text| run.stderr.matches(text).count());
        assert_eq!((run.stdout.as_str(), counts), ("it lives\ntrapped\n", [2, 1]));
    }
);

scene!(
    a_warning_needs_a_limit,
    "reconfigure cgroup:ConstrainRAMSpace=no cgroup:ConstrainSwapSpace=no; srun --oom-warn=1 hog 50 2",
    |run| run.succeeds().says("has no effect on node1").lacks("Warning")
);

scene!(
    a_warning_comes_again_only_after_a_real_fall,
    "batch --mem=100 --oom-warn=60 --wrap 'fill() { head -c $1M /dev/zero >/dev/shm/$1; }
         fill 50; fill 15; srun sleep 2; srun sleep 2; rm /dev/shm/15; sleep 2; fill 15; sleep 2
         echo falls >&2; rm /dev/shm/*; sleep 2; fill 70; sleep 2'",
    |run| {
        let warnings = run.stderr.split("falls").map(|part| part.matches("Warning").count());
        assert_eq!(Vec::from_iter(warnings), [1, 1]);
    }
);

scene!(
    page_cache_is_no_reason_to_warn,
    "head -c 150M /dev/zero >big; sync; echo 3 >/proc/sys/vm/drop_caches
     srun --mem=60 --oom-warn=50:TERM sh -c 'cat big big >/dev/null; sleep 2; touch full; sleep 1' &
     await test -e full
     cat $(find /sys/fs/cgroup -path '*step_0/*' -name memory.current -o -path '*step_0/*' -name memory.usage_in_bytes) | sort -n | tail -n1
     wait $!",
    |run| assert!(run.succeeds().is_silent().stdout.trim().parse::<u64>().unwrap() > 45 << 20)
);

scene!(
    a_bad_warning_is_refused_at_submission,
    "for command in srun sbatch salloc; do $command --oom-warn=80:NOPE --wrap=true 2>&1 >/dev/null || echo refused; done
     srun --help | grep -e --oom-warn; plugin sample=0; srun --oom-warn=80 true; library_alone; srun --oom-warn=80 true",
    |run| {
        assert_eq!(run.stdout.matches("such as --oom-warn=90").count(), 3);
        assert_eq!(run.stdout.matches("refused\n").count(), 3);
        assert_eq!(run.prints(" --oom-warn=PERCENT[:SIGNAL]\n").stderr.matches("has no effect").count(), 2);
    }
);

scene!(
    a_job_that_crawls_is_told_once,
    "reconfigure cgroup:AllowedRAMSpace=200 cgroup:ConstrainSwapSpace=no; install_package; oom-detect doctor
     sbatch -Q --mem=60 -o out --wrap 'srun hog 100; echo done'
     await grep -qsE 'slowed|done' out; sleep 4; cat out >&2; scancel --user=alice",
    |run| {
        if is_v1() {
            // v1 has no memory.high.
            run.is_silent().says("done").prints("limit is 200% of its request");
        } else {
            assert_eq!(run.stderr.matches("is being slowed down on node1").count(), 1);
            run.says("more than its 60M").suggests("--mem", 110..=180).prints("above its request is slowed down");
        }
    }
);
