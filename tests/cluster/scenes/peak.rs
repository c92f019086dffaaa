//! `--oom-peak`, and the arguments `peak` and `peaks=`.

use crate::guest::{cell, is_from, is_v1};
use crate::peak_jobs::{BIG_FILE, JOBS};

fn each_job() -> String {
    let lines = JOBS.map(|(name, _, _, script)| format!("measure {name} '{script}'\n"));
    let measure = r#"measure() {
         forget; submit --mem=300 --oom-peak -o $1 --wrap "$2"; await has_left $job; cat $1 >&2
         local answer=($(lookup --json $job 2>&- | jq '.peak_mem_mb, .enough_mem_mb'))
         forget; submit --mem=${answer[1]} -o again --wrap "$2"; await has_left $job; cat again >&2
         echo $1 ${answer[@]} $(outcome again)
     }
     "#;
    format!("{BIG_FILE}\n{measure}{}", lines.concat())
}

scene!(the_size_that_a_job_is_told_is_enough_and_not_much_more, seconds = 600, each_job(), |run| {
    assert!(run.victims.is_empty());
    for ((name, need, can_hide_a_spike, _), line) in JOBS.into_iter().zip(run.stdout.lines()) {
        let words = Vec::from_iter(line.split(' '));
        let [peak, enough] = [1, 2].map(|at| words[at].parse::<u64>().unwrap());
        eprint!("\n  {name}: needs {need}M, peak {peak}M, told {enough}M ");
        assert!(peak >= need && words[4] == "COMPLETED", "{line}");
        assert!(
            enough <= need * 3 / 2
                || (can_hide_a_spike && !is_from("24.11"))
                || (name == "spike_then_reads"),
            "{line} on {}",
            cell()
        );
    }
    assert_eq!(
        (run.stdout.lines().count(), run.stderr.lines().count()),
        (JOBS.len(), 2 * JOBS.len())
    );
});

// The script's monitor sleeps through the spike. The file is there so that the spike is no record of the job's usage.
scene!(
    another_steps_monitor_does_not_wipe_the_jobs_peak,
    seconds = 200,
    "plugin peaks=/scene/peaks; reconfigure PrologFlags=Contain; rm -f /scene/peaks
     submit --mem=600 -o out --wrap 'head -c 200M /dev/zero >file; sleep 5; rm file; sleep 5; touch calm
         until test -e go; do sleep 0.1; done; srun --oom-peak hog 100; touch spiked
         until test -e end; do sleep 0.1; done'
     await test -e calm; asleep=$(monitors); kill -STOP $asleep; touch go
     await test -e spiked; kill -CONT $asleep; touch end; await has_left $job
     jq '.peak_kb / 1024 | floor' /scene/peaks; cat out >&2",
    |run| {
        let peaks = Vec::from_iter(run.stdout.lines().map(|line| line.parse::<u64>().unwrap()));
        assert!(matches!(peaks[..], [100..=125]), "{peaks:?}");
        run.says("Peak: ");
    }
);

scene!(
    files_that_are_locked_for_a_moment_count,
    seconds = 200,
    "head -c 150M /dev/zero >big; sync; dd if=big iflag=nocache count=0 status=none
     SLURMD_OPTIONS='-p LimitMEMLOCK=infinity' reconfigure PropagateResourceLimits=NONE
     python_script lock.py 1 'libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p; os.system(\"cat big >/dev/null; sleep 6\")
os._exit(libc.mlock(ctypes.c_void_p(libc.mmap(None, 150 << 20, 1, 1, os.open(\"big\", 0), ctypes.c_long(0))), 150 << 20))'
     srun --mem=600 --oom-peak python3 lock.py",
    |run| {
        let told = run.stderr.split_once("Next time, --mem=").and_then(|it| it.1.split_once('M'));
        assert!((190..=225).contains(&told.unwrap().0.parse::<u64>().unwrap()));
    }
);

scene!(
    who_hears_of_the_peak,
    seconds = 300,
    "count() { echo $1 $(\"${@:2}\" 2>&1 | grep -c 'Peak: '); rm -f batch-*; }
     count plain batch --wrap 'srun true'; count srun srun --oom-peak true; count steps batch --oom-peak --wrap 'srun true; srun true'
     count salloc salloc -Q --oom-peak srun true; plugin peak; count site batch --wrap 'srun true'
     count refused batch --oom-peak=no --wrap true; count not_srun srun true
     batch -c2 --mem-per-cpu=100 --wrap 'hog 60'; rm batch-*; batch --wrap 'exit 1'; srun -p two -N2 --oom-peak true",
    |run| {
        assert_eq!(run.stdout, "plain 0\nsrun 1\nsteps 1\nsalloc 1\nsite 1\nrefused 0\nnot_srun 0\n");
        run.says("Next time, --mem-per-cpu=").says("this peak may be incomplete").says("Its other node may have held more");
        assert_eq!(run.stderr.matches("Peak: ").count(), 3);
    }
);

scene!(
    the_sites_file_has_a_line_for_each_job_and_node,
    seconds = 300,
    "install_package; plugin peaks=/scene/peaks
     for tracker in cgroup linuxproc; do
         reconfigure PrologFlags=Contain ProctrackType=proctrack/$tracker; rm -f /scene/peaks
         batch -p two -N2 --mem=200 -J fit --wrap 'srun hog 50; srun hog 20'; as bob srun --mem=100 hog 10; idle
         jq -c '[.schema, .uid, .name, .partition, .step, .limit_kb]' /scene/peaks | sort; stat -c %a /scene/peaks
         oom-detect peaks --json /scene/peaks | jq -c '[.user, .jobs, (.largest_peak_kb / 10240 | floor)]'
         jq 'select(.uid == 1000 and .step != \"1\") | .peak_kb / 10240 | floor' /scene/peaks
     done",
    |run| {
        let lines = |alices: &[&str], bobs: &str| {
            let alices = alices.iter().map(|step| format!("[1,1000,\"fit\",\"two\",{step},204800]\n"));
            String::from_iter(alices)
                + &format!("[1,1001,\"hog\",\"one\",{bobs},102400]\n")
                + "600\n[\"alice\",1,5]\n[\"bob\",1,1]\n5\n5\n"
        };
        let by_step = lines(&["\"0\"", "\"1\"", "null"], "\"0\"");
        let by_job = if is_v1() { by_step.clone() } else { lines(&["null"; 2], "null") };
        assert_eq!(run.is_silent().stdout, by_job + &by_step);
    }
);
