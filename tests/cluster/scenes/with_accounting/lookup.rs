//! The note in sacct, and `oom-detect job`.

scene!(
    a_job_is_explained_from_the_best_that_is_left,
    from = "22.05",
    seconds = 400,
    "accounting; plugin epilog record=/dev/null/none
     submit -J explained --mem=60 -o 'my %j.log' --wrap 'hog 90'; drain_queue; lookup $job.batch
     rm my*.log; WHO=bob lookup $job; lookup --json $job
     no_plugin; submit --mem=60 -o /dev/null --wrap 'hog 90'; drain_queue; lookup $job
     submit -o /dev/null --wrap true; quiet=$job; submit --wrap true; drain_queue; lookup $quiet,$job
     lookup 999999 || echo unknown; lookup | grep -E '^(Your|explained) ' | tr -s ' '",
    |run| {
        run.prints("From the report in /scene/work/my ").prints("\n  oom-detect: Job ");
        run.prints("From the note in Slurm's accounting:\n  The job reached its limit of 60M on node1.\n  Try --mem=");
        run.prints(r#""oom":true,"cause":"job_limit","more_memory_helps":true,"suggested_mem_mb":1"#);
        run.prints("From the states in Slurm's accounting:\n").prints(".batch ended OUT_OF_MEMORY.");
        run.prints("(COMPLETED): cannot tell whether").prints("(COMPLETED): no kill for memory.\n  Slurm counted none");
        run.prints("Your jobs that ran out of memory").prints(" kill 60M --mem=171M OUT_OF_MEMORY\n");
        run.prints("Job 999999: cannot tell").prints("\nunknown\n");
    }
);

scene!(
    the_answer_is_never_more_than_the_evidence,
    from = "22.05",
    seconds = 400,
    "accounting; answer() { drain_queue; lookup --json $job | jq -c '[.oom, .suggested_mem_mb]'; }
     submit --mem=2000 --wrap 'srun --mem=100 hog 200'; answer; rm slurm-$job.out; answer
     submit --mem=60 --oom-retry=1 --open-mode=append --wrap 'hog 90; hog 400'; drain_queue; lookup $job | grep -o -e 'limit of [0-9]*M' -e 'may hang'
     no_plugin; submit -n2 --mem=60 --wrap 'srun sh -c \"[ \\$SLURM_PROCID = 1 ] && exit; sleep 1; hog 400; true\" 2>&-'; answer",
    // Slurm looks for kills only when a step's first task ends, so it misses the last job's.
    |run| assert_eq!(run.stdout, "[true,null]\n[true,null]\nlimit of 171M\n[null,null]\n")
);

scene!(
    the_note_keeps_what_another_tool_wrote,
    from = "22.05",
    seconds = 400,
    r#"accounting; watch_our_calls
     for theirs in 'bb: ok (1)' Capitals '{"a":1}'; do
         pause_at --duplicates; submit --mem=60 --wrap 'hog 90'; await_pause
         await eval '[[ $(sacct -nX -j $job) ]]'
         mariadb slurm_acct_db -e "update guest_job_table set system_comment='$theirs' where id_job=$job"
         resume; drain_queue; notes
     done"#,
    |run| {
        run.notes("bb: ok (1) oom-detect(cause=job_limit limit=60M ");
        run.prints("\nCapitals").prints("\n{\"a\":1}|oom-detect(cause=");
    }
);
