//! What real clusters do to a plugin. The job's output and status stay, and no node is drained.

scene!(
    syslog_is_absent,
    "mv /dev/log /dev/log.away; undo mv /dev/log.away /dev/log; survivor",
    |run| run.survived().is_exact().logs("syslog messages were dropped")
);

scene!(
    syslog_never_reads_and_is_then_restarted,
    "mv /dev/log /dev/log.away; undo mv /dev/log.away /dev/log
     python3 -c 'import os, socket, time
def listen():
    daemon = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); daemon.bind(\"/dev/log\"); return daemon
stuck = listen()
try:
    while True:
        filler = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); filler.sendto(b\"x\", socket.MSG_DONTWAIT, \"/dev/log\")
except BlockingIOError: open(\"full\", \"w\")
while not os.path.exists(\"restart\"): time.sleep(0.1)
os.unlink(\"/dev/log\"); fresh = listen()
while b\"OOM detected\" not in fresh.recv(999): pass
print(\"the new daemon has the alert\"); open(\"over\", \"w\")' &
     await test -e full; survivor; idle
     srun --mem=60 sh -c 'hog 400; touch restart; until [ -e over ]; do sleep 0.2; done'; wait",
    |run| run.survived().is_exact().prints("the new daemon has the alert")
);

scene!(
    the_records_disk_is_full,
    "mkdir /scene/disk; mount -t tmpfs -o size=4k none /scene/disk; undo umount /scene/disk
     printf '%3999s\n' old >/scene/disk/kills; chmod 600 /scene/disk/kills
     plugin record=/scene/disk/kills; survivor; idle; wc -c </scene/disk/kills",
    |run| run.survived().prints("4000\n").logs("No space left on device").logs("\"comm\":\"hog\"")
);

scene!(
    the_records_disk_is_read_only,
    "mkdir /scene/disk; mount -t tmpfs -o ro none /scene/disk; undo umount /scene/disk
     plugin record=/scene/disk/kills; survivor",
    |run| run.survived().logs("Read-only file system")
);

scene!(
    nobody_reads_the_users_stderr,
    "mkfifo -m 666 pipe; exec 5<>pipe
     dd if=/dev/zero of=pipe bs=4k oflag=nonblock 2>/dev/null
     job=$(sbatch --parsable --mem=60 --output=out --error=pipe --wrap 'exec 2>&-; hog 400; echo intact; touch killed
         until [ -e over ]; do sleep 0.2; done')
     await test -s $RECORD; await test -e killed; echo recorded while full
     timeout 20 grep -aq 'terminated by OOM' <&5 && echo told once there was room
     touch over; await has_left $job; cat out",
    |run| run.records_are_right().prints("recorded while full\ntold once there was room\nintact\n")
);

scene!(
    srun_is_killed_in_the_middle,
    "plugin max_reports=100
     srun --mem=60 bash -c 'for n in {1..6}; do choom -n 1000 hog 400; done' &
     await grep -q terminated /scene/stderr; pkill -KILL -x srun; wait",
    |run| assert!(!run.records_are_right().records.is_empty())
);

scene!(
    the_kernels_log_is_flooded_and_overrun,
    "echo on >/proc/sys/kernel/printk_devkmsg; undo 'echo ratelimit >/proc/sys/kernel/printk_devkmsg'
     srun -n2 --mem=60 sh -c '[ $SLURM_PROCID = 0 ] && exit; touch up
         until [ -e go ]; do sleep 0.2; done; hog 400; touch killed; until [ -e over ]; do sleep 0.2; done' &
     await test -e up; monitor=$(await monitors)
     kill -STOP $monitor; touch go; await test -e killed
     python3 -c 'log = open(\"/dev/kmsg\", \"wb\", 0)
for n in range(6000): log.write(b\"<7>\" + b\"noise \" * 60 + b\"\\n\")'
     kill -CONT $monitor; await grep -q terminated /scene/stderr; touch over; wait",
    |run| run.records_are_right().told_just(|_| true).says("task1: [?]")
);

scene!(
    a_tasks_cgroup_is_removed_early,
    "srun -n2 --mem=100 sh -c '[ $SLURM_PROCID = 0 ] && exit; touch up
         until [ -e go ]; do sleep 0.2; done; exec hog 400' &
     await test -e up
     await rmdir $(find /sys/fs/cgroup -type d -name task_0 | grep -E 'memory|scope') 2>/dev/null
     touch go; wait",
    |run| run.names_tasks(&[1])
);

scene!(
    slurmstepd_has_no_free_descriptors,
    "srun --mem=60 sh -c 'touch up; until [ -e go ]; do sleep 0.2; done; hog 400; until [ -e over ]; do sleep 0.2; done' &
     await test -e up; stepd=$(stepds)
     for ((free = 0; ; free++)); do [[ -L /proc/$stepd/fd/$free ]] || break; done
     prlimit --pid $stepd --nofile=$free:; touch go
     await grep -q 'Ask for more' /scene/stderr
     prlimit --pid $stepd --nofile=1024:; touch over; wait",
    |run| assert_eq!((run.victims.len(), run.told()), (1, vec![Some(0)]))
);

scene!(
    libjob_lacks_its_symbol,
    "cp /opt/guest/lib/libjob-empty.so /usr/lib/libjob.so; undo rm /usr/lib/libjob.so
     plugin oomkilled=/etc/passwd; survivor",
    |run| run.survived().is_exact()
);

scene!(
    a_writer_that_gets_no_processor,
    "PLUGIN=/opt/guest/debug/oom-detect.so; plugin; undo rm /run/oom-detect-fault
     echo late-writer >/run/oom-detect-fault; srun --mem=60 sh -c 'sleep 1; exec hog 400'",
    |run| {
        run.names_tasks(&[0]).logs("the monitor does not answer");
        assert_eq!(run.slurmd.matches("terminated by OOM killer").count(), 1);
    }
);

scene!(
    a_panic_anywhere_and_a_thread_that_cannot_start,
    seconds = 300,
    "PLUGIN=/opt/guest/debug/oom-detect.so; undo rm /run/oom-detect-fault
     for fault in init task_post_fork task_exit exit monitor no-thread; do
         plugin; echo $fault >/run/oom-detect-fault
         batch --mem=60 --wrap 'sleep 1; exec hog 400' 2>told; rm batch-*
         echo $fault: $(grep -c 'terminated by OOM' told) $(grep -ci -e panic -e internal told)
     done",
    |run| {
        let told = "init: 0 0\ntask_post_fork: 1 0\ntask_exit: 1 0\nexit: 1 0\nmonitor: 1 0\nno-thread: 1 0\n";
        assert_eq!(run.stdout, told);
        run.logs("cannot start a thread");
        assert_eq!(run.slurmd.matches("oom-detect: internal error").count(), 5);
    }
);
