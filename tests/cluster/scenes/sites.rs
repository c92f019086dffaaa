//! What sites really run, and what each configuration gives.

use crate::guest::{is_v1, second_node};

scene!(
    salloc,
    "salloc -n2 --mem=100 srun sh -c '[ $SLURM_PROCID = 0 ] || exec later hog 400'",
    |run| {
        run.names_tasks(&[1]);
    }
);

scene!(
    an_array,
    "batch --array=0-2 --mem=60 --wrap '[ $SLURM_ARRAY_TASK_ID = 1 ] || hog 400'",
    |run| assert_ne!(run.names_tasks(&[0]).records[0]["job"], run.records[1]["job"])
);

scene!(
    a_heterogeneous_job,
    "srun -p two -n2 -N1 --mem=60 true : -p two -N1 -n2 --mem=70 sh -c '[ $SLURM_LOCALID = 0 ] ||
         SLURM_JOB_ID=- SLURM_PROCID=$SLURM_LOCALID exec later hog 400'",
    |run| run.names_tasks(&[1]).first("limit_kb", 71_680)
);

scene!(
    labels,
    "srun --label -n3 --mem=100 sh -c '[ $SLURM_PROCID != 2 ] || exec later hog 400'",
    |run| {
        run.names_tasks(&[2]).says("0: oom-detect: pid");
    }
);

scene!(
    an_error_file_per_task,
    "srun --error=err-%t -n3 --mem=100 sh -c '[ $SLURM_PROCID != 2 ] || exec later hog 400'
     cat err-0 >&2; cat err-1 err-2",
    |run| assert_eq!(run.names_tasks(&[2]).stdout, "")
);

scene!(
    two_nodes,
    "srun -p two -N2 -n4 --ntasks-per-node=2 --mem=100 sh -c '[ $SLURM_PROCID != 3 ] || exec later hog 400'",
    |run| run.names_tasks(&[3]).first("node", second_node())
);

scene!(
    the_extern_step_and_the_interactive_one,
    // Slurm 20.11 keeps slurmstepd out of the extern step's memory cgroup, so nothing names that.
    from = "22.05",
    "reconfigure PrologFlags=Contain LaunchParameters=use_interactive_step 'InteractiveStepOptions=\"--interactive env SLURM_STEP_ID=interactive hog 400\"'
     salloc --mem=60; idle
     mkfifo -m 666 over # A task that polled could be the kernel's second victim.
     srun --mem=100 sh -c 'touch up; read line <over' 2>&1 &
     await test -e up
     # Where pam_slurm_adopt puts a login.
     path=$(grep -m1 -E ':memory:|^0::.*step_' /proc/$(pgrep -f 'extern]')/cgroup | cut -d: -f3)
     place=/sys/fs/cgroup${path%/slurm}/user/task_special
     [[ -d /sys/fs/cgroup/memory ]] && place=/sys/fs/cgroup/memory$path/task_0
     (mkdir -p $place; echo $BASHPID >$place/cgroup.procs
      cd /; SLURM_STEP_ID=extern as alice hog 400) 2>/dev/null
     await grep -q extern $RECORD; echo >over; wait
     journalctl --sync; journalctl -n2 -t slurmd -o cat",
    |run| {
        run.records_are_right().told_just(|record| record["step"] == "interactive");
        assert_eq!(run.first("step", "interactive").records[1]["step"], "extern");
        run.prints(".interactive uid=1000\n").prints(".extern uid=1000\n");
        assert!(!run.stdout.contains("terminated by"));
    }
);

scene!(
    no_cgroup_per_task,
    "reconfigure TaskPlugin=task/none JobAcctGatherType=jobacct_gather/none
     job='grep -c task_[0-9] /proc/self/cgroup; [ $SLURM_PROCID = 0 ] && exit; echo $$ >pid
         until [ -e limited ]; do sleep 0.2; done; hog 400; exec hog 400'
     srun -n2 sh -c \"$job\" &
     await test -s pid; limit $(<pid) 60M; touch limited; wait",
    |run| {
        run.prints("0\n0\n");
        if is_v1() {
            // v1 then has no memory cgroup of the step's at all.
            assert_eq!((run.victims.len(), run.told()), (2, vec![Some(1)]));
        } else {
            assert_eq!(run.is_exact().says("(task id unknown)").told(), [None, Some(1)]);
        }
    }
);

scene!(
    no_cgroups_at_all,
    "reconfigure ProctrackType=proctrack/linuxproc TaskPlugin=task/none JobAcctGatherType=jobacct_gather/none
     srun -n2 sh -c '[ $SLURM_PROCID = 0 ] && exit; echo $$ >pid
         until [ -e limited ]; do sleep 0.2; done; hog 400; exec hog 400' &
     await test -s pid; limit $(<pid) 60M; touch limited; wait",
    |run| {
        // Nothing proves whose the child was.
        assert_eq!((run.victims.len(), run.told()), (2, vec![Some(1)]));
        run.first("pid", run.victims[1].pid).first("cause", "cgroup_limit");
    }
);

scene!(
    no_access_to_the_kernels_log,
    "SLURMD_OPTIONS='-p CapabilityBoundingSet=~CAP_SYSLOG -p InaccessiblePaths=/dev/kmsg' reconfigure
     srun -n2 --mem=100 sh -c '[ $SLURM_PROCID = 0 ] || exec later hog 400'",
    |run| run.records_are_right().told_just(|_| true).says("task1: [?]").first("source", "counters")
);

scene!(
    a_pid_namespace,
    from = "26.05",
    seconds = 180,
    "own_pids_for_jobs; rm /scene/roll
        srun -n2 --mem=100 sh -c '[ $SLURM_PROCID = 0 ] && exit; echo $$; exec later hog 400'; touch /scene/roll",
    |run| {
        run.names_tasks(&[1]).first("role", None::<u8>);
        assert_ne!(run.stdout.trim(), run.victims[0].pid.to_string());
    }
);

// Slurm prints an error if it meets a child that is no task. A contained hook cannot reap one.
scene!(
    a_step_that_waits_for_children,
    from = "25.05",
    "reconfigure SlurmdParameters=config_overrides,contain_spank
     srun --wait-for-children sh -c '(sleep 0.5; echo child) &' 2>&1
     srun --wait-for-children --mem=60 sh -c '(sleep 0.5; exec hog 400) &'",
    |run| assert_eq!(run.names_tasks(&[0]).first("role", "child").stdout, "child\n")
);

// Slurm's stack for a contained hook has 1 MiB or 8 MiB. From the third hook on, it could all be charged.
scene!(
    contained_hooks_leave_no_stack_in_the_jobs_memory,
    from = "24.05",
    "reconfigure SlurmdParameters=config_overrides,contain_spank
     for way in no_plugin plugin library_alone; do
         $way; srun -n4 --mem=100 sh -c '[ $SLURM_PROCID = 0 ] || exit 0
             until [ $(pgrep -cP $PPID) = 1 ]; do sleep 0.2; done; sleep 1; grep RssAnon /proc/$PPID/status'
     done",
    |run| {
        let kib: Vec<u64> = run.stdout.split_whitespace().filter_map(|it| it.parse().ok()).collect();
        assert!(kib.len() == 3 && kib.iter().all(|it| *it < kib[0] + 512), "{kib:?}");
    }
);
