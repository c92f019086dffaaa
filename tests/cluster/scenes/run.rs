//! `oom-detect run`, as an ordinary user on a cluster with no plugin.

use super::programs::JOBS;
use crate::guest::is_v1;

pub const WITHOUT_PLUGIN: &str = "install_package; no_plugin";

scene!(
    a_kill_is_reported_while_the_job_runs_and_its_size_is_enough,
    from = "22.05",
    seconds = 300,
    format!(
        r#"{WITHOUT_PLUGIN}; /opt/guest/jobs/make-data lines.txt
         submit --mem=60 -o child --wrap 'oom-detect run sh -c "/opt/guest/jobs/sort; until test -e go; do sleep 0.2; done"'; first=$job
         await grep -qs 'such as' child; touch go; await has_left $first; cat child >&2
         size=$(lookup --json $first 2>&- | jq .suggested_mem_mb); oom-detect explain child | head -n1 | cut -d, -f1
         submit --mem=$size -o again --wrap 'oom-detect run /opt/guest/jobs/sort'; await has_left $job; cat again >&2
         srun --mem=60 oom-detect run hog 400; echo $?"#
    ),
    |run| {
        run.says("A process was killed for memory on node1.")
            .says("was probably the victim. It had run `sort ");
        run.says("reached its limit of 60M")
            .says("Or lower the value of `sort -S`")
            .says("The job lost a process");
        run.says("For this command, --mem=")
            .says("The command was killed")
            .says("was the victim. It had run `hog 400`");
        assert!(
            run.stdout.starts_with("child shows a kill for memory\n")
                && !run.stdout.ends_with("\n0\n")
        );
        assert_eq!((run.victims.len(), run.stderr.matches("killed for memory on").count()), (2, 2));
    }
);

scene!(
    no_other_death_is_called_the_commands_kill,
    from = "22.05",
    format!(
        r#"{WITHOUT_PLUGIN}; srun --mem=60 oom-detect run sh -c 'kill -KILL $$'
         batch --mem=60 --wrap 'oom-detect run sleep 4 & sleep 1; hog 400; wait'; rm batch-*
         echo timeout >&2; srun --mem=60 oom-detect run timeout 100 hog 400; true"#
    ),
    |run| {
        let (others, own) = run.stderr.split_once("timeout\n").unwrap();
        assert!(!others.contains("killed for memory on") && !others.contains("should be enough"));
        assert!(own.contains("killed for memory on") && !own.contains("was the victim"));
    }
);

scene!(
    it_warns_stops_and_passes_slurms_signals_on_once,
    from = "22.05",
    seconds = 200,
    format!(
        r#"{WITHOUT_PLUGIN}
         python_script saves.py 1 'signal.signal(signal.SIGUSR1, lambda *_: sys.exit(print("saved"))); fill(200)'
         srun --mem=100 oom-detect run --warn=70:USR1 python3 saves.py
         batch --mem=60 --wrap 'oom-detect run --action=stop sh -c "hog 400; sleep 30; echo went on"; echo $?'; rm batch-*
         python_script counts.py 1 'signal.signal(signal.SIGUSR1, lambda *_: print("signal")); open("up", "w"); time.sleep(4)'
         submit -o counted --wrap 'exec oom-detect run python3 counts.py'; await test -e up
         scancel --batch --signal=USR1 $job; sleep 1; scancel --full --signal=USR1 $job; await has_left $job; grep -c ^signal counted"#
    ),
    |run| {
        assert_eq!(run.stdout, "saved\n137\n2\n");
        run.says("Warning: ").says("the signal SIGUSR1").says("The command is stopped now");
    }
);

