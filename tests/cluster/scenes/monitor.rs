//! The monitor's life, and the job's when the monitor fails. After every scene, none may be left.

use crate::judge::Run;

/// The job of the helper `endure` kept its output and status, ended in time, and heard of each kill once.
fn endured(run: &Run, jobs: usize) -> &Run {
    assert_eq!(run.stdout.matches("before\nafter\nexit code 7\n").count(), jobs);
    assert_eq!(run.stderr.matches("task0: [hog] terminated by OOM killer.").count(), 2 * jobs);
    assert_eq!(run.stderr.matches("Ask for more").count(), jobs);
    run.ends_in_time(jobs)
}

scene!(
    it_runs_outside_the_job_and_slurmstepd_has_no_thread_of_ours,
    "srun --mem=60 sh -c 'hog 400; until [ -e over ]; do sleep 0.2; done' &
     await grep -q 'Ask for more' /scene/stderr
     echo job cgroups: $(grep -cE 'job_|step_' /proc/$(monitors)/cgroup)
     echo threads: $(cat /proc/$(stepds)/task/*/comm | grep -c ^oom-)
     touch over; wait",
    |run| run
        .is_exact()
        .prints("job cgroups: 0\nthreads: 0\n")
        .logs("error: task0: [hog] terminated")
);

scene!(its_lines_have_slurms_own_prefix, "srun --mem=60 hog 400", |run| {
    let prefix_of = |text| {
        let line = run.stderr.lines().find(|line| line.contains(text)).unwrap();
        line.split_once("error: ").unwrap().0.replace(|c: char| c.is_ascii_digit(), "9")
    };
    assert_eq!(prefix_of("terminated by OOM killer"), prefix_of("Detected 1 oom"));
});

scene!(
    it_writes_to_a_terminal,
    "as alice python3 -uc 'import pty, sys; pty.spawn(sys.argv[1:])' \
         srun --pty --mem=60 sh -c 'hog 400; until [ -e over ]; do sleep 0.2; done' >seen &
     await grep -q 'Ask for more' seen; touch over; wait; tr -d '\\r' <seen >&2",
    |run| run.is_exact()
);

scene!(absent, "usual_end; plugin monitor=/nowhere; endure true", |run| {
    endured(&run, 1).is_exact().logs("cannot start /nowhere");
});

scene!(
    of_another_version,
    "printf '#!/bin/sh\nexec /opt/guest/oom-detect-monitor $1 0.0.9 $3\n' >other; chmod +x other
     usual_end; plugin monitor=$PWD/other; endure true",
    |run| endured(&run, 1).is_exact().logs("and the plugin 0.0.9")
);

scene!(killed, "usual_end; endure signal_monitor KILL", |run| {
    endured(&run, 1).is_exact().logs("the monitor has ended");
});

scene!(stopped, "usual_end; endure signal_monitor STOP", |run| {
    endured(&run, 1).is_exact().logs("the monitor does not answer");
});

scene!(
    stuck_on_the_record,
    "mkdir /scene/disk; exec 5<>/dev/fuse; undo umount -l /scene/disk
     mount -i -t fuse -o fd=5,rootmode=40000,user_id=0,group_id=0,allow_other none /scene/disk
     usual_end; plugin record=/scene/disk/kills; endure true 5>&-",
    |run| endured(&run, 1).logs("kills does not answer")
);

scene!(
    stuck_on_stderr,
    "mkfifo -m 666 pipe-0; exec 5<>pipe-0
     dd if=/dev/zero of=pipe-0 bs=4k oflag=nonblock 2>/dev/null
     usual_end; ERROR=pipe endure true 5>&-",
    |run| {
        run.records_are_right().prints("before\nafter\nexit code 7\n").ends_in_time(1);
        assert_eq!(run.logs("nobody read the user's stderr").records.len(), 2);
    }
);

scene!(
    switched_off_the_library_reads_each_source,
    "cp /opt/guest/lib/libjob.so /usr/lib/; undo rm /usr/lib/libjob.so; install -m 666 /dev/null list
     for source in kmsg counters oomkilled; do
         plugin monitor=none sources=$source oomkilled=$PWD/list; : >list
         srun --mem=60 sh -c 'pgrep -c oom-detect-moni; echo 77 $$ 20480 10240 hog >>list; exec hog 400'; idle
     done
     journalctl --sync; journalctl -n 3 -t oom-detect -o cat | grep -o 'source=[a-z]*'",
    |run| {
        assert_eq!(run.stdout, "0\n0\n0\nsource=kmsg\nsource=counters\nsource=oomkilled\n");
        let sources: Vec<_> = run.records.iter().map(|record| &record["source"]).collect();
        assert_eq!(sources, ["kmsg", "counters", "oomkilled"]);
        assert_eq!(run.told(), [Some(0); 3]);
    }
);

scene!(
    a_cancelled_job_leaves_nothing,
    "cgroups >before
     srun -n2 sh -c 'touch up; exec sleep 100' 2>/dev/null &
     await test -e up; await monitors >/dev/null; scancel --user=alice; wait; idle
     cgroups | diff before - && echo no cgroup is left",
    |run| run.prints("no cgroup is left").is_silent()
);

scene!(
    slurmstepd_is_killed_for_memory,
    // Slurm 20.11 keeps slurmstepd out of the job's memory cgroup.
    from = "22.05",
    "lose_stepd() {
         rm -f up go over; cgroups >before
         job=$(sbatch --parsable --mem=60 --output=out --wrap 'touch up; until [ -e go ]; do sleep 0.2; done
             head -c 40M /dev/zero >/dev/shm/data; hog 400; touch over')
         await test -e up; choom -n 1000 -p $(stepds) >/dev/null; touch go
         await test -e over; await eval '! monitors >/dev/null'
         scancel $job; await has_left $job; rm /dev/shm/data
         cgroups | comm -13 before - >left; wc -l <left; sort -r left | xargs -r rmdir
     }
     no_plugin; without=$(lose_stepd); plugin; with=$(lose_stepd); cat out >&2
     echo cgroups left by us: $((with - without))",
    |run| {
        run.first("comm", "slurmstepd").first("uid", 0).prints("cgroups left by us: 0\n");
        run.says("[slurmstepd] (task id unknown) terminated by OOM killer.");
        run.says("was slurmstepd, the part of Slurm that runs step ");
        assert!(run.victims.iter().any(|victim| run.records[0]["pid"] == victim.pid));
    }
);

// That plugin signals every descendant of slurmstepd, and waits for them to end. It misses a
// child that starts meanwhile, whose cgroup then stays. So the cancelled job starts none.
scene!(
    under_proctrack_linuxproc,
    seconds = 240,
    "reconfigure ProctrackType=proctrack/linuxproc; usual_end; cgroups >before
     endure signal_monitor KILL; endure signal_monitor STOP
     mkfifo -m 666 never
     srun --mem=60 sh -c 'trap \": >signalled\" USR1; : >up; until read line; do :; done <>never' &
     await test -e up; monitor=$(await monitors)
     scancel --user=alice --signal=USR1; await test -e signalled
     [[ $(monitors) == $monitor ]] && echo the monitor got no signal
     scancel --user=alice; wait; idle
     cgroups | comm -13 before - >left; wc -l <left; cat left",
    |run| endured(&run, 2).is_exact().prints("the monitor got no signal\n0\n")
);
