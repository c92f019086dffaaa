//! `sbatch --oom-retry` at a site with no Epilog and no slurmdbd.

use crate::guest::is_v1;

/// Each leaves a stage's result in `KIND.txt`, and marks the stage as done whatever became of it.
pub const STAGES: &str = r#"declare -A stages=(
    [script]='hog 130 && echo whole >$1.txt; : >$1.done'
    [pipeline]='{ hog 130 && echo whole; } | { cat >$1.txt; : >$1.done; }; : >$1.done'
    [background]='hog 130 & wait $! && echo whole >$1.txt; : >$1.done'
    [srun]='srun sh -c "hog 130 && echo whole >$1.txt; : >$1.done"; : >$1.done')
    for kind in ${!stages[@]}; do printf '#!/bin/bash\ntrap ": >$1.trapped" EXIT TERM\n[ -e $1.done ] || { %s; }\n' "${stages[$kind]}" >$kind; done"#;

scene!(
    nothing_of_the_script_runs_after_the_kill_and_the_next_run_gives_the_result,
    from = "22.05",
    seconds = 300,
    format!(
        "retries; {STAGES}
         for kind in script pipeline background srun; do
             submit --mem=70 --oom-retry -o $kind.out $kind $kind; jobs+=($job)
             await_in_the_queue grep -qs 'runs it again' $kind.out.job$job.run1; ls $kind.done $kind.trapped 2>&-
         done
         await_all_jobs; cat *.txt; for job in ${{jobs[@]}}; do outcome job; done; cat script.out* >&2; lookup --json $jobs"
    ),
    |run| {
        assert!(run.stdout.starts_with(&("whole\n".repeat(4) + &"job: COMPLETED 1 200M\n".repeat(4))));
        run.says("Its processes get SIGKILL, so no trap or cleanup runs.").lacks("may hang");
        run.says("so --oom-retry runs it again, with --mem=200M.").says("This is run 2. Run 1 needed more memory");
        run.says(" held at most 13").says("Next time, --mem=1");
        run.prints(r#""oom":true,"cause":"job_limit","more_memory_helps":true,"suggested_mem_mb":200,"source":"report""#);
    }
);

scene!(
    dependencies_and_mail_never_see_a_retried_run_as_failed,
    from = "22.05",
    seconds = 300,
    r#"printf '#!/bin/sh\necho "$*" >>/scene/work/mail\n' | install /dev/stdin mailer; retries MailProg=$PWD/mailer
     submit --mem=60 --oom-retry --array=1-3 --mail-type=ALL,ARRAY_TASKS --wrap '[ $SLURM_ARRAY_TASK_ID != 2 ] || hog 90'; array=$job
     submit --dependency=afternotok:$array --kill-on-invalid-dep=yes --wrap true; not_ok=$job
     submit --dependency=afterok:$array --kill-on-invalid-dep=yes --wrap true
     while [[ $(squeue -h) ]]; do squeue -h -t all -j $array -o %T >>polled; done
     outcome afterok; outcome afternotok $not_ok; grep -E 'FAILED|OUT_OF' polled; cat mail"#,
    |run| {
        assert!(
            run.stdout.starts_with("afterok: COMPLETED 0 50M\nafternotok: CANCELLED 0 50M\n-s ")
        );
        assert!(!run.prints("Requeued").stdout.contains("Failed"));
    }
);

scene!(
    two_nodes_with_a_kill_on_each_retry_once,
    from = "22.05",
    seconds = 400,
    "retries; watch_our_calls
     submit -p two -N2 --mem=60 --oom-retry -o both --wrap 'srun sh -c \"[ \\$SLURM_RESTART_COUNT ] || flock -s go true; exec hog 90\"; echo both go on'
     await_all_jobs; outcome both
     submit -p two -N2 --mem=60 --oom-retry -o far --wrap 'srun -N1 -n1 -w node2 sh -c \"hog 90; echo its step goes on\"; echo far goes on'
     await_all_jobs; outcome far; squeue -h -t all -O 'admin_comment:0' | grep oom; grep -h 'go.* on$' both* far*
     grep -c 'scontrol requeue' calls; cat far.* >&2",
    |run| {
        let expected = "both: COMPLETED 1 171M\nfar: COMPLETED 1 171M\nboth go on\nits step goes on\nfar goes on\n2\n";
        assert_eq!(run.says("memory on node2").stdout, expected);
    }
);

scene!(
    what_a_user_sets_changes_nothing_and_reaches_no_command,
    from = "22.05",
    seconds = 300,
    r#"retries PrivateData=jobs,nodes,partitions,usage; watch_our_calls
     bobs=$(as bob sbatch --parsable --hold --mem=50 --wrap true); mkdir -m 777 $'caf\xe9'
     text=$'run Nodes=4 Mem=64G $(touch MARK)|\nJobId='$bobs
     SLURM_ARRAY_JOB_ID=$bobs SLURM_ARRAY_TASK_ID=0 submit --mem=60 --oom-retry -J "$text" --comment="$text" -D $'caf\xe9' --export=NONE \
         --wrap 'echo run $SLURM_RESTART_COUNT; /opt/guest/bin/hog 90'
     await has_left $job; outcome alice; outcome bob $bobs; scancel $bobs; grep -h '^run' caf*/*; find -name MARK; grep -E "MARK|[= ]$bobs\b" calls"#,
    |run| assert_eq!(run.stdout, "alice: COMPLETED 1 171M\nbob: PENDING 0 50M\nrun 1\nrun\n")
);

scene!(
    a_gpu_job_gets_the_size_that_it_is_told,
    from = "22.05",
    seconds = 300,
    "retries DefMemPerGPU=100; says='hog 130; echo limit $(scontrol show job $SLURM_JOB_ID | grep -o \"TRES=cpu=1,mem=[0-9]*M\" | tail -n1)'
     submit --gres=gpu:1 --mem=100 --oom-retry -o own --wrap \"$says\"
     submit --gres=gpu:1 --oom-retry -o default --wrap \"$says\"; await_all_jobs; grep -h limit.TRES own default; cat own.* default.* >&2",
    |run| {
        assert_eq!(run.stdout, "limit TRES=cpu=1,mem=290M\n".repeat(2));
        assert_eq!((run.victims.len(), run.stderr.matches("again, with --mem=290M").count()), (2, 2));
    }
);

scene!(
    a_job_that_saves_its_state_on_the_warning_runs_again_with_more,
    from = "22.05",
    seconds = 400,
    r#"retries; python_script saver.py 1 'signal.signal(signal.SIGUSR1, lambda *_: sys.exit(int(sys.argv[1]))); kept = []
for _ in range(85): kept.append(b"x" * (1 << 20)); time.sleep(0.07)
print("whole")'
     warned() { submit --mem=100 --oom-warn=70:USR1 --oom-retry -o $1 --wrap "$2"; await_all_jobs; outcome $1; }
     warned fails 'python3 saver.py 1'; lookup --json $job | jq -c '[.oom, .runs]'; warned step 'srun python3 saver.py 1'
     warned ends 'python3 saver.py 0'; grep -h whole fails step ends"#,
    |run| {
        let expected = "fails: COMPLETED 1 290M\n[null,2]\nstep: COMPLETED 1 290M\nends: COMPLETED 0 100M\nwhole\nwhole\n";
        assert_eq!((run.stdout.as_str(), run.victims.len()), (expected, 0));
    }
);

scene!(
    without_a_monitor_it_takes_the_group_kill_the_tasks_own_death_or_always,
    from = "22.05",
    seconds = 300,
    "retries; plugin max_retries=1 monitor=none
     submit --mem=60 --oom-retry=5 --wrap 'exec hog 400'; task=$job
     submit --mem=60 --oom-retry --wrap 'hog 90; exit 0'; child=$job; await_all_jobs
     unproven() { submit -n2 --mem=60 \"$@\" --wrap 'srun sh -c \"[ \\$SLURM_PROCID = 0 ] || { sleep 1; hog 90; true; }\"'; await_all_jobs; }
     unproven --oom-retry; outcome unproven; unproven --oom-retry=1:always; outcome always
     outcome task $task; outcome child $child; cat slurm-*.out >&2",
    |run| {
        run.prints(" 0 60M\nalways: COMPLETED 1 171M\ntask: OUT_OF_MEMORY 1 171M\n");
        run.prints(if is_v1() { "child: OUT_OF_MEMORY 0 60M\n" } else { "child: COMPLETED 1 171M\n" });
        run.says("that was its last try").says("its script may have continued after the OOM kill");
        run.says("If the script is safe to run again from any point, use --oom-retry=always.");
    }
);

scene!(
    an_array_learns,
    from = "22.05",
    seconds = 600,
    "retries; submit --mem=60 --oom-retry --array=1-14%2 --wrap 'echo $SLURM_ARRAY_TASK_ID >>runs; hog 90 1'; await_all_jobs
     wc -l <runs; squeue -h -t COMPLETED -r -j $job | wc -l; grep -h 'have not started' slurm-*; lookup $job | head -n3; rm runs
     submit --mem=60 --oom-retry --array=1-6%2 --wrap '[ $SLURM_ARRAY_TASK_ID != 1 ] || hog 90'; await_all_jobs
     echo one odd element: $(squeue -h -t all -r -j $job -o %m | sort | uniq -c)",
    |run| {
        let runs: u32 = run.stdout.lines().next().unwrap().parse().unwrap();
        eprint!("{runs} runs ");
        assert!(runs <= 20 && run.stdout.lines().nth(1) == Some("14"));
        // Two elements run at a time, and both can come to the same finding at once.
        assert!((1..=2).contains(&run.stdout.matches("that have not started get --mem=171M too.").count()));
        run.prints(&format!("has 14 elements: {0} killed for memory, {0} retried, 14 done.", runs - 14));
        run.prints("one odd element: 1 171M 5 60M\n");
    }
);

scene!(
    a_burst_under_the_rate_limit_is_retried_and_has_its_peaks,
    from = "22.05",
    seconds = 600,
    r#"retries SlurmctldParameters=rl_enable cgroup:MinRAMSpace=10; plugin max_retries=2 peaks=$PWD/peaks
     exec 5>go; flock 5; install -m 666 /dev/null ready
     submit --mem=16 --oom-retry --array=1-30 --wrap '[ $SLURM_RESTART_COUNT ] && exit; echo >>ready; flock -s go true; hog 40; echo continued' 5>&-
     await eval '(($(wc -l <ready) == 30))'; flock -u 5; await_all_jobs
     squeue -h -t all -r -j $job -O 'State:0 ,RestartCnt:0 ,MinMemory:0' | grep -v ' 16M' | grep -c 'COMPLETED 1'
     jq 'select(.restarts == 0) | .array_task' peaks | sort -u | wc -l; cat *.run1 | grep -c ^continued; tail -qn2 $(grep -L 'This is run' *.out) /dev/null >&2"#,
    |run| {
        let counts = Vec::from_iter(run.stdout.lines().map(|line| line.parse::<u32>().unwrap()));
        eprint!("{} of 30 ", counts[0]);
        assert!(counts[0] >= 29 && counts[1..] == [30, 0]);
        assert!(!run.slurmd.contains("the monitor does not answer"));
    }
);

scene!(
    a_job_that_is_suspended_at_its_kill_is_not_held_unless_a_person_held_it,
    from = "22.05",
    seconds = 400,
    "retries; watch_our_calls
     at() { pause_at $1; submit --mem=60 --oom-retry --wrap 'hog 90; true'; await_pause; scontrol $2 $job; resume; }
     for stage in --noheader requeue; do at $stage suspend; await_all_jobs; outcome $stage; done
     at --noheader hold; await grep -qs 'runs it again' slurm-$job.out.job$job.run1; sleep 3; squeue -h -O Reason:0; scancel $job",
    |run| assert_eq!(run.stdout, "--noheader: COMPLETED 1 171M\nrequeue: COMPLETED 1 171M\nJobHeldAdmin\n")
);

// A node that does not know the user, as with nss_slurm, must run the update with the user's own id.
scene!(
    no_command_of_ours_can_be_taken_over_by_the_user,
    from = "22.05",
    seconds = 400,
    r#"SLURMD_OPTIONS=--setenv=SECRET=1 retries; watch_our_calls; cp /etc/passwd passwd; undo cp $PWD/passwd /etc/passwd
     peeks() { setpriv --reuid 1000 --regid 1000 --clear-groups head -c0 /proc/$1/mem 2>&- && echo "$2 can be traced"; }
     setpriv --reuid 1000 --regid 1000 --clear-groups sleep 3 & sleep 1; peeks $! 'a plain process'
     for knows in yes no; do
         pause_at --noheader; pause_at update; submit --mem=60 --oom-retry --wrap 'hog 90; true'; await_pause
         [[ $knows == yes ]] || sed -i /^alice/d /etc/passwd; resume; await eval '[[ ! -e pause-at-update ]]'
         for pid in $(pgrep -f 'scontrol.* update'); do peeks $pid ours; grep -a SECRET /proc/$pid/environ; done
         resume; await grep -qs 'runs it again' slurm-$job.out.job$job.run1; cp passwd /etc/passwd; await_all_jobs; outcome $knows
     done; grep update calls | cut -d' ' -f-3"#,
    |run| {
        let expected = "a plain process can be traced\nyes: COMPLETED 1 171M\nno: COMPLETED 1 171M\n\
                        0 scontrol --uid=alice\n1000 scontrol update\n";
        assert_eq!(run.stdout, expected);
    }
);

scene!(
    after_a_takeover_the_update_is_the_users_and_no_cgroup_is_left,
    from = "22.05",
    seconds = 400,
    "retries; cgroups >before; exec 5>go; flock 5; install -m 666 /dev/null ready
     submit --mem=30 --oom-retry --array=1-8 --wrap '[ $SLURM_RESTART_COUNT ] && exit; echo >>ready; flock -s go true; exec hog 40' 5>&-
     await eval '(($(wc -l <ready) == 8))'; kill -STOP $(monitors); flock -u 5; await_all_jobs; idle
     squeue -h -t COMPLETED -r -j $job | wc -l; cgroups | diff before -
     grep -E \"update_job: complete JobId=${job}_\" /var/log/slurm/slurmctld.log | grep -o 'uid=[0-9]*' | sort -u",
    |run| assert_eq!(run.logs("the monitor does not answer").stdout, "8\nuid=1000\n")
);
