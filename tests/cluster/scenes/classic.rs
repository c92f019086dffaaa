//! The fifteen scenes, of which Slurm alone names the right tasks in ten.

scene!(clean, "srun -n4 --mem=100 hog 5", |run| {
    assert!(run.succeeds().is_silent().records.is_empty());
});

scene!(sigkill, "srun -n2 --mem=100 sh -c 'kill -9 $$'", |run| {
    assert!(run.says("Killed").is_silent().records.is_empty());
});

scene!(
    bystander,
    "srun -n2 --mem=100 sh -c 'touch up; until [ -e over ]; do sleep 0.2; done' &
     await test -e up
     as bob srun --mem=100 hog 400 2>&1
     touch over; wait",
    |run| run.is_exact().is_silent().prints("task0: [hog] terminated by OOM killer.")
);

scene!(one, "HOG_SLOW=1 srun --mem=100 hog 400", |run| {
    run.names_tasks(&[0])
        .first("cause", "job_limit")
        .first("limit_kb", 102_400)
        .first("role", "task");
    let [vm, rss] =
        ["total_vm_kb", "rss_kb"].map(|key| run.records[0][key].as_u64().unwrap() / 1024);
    run.says(&format!("error: task0: VmSize: {vm}M RSS: {rss}M\n"));
    run.says("was task 0 itself").says("limit of 100M").suggests("--mem", 410..=550).lacks("GPU");
});

scene!(
    middle,
    "srun -n4 --mem=100 sh -c '[ $SLURM_PROCID = 2 ] && exec hog 400; until [ -s $0 ]; do sleep 0.3; done' /scene/work/seen &
     await test -s $RECORD; echo >seen; wait",
    |run| run.names_tasks(&[2])
);

scene!(
    late,
    "srun -n4 --mem=100 sh -c '[ $SLURM_PROCID = 2 ] || exit 0; sleep 2; exec hog 400'",
    |run| run.names_tasks(&[2]).first("role", "task")
);

scene!(
    child,
    "srun -n4 --mem=100 sh -c 'if [ $SLURM_PROCID = 2 ]; then later hog 400; touch over; sleep 1; fi
         [ $SLURM_PROCID = 0 ] && until [ -e over ]; do sleep 0.1; done; true'",
    |run| run
        .names_tasks(&[2])
        .first("role", "child")
        .says("was a child of task 2")
        .says("may hang")
);

scene!(
    two,
    "srun -n4 --mem=100 sh -c 'case $SLURM_PROCID in 1) exec later hog 400;; 3) sleep 4; exec hog 400;; esac'",
    |run| assert_eq!(run.names_tasks(&[1, 3]).stderr.matches("Ask for more").count(), 1)
);

scene!(shm, "srun --mem=100 sh -c 'head -c 85M /dev/zero >/dev/shm/data; exec hog 40'", |run| {
    run.names_tasks(&[0]).says("use less shared memory");
    // Linux 5.10 counts in batches of 33 pages, and so comes to 84.95M.
    run.says(if crate::guest::is_from("22.05") {
        "such as /dev/shm 85M"
    } else {
        "such as /dev/shm 84M"
    });
});

scene!(
    crowd,
    "srun --mem=200 bash -c 'for n in {1..6}; do worker 25 100 & done
         until (($(ps -C worker -o rss= | grep -c \"2[5-9]...$\") == 6)); do sleep 0.2; done
         hog 100; kill $(jobs -p)'",
    |run| run.names_tasks(&[0]).says("then held: 6 x worker 1").lacks("x slurmstepd")
);

scene!(batch, "batch --mem=100 --wrap 'hog 400; echo the script goes on'", |run| {
    run.names_tasks(&[0])
        .first("step", "batch")
        .prints("goes on")
        .says("child of the batch script");
});

scene!(
    nested,
    "batch -n2 --mem=100 --wrap 'srun sh -c \"[ \\$SLURM_PROCID = 0 ] || exec later hog 400\"; true'",
    |run| {
        run.names_tasks(&[1]).first("step", "0");
    }
);

scene!(
    hang,
    "srun --mem=100 python3 -c 'import multiprocessing as m
def fill(_): return len(b\"x\" * (400 << 20))
m.get_context(\"fork\").Pool(2).map(fill, [0])' &
     await grep -q 'Ask for more' /scene/stderr
     sleep 1; squeue --noheader --format='still %T'
     scancel --user=alice; wait",
    |run| run.names_tasks(&[0]).first("role", "child").prints("still RUNNING")
);

scene!(node, seconds = 400, "srun --mem=8000 hog 2000", |run| {
    // Whatever else the kernel took when the guest ran out was no job's.
    assert_eq!((run.told(), run.records.len()), (vec![Some(0)], 1));
    assert!(run.victims.iter().any(|victim| run.records[0]["pid"] == victim.pid));
    run.first("cause", "node").says("The whole node").lacks("--mem").lacks("then held");
});

// The kernel drops details only above ten kills in 5 s. To pass that on a slow machine,
// a ballast leaves each victim little to fill, and the tasks end by taking turns.
// A storm is cut short if the kernel takes its parent, so more jobs may follow. All their kills are checked.
scene!(
    storm,
    seconds = 300,
    "plugin max_reports=100; log_task_exits
     until has_killed 64; do
         srun -n4 --mem=24 sh -c 'flock turn fallocate -l 16M /dev/shm/ballast
             hog-storm 8; exec flock -F turn hog-storm 8'
         rm /dev/shm/ballast
     done",
    |run| {
        assert!(
            run.victims.len() >= 64 && run.victims.iter().any(|victim| victim.cgroup.is_none())
        );
        run.is_exact_for(|record| !run.was_too_late_to_tell(record)).has_the_kernels_times();
    }
);
