//! The long scenes, for `make soak`.

scene!(
    a_step_of_512_tasks,
    seconds = 1800,
    "srun -O -n512 --mem=400 sh -c '[ $SLURM_PROCID = 300 ] || exit 0
         until [ $(pgrep -cP $PPID) = 1 ]; do sleep 1; done; exec later choom -n 1000 hog 600'",
    |run| run.names_tasks(&[300])
);

// In so long a storm the kernel sometimes takes a second victim, with or without a plugin. That is then
// one of the sleepers, and the storm goes on. `harm` counts second victims.
scene!(
    ten_thousand_kills_in_a_step,
    seconds = 7200,
    "echo 0 >/proc/sys/vm/oom_dump_tasks; undo 'echo 1 >/proc/sys/vm/oom_dump_tasks'
     srun -n2 --mem=40 bash -c 'for n in 1 2; do while :; do choom -n 900 sleep 9999; done &>/dev/null & done
         ((SLURM_PROCID)) || head -c 24M /dev/zero >/dev/shm/ballast
         hog-storm 5000'",
    |run| {
        assert!(run.victims.len() >= 10_000 && run.stderr.lines().count() < 60);
        assert_eq!(run.records.len(), run.victims.len());
        run.records_are_right()
            .has_the_kernels_times()
            .says("more processes were killed for memory on node1, in tasks 0-1");
    }
);

// Slurm's own accounting thread can poll a job as it dies, and so get slurmstepd killed. Its srun then
// hangs until the job is cancelled, and can miss the report.
scene!(
    half_of_32_steps_at_once_are_killed,
    seconds = 400,
    "trace_invokers; exec 5>gate; flock 5
     for n in {1..32}; do
         srun --mem=100 sh -c 'touch up$0; flock -s gate true
             [ $(($0 % 2)) = 0 ] && exec flock -F turn$(($0 % 8)) hog 400; echo intact' $n &
     done
     await eval '(($(ls up* 2>/dev/null | wc -l) == 32))'; flock -u 5
     while pgrep -x srun >/dev/null; do
         sleep 2; jq 'select(.comm == \"slurmstepd\").job' $RECORD 2>/dev/null | xargs -r scancel -Q
     done",
    |run| {
        let (hogs, others): (Vec<_>, Vec<_>) =
            run.records_are_right().records.iter().partition(|record| record["comm"] == "hog");
        assert_eq!((hogs.len(), run.stdout.matches("intact").count()), (16, 16));
        for other in &others {
            let kill =
                run.invokers.iter().find(|it| it.contains(&format!("pid={} ", other["pid"])));
            assert!(
                other["comm"] == "slurmstepd" && kill.unwrap().starts_with("acctg-"),
                "{kill:?}"
            );
        }
        if others.is_empty() {
            run.names_tasks(&[0; 16]);
        }
        for hog in hogs {
            let told =
                run.stderr.matches(&format!("pid {} on node1 was task 0", hog["pid"])).count();
            assert!(told == 1 || (told == 0 && others.iter().any(|it| it["job"] == hog["job"])));
        }
    }
);

scene!(
    two_hundred_steps_in_a_row,
    seconds = 3600,
    "cgroups >before; salloc -n2 --mem=60 bash -c 'for n in {1..200}; do
         timeout 100 srun sh -c \"[ \\$SLURM_PROCID = 1 -a $((n % 4)) = 0 ] && exec later hog 400; true\"
         (($? == 124)) || echo ended
     done'
     idle; cgroups | diff before - && echo no cgroup is left",
    |run| assert_eq!(
        (
            run.names_tasks(&[1]).prints("no cgroup is left").victims.len(),
            run.stdout.matches("ended").count()
        ),
        (50, 200)
    )
);

scene!(
    the_parts_of_what_a_job_held_add_up_every_time,
    seconds = 600,
    "for run in {1..15}; do
         srun --mem=100 sh -c 'head -c 85M /dev/zero >/dev/shm/data; exec hog 40'; idle; rm /dev/shm/data
     done",
    |run| {
        let lists = run.stderr.lines().filter_map(|line| line.split_once("The job then held: "));
        let mib = |part: &str| part.rsplit(' ').next()?.trim_end_matches(['M', '.']).parse::<u64>().ok();
        let sums: Vec<u64> = lists.map(|(_, list)| list.split("; ").filter_map(mib).sum()).collect();
        assert!(sums.len() == 15 && sums.iter().all(|sum| (95..=100).contains(sum)), "{sums:?}");
        assert_eq!(run.stderr.matches("/dev/shm 85M").count(), 15);
    }
);
