//! The reports of each generation of kernels.

mod common;

use common::*;
use oomparse::{Level, SlurmPath};

#[test]
fn every_form_of_the_kill_line() {
    let sizes = "total-vm:9000kB, anon-rss:700kB, file-rss:30kB";
    for (line, expected) in [
        ("Killed process 7 (a)".into(), "7 [a] Unknown"),
        (
            "Killed process 7 (a) vsz:9000kB, anon-rss:700kB, file-rss:30kB".into(),
            "7 [a] 9000/700/30/? Unknown",
        ),
        (format!("Killed process 7, UID 500, (a) {sizes}"), "7 [a] uid=500 9000/700/30/? Unknown"),
        (format!("Killed process 7 (a) {sizes}, shmem-rss:4kB"), "7 [a] 9000/700/30/4 Unknown"),
        (
            format!("Killed process 7 (a), UID 500, {sizes}, shmem-rss:4kB"),
            "7 [a] uid=500 9000/700/30/4 Unknown",
        ),
        (
            format!("Out of memory: Killed process 7 (a) {sizes}, shmem-rss:4kB, UID:0"),
            "7 [a] uid=0 9000/700/30/4 NodeOrNuma",
        ),
        (
            format!("Out of memory (oom_kill_allocating_task): Killed process 7 (a) {sizes}"),
            "7 [a] 9000/700/30/? NodeOrNuma",
        ),
        (killed(7, "a"), "7 [a] uid=500 9000/700/30/4 Cgroup"),
        (
            "Killed process 7 (a) total-vm:9,000kB, anon-rss:700kB, file-rss:3".into(),
            "7 [a] ?/700/?/? Unknown",
        ),
    ] {
        assert_eq!(brief(&line), [expected], "{line}");
    }
}

#[test]
fn lines_that_are_no_kill() {
    let log = format!(
        "{INVOKED}\nOut of memory: Kill process 7 (a) score 900 or sacrifice child\n\
         oom_reaper: reaped process 7 (a), now anon-rss:0kB, file-rss:0kB, shmem-rss:0kB\n\
         Out of memory and no killable processes...\n{}\n\
         Memory cgroup out of memory: OOM victim 8 (b) is already exiting. Skip killing the task\n",
        summary(8, "b", "/g")
    );
    assert_eq!(brief(log), [""; 0]);
}

#[test]
fn an_old_kernel_sacrifices_a_child() {
    let log = "\
make invoked oom-killer: gfp_mask=0xd0, order=0, oom_score_adj=0
make cpuset=step_0 mems_allowed=0-1
Task in /slurm/uid_500/job_9/step_0 killed as a result of limit of /slurm/uid_500/job_9
memory: usage 2048kB, limit 2048kB, failcnt 12
memory+swap: usage 2048kB, limit 9007199254740988kB, failcnt 0
kmem: usage 96kB, limit 9007199254740988kB, failcnt 0
Memory cgroup stats for /slurm/uid_500/job_9: cache:8KB rss:0KB
Memory cgroup stats for /slurm/uid_500/job_9/step_0: cache:4KB rss:1900KB
[ pid ]   uid  tgid total_vm      rss nr_ptes swapents oom_score_adj name
[   40]   500    40      100       20       3        0             0 make
[   41]   500    41     2250      182       9        0             0 1 2
Memory cgroup out of memory: Kill process 40 (make) score 12 or sacrifice child
Killed process 41 (1 2) total-vm:9000kB, anon-rss:700kB, file-rss:28kB
";
    assert_eq!(
        brief(log),
        ["41 [1 2] uid=500 9000/700/28/? Cgroup in=/slurm/uid_500/job_9/step_0 limit=2048"]
    );
    let details = read(log, |kill| {
        let (stats, rows) = (kill.stats.unwrap(), kill.table.unwrap().rows());
        (
            kill.page_kb,
            stats.get("cache"),
            stats.kernel_kb(),
            rows[1].name.to_string(),
            rows[1].rss_pages,
        )
    });
    assert_eq!(details, [(Some(4), Some(12 << 10), Some(96), "1 2".into(), 182)]);
}

#[test]
fn the_limit_that_was_met_can_count_swap() {
    let lines = [
        "memory: usage 900kB, limit 1000kB, failcnt 0",
        "memory+swap: usage 1500kB, limit 1500kB, failcnt 4",
    ];
    let log = format!("{}\n{}\n{}", lines.join("\n"), summary(7, "a", "/g"), killed(7, "a"));
    assert_eq!(read(log, |kill| (kill.usage_kb, kill.limit_kb)), [(Some(900), Some(1500))]);
}

