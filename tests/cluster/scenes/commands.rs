//! The report says which command died, and only its user hears that.

scene!(
    the_script_in_a_pipeline,
    "install_package; plugin help=https://hpc.example.org/oom
     python_script load.py 35 'print(flush=True); sys.stdout.write(\"x\" * 999999)'
     python_script fit.py 5 'sys.stdin.readline(); fill(300)'
     python_script plot.py 1 'sys.stdin.read()'
     batch --mem=120 --wrap 'exec 2>/dev/null; python3 load.py | python3 fit.py --mem=1G s3cret | python3 plot.py; sleep 1'
     journalctl --sync; journalctl -q -g s3cret | wc -l; oom-detect explain $RECORD",
    |run| {
        run.names_tasks(&[0]).first("command", "python3 fit.py --mem=1G s3cret");
        run.says("It had run `python3 fit.py --mem 1G s3cret` for ").says("one sudden allocation");
        run.says("then held: python3 fit.py ").says("; python3 load.py ").suggests("--mem", 350..=500);
        // Slurm adds its own count in some releases.
        let own = run.stderr.lines().filter(|line| !line.contains("error: Detected 1 oom"));
        let own = Vec::from_iter(own.map(|line| line.split_once("error: ").map_or(line, |it| it.1)));
        assert_eq!(own.len(), 10);
        assert!(own[9].ends_with("More help: https://hpc.example.org/oom"));
        assert!(run.stdout.starts_with("0\n") && !run.slurmd.contains(".py"), "a command is public");
        run.logs("was a child of the batch script.");
        // The record gives the same report, but for what holds only while the job runs.
        assert!(run.stdout.lines().skip(2).eq(own.into_iter().filter(|line| !line.contains("may hang"))));
    }
);

scene!(
    the_rank,
    "python_script rank.py 5 'more = b\"x\" * (300 << 20) if os.environ[\"PMI_RANK\"] == \"2\" else 0'
     srun --mpi=pmi2 -n3 --mem=120 python3 rank.py",
    |run| run.names_tasks(&[2]).says("`python3 rank.py` as rank 2 for ").first("rank", 2)
);

scene!(
    the_array_element_and_no_job_that_it_submits,
    "echo -e '#!/bin/sh\\nsrun hog 400' >inner
     batch --array=7 --mem=60 --wrap 'echo $SLURM_ARRAY_JOB_ID; hog 400; srun hog 400; sbatch -Q --mem=60 -o inner.out inner'
     await grep -qs 'Ask for more' inner.out; cat inner.out >&2",
    |run| {
        let elements = run.records.iter().map(|record| record["array_task"].as_u64());
        assert_eq!(Vec::from_iter(elements), [Some(7), Some(7), None]);
        let job = run.stdout.lines().next().unwrap();
        assert_eq!(run.stderr.matches(&format!("Job {job}_7 reached")).count(), 2);
        run.says(&format!("Job {} reached", run.records[2]["job"]));
    }
);

scene!(
    a_huge_command_line_stays_short_text,
    "python_script fit.py 5 'more = b\"x\" * (300 << 20)'
     srun --mem=100 bash -c 'word=$(printf %0100000d 0)
         exec python3 fit.py \"$(printf \"a\\nb\\033[2J\")\" $word $word $word $word $word $word $word $word $word $word'",
    |run| {
        run.names_tasks(&[0]).says(r"`python3 fit.py 'a b\x1b[2J' 000").lacks("\x1b");
        assert!(run.stderr.lines().all(|line| line.len() < 300));
    }
);

// The second process starts in a job that is too full for a sample.
scene!(
    a_pid_that_is_used_again_does_not_inherit_the_command,
    "cp /opt/guest/bin/hog same
     srun --mem=60 bash -c 'exec 2>&-; ./same 4 999 & echo $! >pid; sleep 2; head -c 52M /dev/zero >/dev/shm/full
         kill $!; wait; mkfifo go; read <go; ./same 400; echo $!' &
     await test -p go; echo $(($(<pid) - 1)) >/proc/sys/kernel/ns_last_pid; echo >go; wait",
    |run| {
        let pid: u64 = run.stdout.trim().parse().unwrap();
        run.names_tasks(&[0]).first("pid", pid).first("command", None::<u8>).lacks("It had run");
    }
);
