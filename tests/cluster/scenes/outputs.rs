//! Each source alone, and each output.

scene!(
    the_oomkilled_file_alone,
    "cp /opt/guest/lib/libjob.so /usr/lib/; undo rm /usr/lib/libjob.so
     install -m 666 /dev/null list; plugin sources=oomkilled oomkilled=$PWD/list
     srun -n2 sh -c '[ $SLURM_PROCID = 0 ] && exit
         echo 78 4241 1024 1024 stranger >>list; echo damaged >>list
         echo 77 $$ 20480 10240 my solver >>list; echo 77 4242 0 2048 helper >>list'",
    |run| {
        run.says("error: task1: [my solver] terminated by OOM killer.\n");
        run.says("error: task1: VmSize: 20M RSS: 10M\n").first("source", "oomkilled");
        run.says("error: pid 4242: [helper] (task id unknown) terminated by OOM killer.\n");
        assert_eq!(run.says("error: pid 4242: RSS: 2M\n").lacks("stranger").told().len(), 2);
    }
);

scene!(
    the_counters_alone_report_while_the_job_runs,
    "plugin sources=counters
     srun -n3 --mem=100 sh -c '[ $SLURM_PROCID = 1 ] && hog 400; until [ -e seen ]; do sleep 0.3; done' &
     await grep -q 'terminated by' /scene/stderr; touch seen; wait",
    |run| {
        run.records_are_right().told_just(|_| true).first("source", "counters").first("cause", "unknown");
        run.says("error: task1: [?] terminated by OOM killer.\n").lacks("VmSize");
    }
);

scene!(
    the_log_alone,
    "plugin sources=kmsg; srun -n2 --mem=100 sh -c '[ $SLURM_PROCID = 0 ] || exec later hog 400'",
    |run| run.names_tasks(&[1])
);

scene!(
    syslog_gets_one_alert_and_each_victim,
    "batch --mem=100 --wrap 'hog 400; hog 400'
     journalctl --sync; journalctl -n 20 -t slurmd -t oom-detect -o json |
         jq -r '[.SYSLOG_IDENTIFIER, .SYSLOG_FACILITY, .PRIORITY, .MESSAGE] | join(\"|\")'",
    |run| {
        let job = &run.is_exact().records[0]["job"];
        let alert = format!("slurmd|1|4|OOM detected: jobid={job}.batch uid=1000\n");
        assert_eq!(run.stdout.matches(&alert).count(), 1);
        for victim in &run.victims {
            let start = format!("oom-detect|1|4|job={job} step=batch node=node1 task=0 role=child");
            run.prints(&format!("{start} uid=1000 pid={} ", victim.pid));
        }
    }
);

scene!(
    bad_arguments_are_named_and_harm_nothing,
    "plugin nonsense max_reports=-1 sources=tea record= oomkilled=/nowhere %s%n
     batch --wrap 'srun echo it ran'; srun --mem=100 hog 400",
    |run| {
        run.prints("it ran").names_tasks(&[0]).lacks("bad argument");
        for argument in ["nonsense", "max_reports=-1", "sources=tea", "record=", "%s%n"] {
            run.logs(&format!("oom-detect: bad argument \"{argument}\""));
        }
    }
);

scene!(
    the_record_is_private_and_follows_rotation,
    "srun --mem=60 sh -c 'hog 400; until [ -e rotated ]; do sleep 0.2; done; hog 400' &
     await test -s $RECORD; mv $RECORD ${RECORD%/*}/earlier.jsonl; touch rotated; wait
     idle; stat -c '%a %U' $RECORD; wc -l <$RECORD; as alice cat $RECORD 2>&1",
    |run| run.is_exact().prints("600 root\n1\n").prints("Permission denied")
);

scene!(
    the_record_follows_no_link,
    "echo precious >/scene/target; as alice ln -s /scene/target file; as alice ln -s /scene folder
     plugin record=$PWD/file; srun --mem=60 hog 400
     plugin record=$PWD/folder/target; srun --mem=60 hog 400
     idle; cat /scene/target",
    |run| {
        assert_eq!((run.stdout.as_str(), run.told().len()), ("precious\n", 2));
        run.logs("it is a symbolic link").logs("a symbolic link that a user can change");
    }
);

scene!(
    a_flood_is_summed_up,
    "plugin max_reports=2
     srun -n3 --mem=60 bash -c 'for n in 1 2 3; do flock . choom -n 1000 hog 400; done 2>/dev/null; true'",
    |run| {
        let counts = run.records_are_right().stderr.lines().filter(|line| line.contains(" killed for memory on node1, in task"));
        let summed: usize = counts.map(|line| line.split(' ').nth(1).unwrap().parse::<usize>().unwrap()).sum();
        assert_eq!((run.told().len(), summed), (2, run.victims.len() - 2));
    }
);

scene!(
    a_name_stays_text_everywhere,
    r#"HOG_NAME=$'a\n\e[2J"%s%n\xff' srun --mem=60 hog 400
     journalctl --sync; journalctl -n1 -t oom-detect -o cat"#,
    |run| {
        let shown = r#"a\x0a\x1b[2J"%s%n\xff"#;
        let line = format!("task0: [{shown}] terminated by OOM killer.\n");
        run.names_tasks(&[0]).first("comm", shown).says(&line).logs(&line);
        run.prints(r#" comm="a\\x0a\\x1b[2J\"%s%n\\xff""#);
    }
);
