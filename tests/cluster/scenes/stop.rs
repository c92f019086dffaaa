//! `--oom-action`, and what `--oom-retry` does at a site that has not switched it on.

/// Task 1 is gone before task 0 loses a child, so Slurm's own check misses the kill.
const HANGS: &str = "hangs='[ $SLURM_PROCID = 1 ] && exit; sleep 1; hog 400; sleep 1000'";

scene!(
    a_step_that_would_hang_ends_and_fails,
    format!("{HANGS}; srun -n2 --mem=60 --oom-action=stop sh -c \"$hangs\""),
    |run| {
        assert_ne!(run.names_tasks(&[0]).status, 0);
        run.says("such as --mem=")
            .says("The step is stopped now, because of --oom-action=stop.")
            .lacks("may hang");
    }
);

scene!(
    a_job_that_stays_full_ends_too,
    "srun --mem=60 --oom-action=stop sh -c 'fallocate -l 54M /dev/shm/ballast; hog 400; sleep 1000'",
    |run| assert_ne!(run.names_tasks(&[0]).says("The step is stopped now").status, 0)
);

scene!(
    it_ends_on_every_node,
    "two() { srun -p two -N2 --mem=60 --oom-action=stop sh -c \"[ \\$SLURM_PROCID = 1 ] && $1; sleep 1000\" || echo failed; }
     two 'hog 400'; library_alone; two 'exec hog 400'",
    |run| {
        assert_eq!(run.stdout, "failed\nfailed\n");
        assert_eq!(run.stderr.matches(&format!("limit of 60M of host memory on {}", crate::guest::second_node())).count(), 2);
    }
);

scene!(
    the_site_sets_the_default_and_the_user_overrules_it,
    "plugin action=stop; batch --mem=60 --wrap 'hog 400; sleep 1000'
     srun --mem=60 --oom-action=continue sh -c 'hog 400; sleep 1; echo it goes on'",
    |run| {
        run.prints("it goes on").says("The job is stopped now, because of this site's default.");
        assert_eq!((run.stderr.matches("is stopped").count(), run.victims.len()), (1, 2));
    }
);

scene!(
    only_a_kill_for_memory_in_that_step_stops_it,
    "batch -n2 --mem=100 --oom-action=stop --wrap \"
         srun -n1 --overlap --mem=40 sh -c 'sleep 9 & kill -9 \\$!; touch up; until [ -e over ]; do sleep 0.2; done; echo the other lives' &
         until [ -e up ]; do sleep 0.2; done
         srun -n1 --overlap --mem=60 sh -c 'hog 400; sleep 1000'; touch over; wait; echo so does the script\"",
    |run| {
        assert_eq!(run.stdout, "the other lives\nso does the script\n");
        assert_eq!(run.stderr.matches("is stopped").count(), 1);
    }
);

scene!(
    it_needs_no_cgroup_of_slurms,
    "reconfigure ProctrackType=proctrack/linuxproc TaskPlugin=task/none JobAcctGatherType=jobacct_gather/none
     srun -n2 --oom-action=stop sh -c '[ $SLURM_PROCID = 1 ] && exec sleep 1000
         echo $$ >pid; until [ -e limited ]; do sleep 0.1; done; exec hog 400' &
     await test -s pid; limit $(<pid) 30M; touch limited; wait $!",
    |run| assert_ne!(run.says("The step is stopped now").status, 0)
);

scene!(
    only_a_step_that_runs_on_with_nobody_at_a_terminal_hears_of_a_hang,
    "srun --mem=60 sh -c 'hog 400; sleep 4' 2>&1 | grep -c 'may hang'
     python3 -c 'import pty, sys; pty.spawn(sys.argv[1:])' setpriv --reuid alice --regid alice --init-groups choom -n 0 -- \\
         srun --pty --mem=60 sh -c 'hog 400; sleep 4' >shell </dev/null; grep -c 'may hang' shell; grep -c 'Ask for more' shell
     srun --help | grep -e --oom-retry",
    |run| assert!(run.stdout.starts_with("1\n0\n1\n") && run.stdout.contains("--oom-retry=[N][:always]"))
);

scene!(
    a_user_hears_at_once_that_there_is_no_retry,
    "batch --oom-retry --wrap true; salloc -Q --oom-retry=1 true
     for bad in --oom-action=halt --oom-retry=11 '--oom-retry=1;id'; do sbatch $bad --wrap=true || echo refused; done",
    |run| {
        run.says("will not run this job again: this site has not switched it on.");
        run.says("Only a job from sbatch can run again").says("an N from 0 to 10").says("or --oom-action=stop");
        assert_eq!(run.stdout, "refused\nrefused\nrefused\n");
    }
);

scene!(
    an_old_slurm_gets_no_retry,
    when = !crate::guest::is_from("22.05"),
    "install_package; plugin epilog; batch --oom-retry --wrap true; oom-detect doctor",
    |run| run
        .says("this site has not switched it on.")
        .prints("FAIL The argument epilog needs Slurm 22.05")
);

/// The victim is on node2, and the step's other part sleeps on node1.
const FAR: &str = "far='[ $SLURMD_NODENAME = node1 ] || hog 400; sleep 1000'";

scene!(
    it_ends_on_every_node_under_a_stepmgr,
    from = "24.11",
    format!(
        "reconfigure SlurmctldParameters=enable_stepmgr PrologFlags=Contain; {FAR}
         batch -p two -N2 --mem=60 --oom-action=stop --wrap \"srun sh -c '$far' || echo failed\""
    ),
    |run| assert_eq!(run.says("The step is stopped now").stdout, "failed\n")
);

scene!(
    it_ends_every_component_of_a_heterogeneous_step,
    from = "22.05",
    seconds = 60,
    format!(
        "{FAR}; srun --oom-action=stop -p two -w node1 --mem=60 sh -c \"$far\" : --oom-action=stop -p two -w node2 --mem=60 sh -c \"$far\" || echo failed
         batch -p two -N2 --mem=60 --oom-action=stop --wrap \"srun -N1 sh -c '$far' : -N1 sh -c '$far' || echo failed\""
    ),
    |run| assert_eq!(run.stdout, "failed\nfailed\n")
);

scene!(
    those_that_die_with_the_victim_are_not_reported_or_counted,
    when = crate::guest::is_from("22.05") && !crate::guest::is_v1(),
    "install_package; dmesg -C; srun --mem=60 --oom-action=stop sh -c 'sleep 99 | cat & sleep 0.5; hog 400 | cat; echo continued'
     dmesg | grep -c 'Killed process.*(sh)'; dmesg | oom-detect summary --json --by program - | jq -c '[.program, .kills]'",
    |run| assert_eq!((run.is_exact().told().len(), run.stdout.as_str()), (1, "1\n[\"hog\",1]\n"))
);
