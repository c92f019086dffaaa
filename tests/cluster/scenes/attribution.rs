//! Whose kill it is, where that is hard to tell.

scene!(
    a_daemonised_orphan_belongs_to_its_task,
    "srun -n2 --mem=100 sh -c '[ $SLURM_PROCID = 0 ] && exit
         setsid -f sh -c \"sleep 0.5; exec hog 400\"; until [ -e seen ]; do sleep 0.2; done' &
     await test -s $RECORD; touch seen; wait",
    |run| run.names_tasks(&[1]).first("role", "child")
);

scene!(a_task_whose_main_thread_has_ended_is_still_the_task, "srun --mem=100 hog 400 0 3", |run| {
    run.names_tasks(&[0]).first("role", "task")
});

// As in `classic::storm`, a ballast and turns make the kills pass the kernel's rate limit,
// and more jobs follow if a storm loses its parent.
scene!(
    two_jobs_of_one_user_storm_together,
    seconds = 300,
    "plugin max_reports=100; log_task_exits
     storm() { srun -J $1 -n2 --mem=20 bash -c 'flock turn-$0 fallocate -l 16M /dev/shm/$0
         echo job $SLURM_JOB_ID; touch $0; until [[ -e a && -e b ]]; do sleep 0.1; done
         hog-storm 12; flock -F turn-$0 hog-storm 8; exit' $1; }
     until has_killed 80; do
         storm b >/dev/null 2>&1 &
         storm a; wait; rm {.,/dev/shm}/{a,b}
     done",
    |run| {
        assert!(
            run.victims.len() >= 80 && run.victims.iter().any(|victim| victim.cgroup.is_none())
        );
        run.records_are_right().told_just(|record| {
            run.stdout.contains(&format!("job {}\n", record["job"]))
                && !run.was_too_late_to_tell(record)
        });
    }
);

scene!(
    a_line_from_user_space_is_no_kill,
    "srun --mem=100 sh -c 'echo $$ $(grep -E \"^0::/.*task|memory\" /proc/self/cgroup | cut -d: -f3) >who
         until [ -e over ]; do sleep 0.2; done; kill -9 $$' &
     await test -s who; read -r pid path <who
     echo \"<3>oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),oom_memcg=$path,task_memcg=$path,task=sh,pid=$pid,uid=1000\" >/dev/kmsg
     echo \"<3>Memory cgroup out of memory: Killed process $pid (sh) total-vm:9000kB, anon-rss:8000kB, file-rss:0kB, shmem-rss:0kB, UID:1000 pgtables:4kB oom_score_adj:0\" >/dev/kmsg
     touch over; wait; dmesg | tail -n 20",
    |run| assert!(run.prints("(sh) total-vm:9000kB").is_silent().records.is_empty())
);

scene!(
    a_pid_that_comes_round_again_is_a_new_victim,
    "cat >twice <<'END'
import os
for turn in range(2):
    while True:
        open('go').read()
        pid = os.fork()
        if pid == 0:
            os.execlp('hog', 'hog', '400' if os.getpid() == 30000 else '1')
        os.wait()
        if pid == 30000:
            break
open('over', 'w').close()
END
     mkfifo -m 666 go
     # After a first kill, slurmstepd has all its threads, and none can take the pid for good.
     srun --mem=100 sh -c 'hog 400; exec python3 twice' &
     await test -s $RECORD
     python3 -c 'import os, time
while not os.path.exists(\"over\"):
    try: go = os.open(\"go\", os.O_WRONLY | os.O_NONBLOCK)
    except OSError: time.sleep(0.1); continue
    open(\"/proc/sys/kernel/ns_last_pid\", \"w\").write(\"29999\"); os.close(go); time.sleep(0.1)'
     wait",
    |run| assert_eq!(
        Vec::from_iter(run.names_tasks(&[0]).victims[1..].iter().map(|it| it.pid)),
        [30000; 2]
    )
);

scene!(a_steps_own_limit, "batch --mem=300 --wrap 'srun --mem=60 hog 400'", |run| {
    run.names_tasks(&[0]).first("cause", "step_limit").first("limit_kb", 61_440);
    run.says("its own limit of 60M").says("job's limit is 300M").says("srun's own option");
});

scene!(
    the_option_to_raise_is_the_jobs_own,
    "batch -c2 --mem-per-cpu=40 --wrap 'srun hog 400'",
    |run| {
        run.names_tasks(&[0]).says("limit of 80M").suggests("--mem-per-cpu", 114..=150);
    }
);

scene!(
    a_gpu_job_learns_that_it_was_host_memory,
    // Slurm 20.11 sets no limit for --mem-per-gpu.
    from = "22.05",
    "batch --gres=gpu:1 --mem-per-gpu=60 --wrap 'srun hog 400'",
    |run| {
        run.names_tasks(&[0]).says("not GPU memory").suggests("--mem-per-gpu", 171..=230);
    }
);

scene!(a_numa_node_runs_out, seconds = 300, "srun --mem=600 numactl --membind=1 hog 400", |run| {
    run.names_tasks(&[0]).first("cause", "numa").says("NUMA memory nodes (1)").lacks("--mem")
});

scene!(
    oom_kill_step_takes_the_others_along,
    from = "24.11",
    "srun -n3 --mem=100 --oom-kill-step=1 bash -c '((SLURM_PROCID == 1)) || exec hog 1 100
        until (($(wc -l </scene/roll) == 2)); do read -rt 0.1 <> <(:); done; exec hog 400'",
    |run| {
        run.names_tasks(&[0, 1, 2]).first("task", 1);
        run.says(&format!("It went with pid {}, the first victim", run.victims[0].pid));
    }
);
