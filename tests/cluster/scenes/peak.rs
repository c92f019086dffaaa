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
            enough <= need * 3 / 2 || (can_hide_a_spike && !is_from("24.11")),
            "{line} on {}",
            cell()
        );
    }
    assert_eq!(
        (run.stdout.lines().count(), run.stderr.matches("Peak: ").count()),
        (JOBS.len(), JOBS.len())
    );
});

/// The figure in MiB that follows these words in a job's stderr.
fn mib_after(words: &str, text: &str) -> u64 {
    text.split_once(words).and_then(|it| it.1.split_once('M')?.0.parse().ok()).unwrap()
}

scene!(
    one_peak_is_accurate_and_a_file_that_is_read_once_is_not_in_use,
    from = "24.11",
    "head -c 700M /dev/zero >big; sync; dd if=big iflag=nocache count=0 status=none
     batch --mem=500 --oom-peak --wrap 'sleep 2; srun sh -c \"hog 100 99 & sleep 3; cat big >/dev/null; kill \\$!\"'",
    |run| {
        assert!((100..=115).contains(&mib_after("at most ", &run.stderr)));
        assert!((125..=150).contains(&mib_after("--mem=", &run.stderr)));
        run.says("The peak came after about ").says("Largest programs at the peak: hog ").lacks("It also used");
    }
);

scene!(
    mapped_and_reread_files_count_also_if_another_job_has_cached_them,
    from = "22.05",
    seconds = 300,
    "/opt/guest/jobs/make-data big.bin table.db; echo 1 >/proc/sys/vm/drop_caches
     files() { submit --mem=800 --oom-peak -o out \"$@\"; await has_left $job; cat out >&2; lookup --json $job 2>&- | jq .files_mem_mb; }
     files /opt/guest/jobs/memmap; files --wrap 'srun /opt/guest/jobs/memmap'
     files --wrap 'for pass in 1 2 3; do cksum /opt/data/table.db; done'; files /opt/guest/jobs/sqlite",
    |run| {
        let files = Vec::from_iter(run.stdout.lines().map(|it| it.parse::<u64>().unwrap()));
        assert!(matches!(files[..], [300..=345, 300..=345, 150..=180, 150..=180]), "{files:?}");
    }
);

scene!(
    a_loop_over_a_mapped_file_is_told_that_it_is_slowed_down_and_a_size_that_fits,
    from = "22.05",
    seconds = 300,
    r#"/opt/guest/jobs/make-data big.bin; echo 1 >/proc/sys/vm/drop_caches
     python_script loop.py 1 'file = mmap.mmap(os.open("/opt/data/big.bin", 0), 0, prot=mmap.PROT_READ)
while True: file[::4096]'
     submit --mem=100 --oom-peak --wrap 'python3 loop.py'; await grep -qs 'such as' slurm-$job.out
     scancel $job; await has_left $job; cat slurm-$job.out >&2; lookup --json $job 2>&- | jq -c '[.shortage, .enough_mem_mb]'"#,
    |run| {
        run.suggests("--mem", 310..=360)
            .says("300M for the files")
            .says("The job was slowed down by its limit");
        assert_eq!(run.stdout, "[\"slowed_down\",null]\n");
    }
);

scene!(
    a_job_whose_step_was_killed_or_failed_gets_no_size,
    "plugin peaks=/scene/peaks; rm -f /scene/peaks
     for step in 'hog 200' false; do batch --oom-peak --mem=100 --wrap \"srun $step; echo done\" >/dev/null; rm batch-*; done
     batch --oom-peak --wrap 'srun --oom-peak false' 2>&1 | grep -o 'during this step\\|The step failed\\|The job failed'; idle
     jq -c '[.succeeded, .kills]' /scene/peaks",
    |run| {
        run.lacks("should be enough").says("The job lost a process").says("One of the job's steps failed");
        let lines = "during this step\nThe step failed\nThe job failed\n[false,1]\n[false,0]\n[false,0]\n";
        assert_eq!(run.stdout, lines);
    }
);

scene!(
    a_second_run_that_does_no_work_is_told_no_smaller_size,
    from = "22.05",
    seconds = 300,
    "retries; for mode in truncate append; do
         submit --mem=66 --oom-retry --open-mode=$mode -o $mode --wrap \"test -e $mode.begun || { touch $mode.begun; hog 100; }\"
     done; await_all_jobs; cat truncate append >&2",
    |run| {
        let line = "Next time, --mem=190M should be enough. The run before needed more than 66M, and this one held less";
        assert_eq!(run.stderr.matches(line).count(), 2);
    }
);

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
        assert!((190..=225).contains(&mib_after("Next time, --mem=", &run.stderr)));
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
