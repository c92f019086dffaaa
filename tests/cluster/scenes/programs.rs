//! Retries of real programs, which have threads, sit in pipelines, and die many at once. See `guest/jobs`.

/// `start NAME OPTION...` submits a job with about half of what it needs.
pub const JOBS: &str = r#"/opt/guest/jobs/make-data lines.txt ref.fa big.bin
    python3 -c 'import numpy, concurrent.futures.thread; from mpi4py import MPI' &>/dev/null
    declare -A halves=([sort]=40 [xz]=30 [zstd]=66 [leftover]=66 [minimap2]=34 [threads]=85 [mpi]=95 [sleeper]=70)
    start() { submit -c2 --mem=${halves[$1]} -o $1-%j.out --oom-retry "${@:2}" /opt/guest/jobs/$1; }"#;

scene!(
    a_threaded_program_in_a_pipeline_is_retried,
    from = "22.05",
    seconds = 300,
    "retries; /opt/guest/jobs/make-data lines.txt; submit -c2 --mem=40 --oom-retry -o out /opt/guest/jobs/sort; await_all_jobs
     outcome sort | cut -d' ' -f-3; cat out.*.run1 >&2; grep -v oom-detect: out; head -n2 out >&2; cut -c1-12 /opt/data/lines.txt | sort -u | wc -l",
    |run| {
        let expected = run.stdout.lines().last().unwrap();
        assert_eq!(run.stdout, format!("sort: COMPLETED 1\ncontinued\nRESULT {expected}\n{expected}\n"));
        run.lacks("continued").says("[sort] terminated by OOM killer.").says("This is run 2.");
        run.says("Files that run 1 was writing may be incomplete.");
        assert_eq!((run.told().len(), run.records.len()), (1, 1));
    }
);

scene!(
    each_program_gives_its_result_after_the_retry,
    from = "22.05",
    seconds = 900,
    format!(
        "retries; {JOBS}
         for names in 'xz zstd minimap2 sleeper' 'threads mpi leftover'; do for name in $names; do start $name --oom-retry=3; done; await_all_jobs; done
         for out in *.out; do echo ${{out%-*}} $(grep RESULT $out); done; head -n2 leftover-*.out >&2; grep -h continued *.run*"
    ),
    |run| {
        let expected = "leftover RESULT corrupt\nminimap2 RESULT 8000\nmpi RESULT 20000000.0\nsleeper RESULT slept\n\
                        threads RESULT 20000000.0\nxz RESULT 4000000\nzstd RESULT 120000000\n";
        assert_eq!(run.says("may be incomplete").stdout, expected);
    }
);

scene!(
    a_step_with_thousands_of_threads_is_retried,
    from = "22.05",
    seconds = 900,
    r#"plugin max_retries=1; python_script crowd.py 1 'import threading
threading.stack_size(64 << 10)
for _ in range(3000): threading.Thread(target=threading.Event().wait, daemon=True).start()
open(os.environ["SLURM_JOB_ID"], "w"); fill(400) if sys.argv[1] == "victim" else time.sleep(1000)'
     for script in 'python3 crowd.py victim' 'python3 crowd.py bystander & until [ -e $SLURM_JOB_ID ]; do sleep 1; done; hog 400'; do for _ in 1 2 3; do
         submit --mem=350 --oom-retry -o out-%j --wrap "$script; echo continued"
         await grep -qs -e '--oom-retry .* again' out-$job out-$job.job$job.run1; outcome job; scancel $job; idle
     done; done | cut -d' ' -f3; grep -h ^continued out-*; cat out-* >&2"#,
    |run| assert_eq!(run.stdout, "1\n".repeat(6))
);