scene!(
    the_command_keeps_its_terminal_and_a_stop_ends_all_tasks,
    from = "22.05",
    format!(
        r#"{WITHOUT_PLUGIN}
         python_script reads.py 1 'signal.signal(signal.SIGINT, lambda *_: print("interrupt")); open("up", "w"); print("read", input(), os.tcgetpgrp(0) == os.getpgrp())'
         {{ await test -e up; printf '\3'; sleep 1; echo typed; sleep 2; }} |
             as alice script -qec 'srun --pty --mem=60 oom-detect run --peak=no python3 reads.py' /dev/null | grep -oE 'interrupt|read .*True'
         srun -p two -N2 -n3 --mem=100 oom-detect run --action=stop sh -c '[ $SLURM_PROCID = 0 ] && hog 400; sleep 100; echo went on' || echo failed"#
    ),
    |run| assert_eq!(
        run.says("killed for memory on node1").stdout,
        "interrupt\nread typed True\nfailed\n"
    )
);

scene!(
    the_scripts_own_process_retries_real_programs,
    from = "22.05",
    seconds = 400,
    format!(
        r#"{WITHOUT_PLUGIN}; {JOBS}; reconfigure AuthInfo=cred_expire=10
         for name in sort zstd threads; do
             {{ echo '#!/usr/bin/env -S oom-detect run --retry=always bash'; tail -n+2 /opt/guest/jobs/$name; }} >$name.sh
             submit -c2 --mem=${{halves[$name]}} -o $name.out $name.sh; jobs+=($job)
         done
         submit --mem=60 -o exec.out --wrap 'echo before; exec oom-detect run --retry hog 100 >result'; jobs+=($job)
         submit --dependency=afterok:$job -o after --wrap 'echo dependency held'
         submit --mem=60 -o child.out --wrap 'exec oom-detect run --retry sh -c "hog 100; exit 1"'; jobs+=($job)
         submit --mem=60 -o line.out --wrap 'oom-detect run --retry true; true'; await_all_jobs
         for id in ${{jobs[@]}}; do outcome job $id | cut -d' ' -f2,3; done
         cat after; head -n1 exec.out.*.run1; cat sort.out zstd.out threads.out | grep -c ^RESULT; cat *.run1 *.out >&2"#
    ),
    |run| {
        let lines = Vec::from_iter(run.stdout.lines());
        assert_eq!(lines[..4], ["COMPLETED 1"; 4]);
        assert!(lines[4].ends_with(" 0") && lines[5..] == ["dependency held", "before", "3"]);
        run.says("so --retry runs it again, with --mem=171M")
            .says("This is run 2.")
            .says("Next time, --mem=130M");
        run.says("use --retry=always")
            .says("it is not the batch script's own process")
            .lacks("--oom-");
    }
);

scene!(
    many_tasks_and_the_plugin_give_the_jobs_lines_once,
    from = "22.05",
    format!(
        r#"{WITHOUT_PLUGIN}; count() {{ "${{@:2}}" 2>&1 | tee -a /dev/stderr | grep -cE "$1"; }}
         count 'Peak: ' srun -n8 --mem=300 oom-detect run true
         count 'Peak: |Warning: ' srun -n4 --mem=200 oom-detect run --warn=50 hog 30 3
         count 'reached its|killed for memory on' srun -n3 --mem=100 oom-detect run sh -c '[ $SLURM_PROCID = 1 ] && exec hog 400; sleep 3'
         ls /dev/shm | grep -c oom-detect; plugin
         count 'reached its|Peak: ' srun --mem=60 --oom-peak oom-detect run hog 400"#
    ),
    |run| assert_eq!(run.stdout, "1\n2\n2\n0\n2\n")
);

scene!(
    outside_slurm_the_advice_is_a_limit,
    when = !is_v1(),
    format!(
        r#"{WITHOUT_PLUGIN}; scope() {{ systemd-run -q --scope -p OOMPolicy=continue "${{@:2}}" setpriv --reuid alice choom -n 0 -- oom-detect run $1; }}
         scope 'hog 400' -p MemoryMax=60M; scope 'hog 40 1' -p MemoryMax=200M; as alice oom-detect run sh -c 'hog 40 2 & hog 40 2; wait'"#
    ),
    |run| {
        run.says("The job reached its limit of 60M")
            .says("Use a higher limit, such as ")
            .lacks("--mem");
        run.says("For this command, a limit of 5").says("the processes held about 8");
    }
);
