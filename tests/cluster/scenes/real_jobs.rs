//! The shapes of real jobs: threads, address space, swap, locked files, huge pages, large limits and thrashing.

scene!(
    the_warning_comes_in_time_on_busy_processors,
    seconds = 300,
    "measure_harm; python_script grows.py 400 'signal.signal(signal.SIGUSR1, lambda *_: sys.exit(print(\"saved\"))); kept = []
while True: kept.append(b\"x\" * (3 << 20)); time.sleep(0.2)'
     busy CONT; srun --mem=600 --oom-warn=90:USR1 python3 grows.py",
    |run| assert!(run.prints("saved").says("% of its limit of 600M").victims.is_empty())
);

scene!(
    address_space_is_no_need,
    seconds = 200,
    "python_script mapping.py 1 'idle = mmap.mmap(-1, 1500 << 20, mmap.MAP_PRIVATE | 0x4000); fill(230)'
     python_script threads.py 1 'import threading
for _ in range(200): threading.Thread(target=time.sleep, args=[99], daemon=True).start()
fill(230)'
     srun --mem=100 python3 mapping.py; srun --mem=100 python3 threads.py",
    |run| {
        assert_eq!(run.stderr.matches("one sudden allocation of about 23").count(), 2);
        run.suggested_mib(&[280..=330, 280..=330]).lacks("nothing shows where");
    }
);

scene!(
    swap_is_part_of_the_need,
    seconds = 300,
    "fallocate -l 200M swap; chmod 600 swap; mkswap swap >/dev/null; swapon swap; undo swapoff $PWD/swap
     reconfigure cgroup:ConstrainSwapSpace=no; srun --mem=30 --oom-warn=90 hog 400",
    |run| run.says(" in swap.").says("Warning: ").suggested_mib(&[230..=900])
);

scene!(
    a_parent_that_leaks_between_its_pools_is_no_worker,
    seconds = 200,
    "python_script pools.py 1 'import multiprocessing; kept = []
while True:
    kept.append(b\"x\" * (8 << 20))
    with multiprocessing.get_context(\"fork\").Pool(4) as pool: pool.map(time.sleep, [0.3] * 4)'
     python3 -c 'import multiprocessing.pool'; srun --oom-action=stop --mem=120 python3 pools.py",
    |run| run.says("grew steadily").lacks("workers")
);

scene!(
    locked_files_are_held,
    seconds = 200,
    "head -c 150M /dev/zero >big; sync; echo 3 >/proc/sys/vm/drop_caches
     SLURMD_OPTIONS='-p LimitMEMLOCK=infinity' reconfigure PropagateResourceLimits=NONE
     python_script lock.py 1 'import ctypes; libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p; file = os.open(\"big\", 0)
for piece in range(75): libc.mlock(ctypes.c_void_p(libc.mmap(None, 2 << 20, 1, 1, file, ctypes.c_long(piece << 21))), 2 << 20); time.sleep(0.1)'
     python3 -c 'import ctypes'; srun --mem=100 --oom-warn=70 python3 lock.py",
    |run| run.says("Warning: ").says("files locked in memory").lacks("cached files").lacks("sudden")
);

scene!(
    huge_pages_are_held_where_they_are_charged,
    when = crate::guest::is_from("24.11"),
    seconds = 200,
    "echo 80 >/proc/sys/vm/nr_hugepages; undo 'echo 0 >/proc/sys/vm/nr_hugepages'
     options=$(findmnt -no FS-OPTIONS /sys/fs/cgroup); mount -o remount,$options,memory_hugetlb_accounting /sys/fs/cgroup
     undo mount --options-mode=ignore -o remount,$options /sys/fs/cgroup
     python_script huge.py 1 'kept = []
for _ in range(40): kept.append(mmap.mmap(-1, 2 << 20, mmap.MAP_PRIVATE | 0x40000)); kept[-1][0] = 1; time.sleep(0.1)
while True: kept.append(b\"x\" * (1 << 20)); time.sleep(0.05)'
     srun --mem=100 --oom-warn=70 python3 huge.py",
    |run| run.says("Warning: ").says("huge pages ").lacks("unaccounted").lacks("sudden")
);

scene!(
    a_limit_that_was_lowered_is_the_jobs_own,
    "reconfigure PrologFlags=Contain # Slurm lowers a limit through the extern step
     python_script slow.py 1 'fill(200)'
     submit --mem=1000 -o out --wrap 'touch runs; until [ -e lowered ]; do sleep 0.2; done; python3 slow.py'; await test -e runs
     scontrol update JobId=$job MinMemoryNode=100; sleep 3; touch lowered; await has_left $job; cat out >&2",
    |run| {
        // Where Slurm leaves the cgroup's limit as it was, the job lives.
        if crate::guest::is_from("26.05") {
            run.says("was lowered while it ran").lacks("The site").suggests("--mem", 280..=300);
        } else {
            assert!(run.is_silent().victims.is_empty());
        }
    }
);

scene!(
    under_a_limit_far_above_the_node_the_command_is_named,
    seconds = 200,
    "reconfigure 'NodeName=node1 NodeHostname=node1 Port=17001 CPUs=64 RealMemory=200000 Gres=gpu:2
NodeName=node2 NodeHostname=node1 Port=17002 CPUs=64 RealMemory=16000'
     python_script late.py 1 'time.sleep(4); open(\"pid\", \"w\").write(str(os.getpid())); time.sleep(2); fill(300)'
     srun --mem=150G sh -c 'sleep 12; python3 late.py' & await test -s pid; limit $(<pid) 40M; wait",
    |run| run.says("It had run `python3 late.py`")
);

scene!(
    a_job_that_thrashes_is_told_once_and_one_that_streams_is_not,
    seconds = 300,
    "head -c 150M /dev/urandom >big; sync; echo 3 >/proc/sys/vm/drop_caches
     held=62; if [[ -d /sys/fs/cgroup/memory ]]; then held=67; fi # v1 does not show the waiting, so the job must be fuller
     python_script random_reads.py $held 'import random; file = mmap.mmap(os.open(\"big\", 0), 0, prot=mmap.PROT_READ); end = time.time() + 35
while time.time() < end: file[random.randrange(60 << 20)]'
     python3 -c 'import random'; srun --mem=80 python3 random_reads.py; echo streams >&2
     srun --mem=80 timeout 25 sh -c 'while cat big >/dev/null; do :; done'; true",
    |run| {
        assert_eq!(run.stderr.matches("is being slowed down").count(), 1);
        assert!(!run.suggests("--mem", 100..=320).stderr.split_once("streams").unwrap().1.contains("oom-detect"));
    }
);
