//! What can come between a kill and the next run. Every scene also demands that no node is drained, and nothing lingers.

/// `at STAGE` submits a job that dies, and returns when the stop or the retry has come that far.
const STAGES: &str = r#"accounting; watch_our_calls; undo rm -f /run/oom-detect-{fault,paused}
    at() {
        local script='echo run >>runs; echo $SLURM_RESTART_COUNT; hog 90; echo goes on' nodes=; rm -f runs paused pause-at-* /run/oom-detect-{fault,paused}
        if [[ $1 == --batch ]]; then nodes='-p two -N2' script=${script/hog/srun -N1 -n1 -w node2 hog}; fi
        if [[ $1 == suspended ]]; then PLUGIN=/opt/guest/debug/oom-detect.so plugin epilog; echo suspended >/run/oom-detect-fault; else plugin epilog; pause_at $1; fi
        submit $nodes --mem=60 --oom-retry=2 --wrap "$script"; await_in_the_queue eval 'test -e paused -o -e /run/oom-detect-paused'
    }
    ends() {
        rm -f paused /run/oom-detect-{fault,paused}; runs $1
        echo "$1 ran $(wc -l <runs), has $(cat slurm-$job.out* | grep -c '^[0-9]*$') outputs, went on $(cat slurm-$job.out.* 2>&- | grep -c 'goes on')"
    }"#;

scene!(
    a_job_that_is_cancelled_at_any_stage_never_runs_again,
    from = "22.05",
    seconds = 600,
    format!(
        "{STAGES}
         for stage in suspended --batch --noheader --all requeue update; do at $stage; as alice scancel $job; ends $stage; done
         at update; resume; await_in_the_queue grep -qs 'runs it again' slurm-$job.out.job$job.run1; as alice scancel $job; ends waiting"
    ),
    |run| {
        for stage in ["suspended", "--batch", "--noheader", "--all", "requeue"] {
            run.ran(stage, &["CANCELLED"]).prints(&format!("{stage} ran 1, has 1 outputs, went on 0"));
        }
        for stage in ["update", "waiting"] {
            run.never_ran_again(stage).prints(&format!("{stage} ran 1, has 1 outputs, went on 0"));
        }
    }
);

scene!(
    a_node_whose_signal_comes_after_the_requeue_does_not_cancel_the_job,
    from = "22.05",
    seconds = 300,
    format!(
        "{STAGES}
         at --batch; pkill -KILL -x slurm_script
         await_in_the_queue grep -q 'scontrol .*update.*MinMemoryNode' calls; pgrep -c -f 'scancel --batch'; ends late"
    ),
    |run| {
        assert!(!run.stdout.starts_with("0\n"), "the signal was given up before the requeue");
        run.ran("late", &["REQUEUED", "COMPLETED"]).prints("late ran 2, has 2 outputs, went on 0");
    }
);

scene!(
    a_helper_that_is_killed_at_any_stage_strands_no_job,
    from = "22.05",
    seconds = 600,
    format!(
        "{STAGES}\nfor stage in --batch --noheader --all requeue update; do at $stage; pkill -KILL -x oom-detect-help; ends $stage; notes; done"
    ),
    |run| {
        for stage in ["--batch", "--noheader", "--all", "requeue"] {
            run.prints(&format!("{stage} ran 1, has 1 outputs, went on 0"));
        }
        // The run with its old size uses up a try.
        run.ran("update", &["REQUEUED", "REQUEUED", "COMPLETED"])
            .prints("update ran 3, has 3 outputs, went on 0");
        run.notes("retry=old_size)");
    }
);

scene!(
    a_monitor_that_is_killed_or_stopped_at_any_stage_leaves_nothing_suspended,
    from = "22.05",
    seconds = 600,
    format!(
        "{STAGES}
         for stage in suspended --batch --noheader requeue update; do at $stage; kill -KILL $(monitors); ends $stage; done
         at suspended; kill -STOP $(monitors); ends stopped"
    ),
    |run| {
        // A monitor that dies before it has judged the stop leaves the job to fail.
        for stage in ["suspended", "stopped"] {
            assert!((1..=2).any(|runs| run.stdout.contains(&format!("{stage} ran {runs}, has {runs} outputs, went on 0"))));
        }
        for stage in ["--batch", "--noheader", "requeue", "update"] {
            run.ran(stage, &["REQUEUED", "COMPLETED"]).prints(&format!("{stage} ran 2, has 2 outputs, went on 0"));
        }
    }
);

scene!(
    with_the_daemons_down_the_step_ends_in_time_and_no_output_is_lost,
    from = "22.05",
    seconds = 700,
    format!(
        "{STAGES}
         signal() {{ systemctl kill --signal=$1 \"${{@:2}}\"; }}; undo signal CONT controller database
         for stage in --noheader requeue update; do
             at $stage; signal STOP controller database; began=$SECONDS; resume
             await eval '! pgrep -x oom-detect-moni >/dev/null'; echo seconds $((SECONDS - began))
             signal CONT controller database; ends $stage
         done
         systemctl stop database; at update; resume; await_in_the_queue grep -qs 'This is run 2' slurm-$job.out; await has_left $job
         start_slurmdbd; await eval '[[ $(sacct -nX -j $job) = *COMPLETED* ]]'; ends without"
    ),
    |run| {
        for line in run.stdout.lines() {
            let number = |after| line.split_once(after)?.1.split([' ', ',']).next()?.parse::<u32>().ok();
            assert!(number("seconds ") <= Some(25) && number(" ran ") <= Some(3), "{line}");
            assert!(number(" ran ") == number(" has ") && number(" went on ") <= Some(0), "{line}");
        }
        run.prints("--noheader ran 1,").ran("without", &["REQUEUED", "COMPLETED"]);
    }
);

scene!(
    an_output_that_its_user_cannot_move_means_no_retry,
    from = "22.05",
    seconds = 300,
    "accounting; watch_our_calls
     pause_at --all; submit --mem=60 --oom-retry -o out --wrap 'hog 90'; await_pause; chmod 755 .; resume
     runs closed; chmod 777 .; ls out?* 2>&-; grep -c 'its output could not be kept' out",
    |run| assert_eq!(run.stdout, "closed: OUT_OF_MEMORY 60M\n1\n")
);