#[test]
fn each_constraint() {
    for (middle, expected) in [
        ("NONE,nodemask=(null),cpuset=/,mems_allowed=0,global_oom", "Node in=/g"),
        ("NONE,nodemask=(null),cpuset=/,mems_allowed=0,oom_memcg=/g", "Cgroup in=/g"),
        ("CPUSET,nodemask=(null),cpuset=x,mems_allowed=1,3,global_oom", "Numa in=/g nodes=1,3"),
        ("MEMORY_POLICY,nodemask=2-3,cpuset=/,mems_allowed=0-3,global_oom", "Numa in=/g nodes=2-3"),
    ] {
        let line =
            format!("oom-kill:constraint=CONSTRAINT_{middle},task_memcg=/g,task=a,pid=7,uid=500");
        assert_eq!(brief(line), [format!("7 [a] uid=500 {expected}")]);
    }
}

#[test]
fn sysrq_is_not_a_shortage() {
    let log =
        "kworker/0:1 invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=-1, oom_score_adj=0
oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),global_oom,task_memcg=/,task=a,pid=7,uid=0
Out of memory: Killed process 7 (a) total-vm:9kB, anon-rss:7kB, file-rss:0kB, shmem-rss:0kB";
    assert_eq!(brief(log), ["7 [a] uid=0 9/7/0/0 Manual in=/"]);
}

#[test]
fn a_groups_first_victim_comes_once_and_a_reused_pid_twice() {
    let group = "Tasks in /g are going to be killed due to memory.oom.group set".into();
    let event = [report(7, "a", "/g", 100), vec![group, killed(6, "b"), killed(7, "a")]].concat();
    let log = prefixed("[ 10.000000] ", &event) + &prefixed("[ 90.000000] ", &[killed(7, "a")]);
    let pids =
        read(log, |kill| (kill.pid, kill.group.and_then(|group| group.first_pid), kill.limit_kb));
    assert_eq!(pids, [(7, None, Some(100)), (6, Some(7), Some(100)), (7, None, None)]);
}

#[test]
fn a_victim_whose_main_thread_has_ended_is_one_victim() {
    let table = "Tasks state (memory values in pages):
[  pid  ]   uid  tgid total_vm      rss pgtables_bytes swapents oom_score_adj name
[      9]   500     7      141       11    65536        0             0 a";
    let log = format!("{}\n{table}\n{}\n{}", usage(100), summary(7, "a", "/g"), killed(9, "a"));
    assert_eq!(read(log, |kill| (kill.pid, kill.tgid, kill.page_kb)), [(9, Some(7), Some(64))]);
}

#[test]
fn whole_reports_of_real_kernels() {
    let logs: [(&[u8], u32, Option<u32>); 3] = [
        (include_bytes!("logs/linux-6.1-cgroup-v1.kmsg"), 403, Some(2)),
        (include_bytes!("logs/linux-6.12.journal"), 599, Some(2)),
        (include_bytes!("logs/linux-7.2-sluid.kmsg"), 499, None),
    ];
    for (log, pid, job) in logs {
        let checked = read(log, |kill| {
            let (path, limit) =
                (SlurmPath::parse(kill.cgroup?)?, SlurmPath::parse(kill.limit_cgroup?)?);
            assert_eq!((kill.pid, kill.limit_kb, kill.page_kb), (pid, Some(102_400), Some(4)));
            assert_eq!((path.job, path.sluid.is_none(), path.task), (job, job.is_some(), Some(0)));
            assert_eq!((limit.level, kill.stats?.shmem_kb()), (Level::Job, Some(0)));
            let hog =
                kill.table?.programs().iter().find(|program| program.name.as_bytes() == b"hog")?;
            Some(hog.rss_pages * 4 == kill.sizes.anon_rss_kb? + kill.sizes.file_rss_kb?)
        });
        assert_eq!(checked, [Some(true)]);
    }
}

