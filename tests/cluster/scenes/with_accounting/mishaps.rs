//! What can come between a kill and the next run. Every scene also demands that no node is drained.

const SUBMIT: &str = "accounting; watch_the_epilog
    dies() { submit --mem=60 --oom-retry \"$@\" --wrap 'hog 90'; }";

scene!(
    a_cancelled_job_never_runs_again,
    from = "22.05",
    seconds = 500,
    format!(
        "{SUBMIT}
         submit --mem=60 --oom-retry -o running --wrap 'trap \"exit 1\" TERM; srun hog 90; touch waits; sleep 1000 & wait'
         await test -e waits; as alice scancel $job; runs running; tail -n1 running
         pause_at update; dies; await_pause; as alice scancel $job; resume; runs between
         dies; await_in_the_queue grep -qs 'runs it again' slurm-$job.out.job$job.run1; as alice scancel $job; runs waiting
         grep -l 'This is run' slurm-*.out* >&2"
    ),
    |run| {
        run.ran("running", &["CANCELLED"]).prints("it was cancelled, or Slurm ended it.");
        assert_eq!(run.lacks("slurm-").victims.len(), 3);
        run.never_ran_again("between").never_ran_again("waiting");
    }
);

scene!(
    an_epilog_that_is_killed_strands_no_job,
    from = "22.05",
    seconds = 500,
    format!(
        "{SUBMIT}
         for verb in requeue update; do
             pause_at $verb; dies; await_pause; pkill -KILL -x 'oom-detect|exe|scontrol'; resume; runs $verb
             cat slurm-$job.out* | grep -c 'reached its limit of 60M'
         done"
    ),
    |run| {
        run.prints("requeue: OUT_OF_MEMORY 60M\n1\n").ran("update", &["REQUEUED", "REQUEUED", "COMPLETED"]);
        assert!(run.stdout.ends_with("\n2\n"));
    }
);

scene!(
    a_second_node_does_not_undo_a_cancel,
    from = "22.05",
    seconds = 500,
    format!(
        "{SUBMIT}
         mkdir -p /etc/slurm/late; undo rm -r /etc/slurm/late; undo mv /etc/slurm/late/epilog /usr/libexec/oom-detect/
         mv /usr/libexec/oom-detect/epilog /etc/slurm/late/
         echo '#!/bin/sh
             [ $SLURMD_NODENAME = node2 ] || until [ -e /scene/work/go ]; do sleep 0.1; done
             exec /etc/slurm/late/epilog' | install /dev/stdin /usr/libexec/oom-detect/epilog
         cancel_between_the_nodes() {{
             submit -p two -N2 --mem=60 --oom-retry --wrap 'sleep 3; srun -N1 -n1 -w node2 hog 90; hog 90'
             await_in_the_queue grep -qs 'runs it again' slurm-$job.out.job$job.run1; as alice scancel $job; touch go
             runs $1; echo $1 requeued $(grep -c requeue calls); rm go; : >calls
         }}
         cancel_between_the_nodes monitor; plugin epilog monitor=none; cancel_between_the_nodes alone"
    ),
    |run| {
        run.never_ran_again("monitor").prints("monitor requeued 1\n");
        assert_eq!(run.never_ran_again("alone").prints("alone requeued 1\n").victims.len(), 4);
    }
);

scene!(
    the_epilog_ends_in_time_with_the_daemons_down,
    from = "22.05",
    seconds = 500,
    format!(
        "{SUBMIT}
         signal() {{ systemctl kill --signal=$1 \"${{@:2}}\"; }}
         pause_at --details; dies; await_pause; signal STOP controller database; undo signal CONT controller database
         began=$SECONDS; resume; pidwait -x oom-detect; echo seconds $((SECONDS - began))
         signal CONT controller database; runs frozen
         systemctl stop database; dies; await_in_the_queue grep -qs 'This is run 2' slurm-$job.out; await has_left $job
         start_slurmdbd; await eval '[[ $(sacct -nX -j $job) = *COMPLETED* ]]'; runs without"
    ),
    |run| {
        let seconds = run.stdout.lines().find_map(|line| line.strip_prefix("seconds ")).unwrap();
        assert!(seconds.parse::<u32>().unwrap() <= 45);
        run.ran("frozen", &["OUT_OF_MEMORY"]).ran("without", &["REQUEUED", "COMPLETED"]);
    }
);

scene!(
    what_a_user_sets_reaches_no_command_and_no_other_job,
    from = "22.05",
    seconds = 400,
    format!(
        "{SUBMIT}
         bobs=$(as bob sbatch --parsable --hold --mem=50 --wrap true); echo secret >roots; chmod 644 roots
         text='$(touch MARK);MARK JobId='$bobs
         SLURM_ARRAY_JOB_ID=$bobs SLURM_ARRAY_TASK_ID=0 dies -J \"$text\" --comment=\"$text\" -o \"%x.out\"
         await has_left $job; squeue -h -j $bobs -o 'bob: %T %m'; scancel $bobs; runs job
         pause_at --details; dies -o link; await_pause; ln -sf /scene/work/roots link; chmod 755 .; resume
         runs linked; chmod 777 .; cat roots; ls MARK roots?* 2>&-; grep -E \"MARK|[= ]$bobs\\b\" calls"
    ),
    |run| {
        assert!(run.ran("job", &["REQUEUED", "COMPLETED"]).stdout.starts_with("bob: PENDING 50M\n"));
        assert!(run.stdout.ends_with("linked: OUT_OF_MEMORY 60M\nsecret\n"));
    }
);
