//! `/proc/oomkilled`, and each way in which a reader of it can go wrong.

use crate::build::built;
use crate::node::Node;
use crate::stepd::Stepd;

const ALONE: &str = "sources=oomkilled oomkilled=$ROOT/list max_reports=1000";

#[test]
fn the_fixed_lines() {
    let node = Node::new();
    node.write("/proc/oomkilled", "");
    let stepd = Stepd::start(&node, "");
    let list = "77 1002 9638000 4077000 python3\n77 50 0 2048 a long name, spaced\n77 51 1024 0 x\n77 52 0 0 \n";
    node.write("/proc/oomkilled", list);
    let outcome = stepd.finish();
    let fixed: Vec<_> = outcome
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("slurmstepd: error: "))
        .collect();
    let expected = [
        "task2: [python3] terminated by OOM killer.",
        "task2: VmSize: 9412M RSS: 3981M",
        "pid 50: [a long name, spaced] (task id unknown) terminated by OOM killer.",
        "pid 50: RSS: 2M",
        "pid 51: [x] (task id unknown) terminated by OOM killer.",
        "pid 51: VmSize: 1M",
        "pid 52: [?] (task id unknown) terminated by OOM killer.",
    ];
    assert_eq!(fixed, expected);
}

#[test]
fn a_missing_empty_or_odd_file_is_no_kill_and_leaks_nothing() {
    for content in [
        None,
        Some(""),
        Some("\n\n\n"),
        Some("77\n77 x 1 1 a\n77 1 1"),
        Some("78 1001 1 1 other\n"),
    ] {
        let node = Node::new();
        let syslog = crate::outputs::listen(&node);
        content.inspect(|content| node.write("list", content));
        let mut stepd = Stepd::new(&node);
        let descriptors = format!("/proc/{}/fd", stepd.process.id());
        let count = || std::fs::read_dir(&descriptors).unwrap().count();
        let before = count();
        stepd = stepd.launch(&format!("{ALONE} do_syslog"), 20);
        stepd.reap_all();
        stepd.order("exit");
        assert_eq!(count(), before);
        assert_eq!(stepd.finish().stderr, "");
        assert_eq!(crate::outputs::received(&syslog), [""; 0]);
    }
}

#[test]
fn a_damaged_line_costs_only_itself() {
    let node = Node::new();
    let stepd = Stepd::start(&node, ALONE);
    let long = format!("77 9 1 1 {} 77 8 1 1 inside\n", "x".repeat(502));
    let lines: [&[u8]; 5] = [
        b"77 1 1 1 a\n\xff\0junk\n",
        long.as_bytes(),
        b"77 99999999999 1 1 b\n",
        b"77 -2 1 1 c\n",
        b"77 2 1 1 d",
    ];
    node.write("list", lines.concat());
    assert_eq!(stepd.finish().victims(), "?/1/? ?/2/?");
}

#[test]
fn there_is_no_limit_to_the_lines_and_each_is_told_once() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, ALONE);
    let list: String =
        (5000..5500).map(|pid| format!("78 {pid} 1 1 other\n77 {pid} 1 1 ours\n")).collect();
    node.write("list", &list);
    stepd.reap(0, 0);
    stepd.hears("pid 5499 ");
    node.write("list", list + "77 5000 1 1 ours\n");
    let outcome = stepd.finish();
    assert_eq!((outcome.told(), outcome.records[500]["pid"].as_u64()), (501, Some(5000)));
}

#[test]
fn a_container_id_has_64_bits() {
    let node = Node::new();
    let stepd = Stepd::start(&node, ALONE);
    node.write("list", format!("{} 1 1 1 other\n77 2 1 1 ours\n", (1u64 << 32) + 77));
    assert_eq!(stepd.finish().victims(), "?/2/?");
}

#[test]
fn a_child_gets_its_task_from_the_counters() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "sources=oomkilled,counters oomkilled=$ROOT/list");
    stepd.meanwhile(|| {
        node.raise(&node.task_cgroup(3), 1);
        node.write("list", "77 4242 1 1 child\n");
    });
    assert_eq!(stepd.finish().victims(), "3/4242/child");
}

#[test]
fn without_a_container_the_other_sources_still_work() {
    for (folder, fails, reason) in [
        ("none", false, "cannot be loaded"),
        ("empty", false, "no job_getjid"),
        ("good", true, "no job container"),
    ] {
        let node = Node::new();
        let mut command = Stepd::command();
        command
            .env("LD_LIBRARY_PATH", built().folder.join(folder))
            .envs(fails.then_some(("LIBJOB_FAILS", "1")));
        node.write("list", format!("77 5 1 1 a\n{} 6 1 1 b\n", u64::MAX));
        let stepd = Stepd::spawn(&node, command, None).launch("oomkilled=$ROOT/list", 2);
        node.kill(1, 77);
        let outcome = stepd.finish();
        assert_eq!(outcome.logs(reason).victims(), "1/77/child");
    }
}

#[test]
fn the_pid_of_a_task_that_ended_well_is_someone_elses() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, ALONE);
    stepd.reap(3, 0);
    node.write("list", "77 1003 1 1 later\n");
    assert_eq!(stepd.finish().victims(), "?/1003/?");
}