#[test]
fn a_huge_table_keeps_its_sums_in_bounded_rows() {
    let header =
        "[  pid  ]   uid  tgid total_vm      rss pgtables_bytes swapents oom_score_adj name\n";
    let rows: String =
        (1..=10_000).map(|pid| format!("[{pid:7}] 500 {pid} 2250 {pid} 0 0 0 w\n")).collect();
    let log = format!(
        "{}\n{header}{rows}{}\n{}",
        usage(9),
        summary(10_000, "w", "/g"),
        killed(10_000, "w")
    );
    let tables = read(log, |kill| {
        kill.table.map(|it| (it.row_count(), it.rows().len() <= 2048, it.programs()[0].rss_pages))
    });
    assert_eq!(tables, [Some((10_000, true, 50_005_000))]);
}

#[test]
fn slurms_paths() {
    type Parts<'a> = (Option<u32>, Option<&'a str>, Option<u32>, Level);
    fn parts(path: &str) -> Option<Parts<'_>> {
        SlurmPath::parse(path.as_bytes()).map(|path| (path.job, path.step, path.task, path.level))
    }
    assert_eq!(
        parts("/slurm_n1/uid_5/job_7/step_batch"),
        Some((Some(7), Some("batch"), None, Level::Step))
    );
    assert_eq!(
        parts("/a.slice/slurmstepd.scope/job_7/step_1+2/user"),
        Some((Some(7), Some("1+2"), None, Level::Step))
    );
    assert_eq!(
        parts("/slurmstepd.scope/s0123456789ABC/step_0/user/task_3/x"),
        Some((None, Some("0"), Some(3), Level::Below))
    );
    assert_eq!(
        parts("/slurmstepd.scope/job_7/step_extern/user/task_special"),
        Some((Some(7), Some("extern"), None, Level::Below))
    );
    for foreign in [
        "/ci/job_7/step_0",
        "/user.slice/user@5.service/slurmstepd.scope/job_7",
        "/slurmstepd.scope/system",
        "",
    ] {
        assert_eq!(parts(foreign), None);
    }
}

/// Each victim's pid, and the first victim of its group. The lines come `pause_ms` apart.
fn slowly(lines: &[String], pause_ms: usize) -> Vec<(u32, Option<u32>)> {
    let stamped = lines.iter().enumerate().map(|(index, line)| {
        let ms = 10_000 + index * pause_ms;
        format!("[{}.{:03}000] {line}\n", ms / 1000, ms % 1000)
    });
    read(stamped.collect::<String>(), |kill| (kill.pid, kill.group.and_then(|it| it.first_pid)))
}

#[test]
fn a_slow_console_does_not_end_a_group() {
    let group = "Tasks in /g are going to be killed due to memory.oom.group set".to_string();
    let members = vec![group, killed(5, "b"), killed(6, "c"), killed(7, "a")];
    let plain = [report(7, "a", "/g", 100), members.clone()].concat();
    let whole = [(7, None), (5, Some(7)), (6, Some(7))];
    assert_eq!(slowly(&plain, 110), whole);
    // Nothing shows that these are members, but the repeat is still no new victim.
    assert_eq!(slowly(&plain, 1500), [(7, None), (5, None), (6, None)]);

    let listing = |pids: &[u32]| {
        let head = "[  pid  ]   uid  tgid total_vm rss pgtables_bytes swapents oom_score_adj name";
        let mut lines =
            vec![usage(100), "Tasks state (memory values in pages):".into(), head.into()];
        lines.extend(pids.iter().map(|pid| format!("[ {pid}] 500 {pid} 2250 11 0 0 0 a")));
        [lines, vec![summary(7, "a", "/g"), killed(7, "a")], members.clone()].concat()
    };
    assert_eq!(slowly(&listing(&[5, 6, 7]), 1500), whole);
    assert_eq!(slowly(&listing(&[5, 7]), 110), [(7, None), (5, Some(7)), (6, None)]);
}

#[test]
fn a_slow_group_that_went_through_grep_has_its_first_victim_once() {
    let lines = [killed(7, "a"), killed(5, "b"), killed(6, "c"), killed(7, "a")];
    assert_eq!(slowly(&lines, 110), [(7, None), (5, None), (6, None)]);
}

#[test]
fn a_group_right_after_another_has_its_first_victim_once() {
    let group =
        |path| format!("Tasks in {path} are going to be killed due to memory.oom.group set");
    let one = [killed(7, "a"), group("/g"), killed(7, "a")];
    let other = [killed(8, "b"), group("/h"), killed(9, "c"), killed(8, "b")];
    let victims = slowly(&[&one[..], &other].concat(), 10);
    assert_eq!(Vec::from_iter(victims.iter().map(|victim| victim.0)), [7, 8, 9]);
    assert_eq!(victims[2], (9, Some(8)));
}
