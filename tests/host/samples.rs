//! The sampler, on processes that are files. A FIFO in place of one shows a read, and hangs it.

use crate::node::{JOB, Node};
use crate::stepd::{Stepd, threads, wait_until};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;

const SECRET: &str = "python3 fit.py s3cret";

fn make_fifo(node: &Node, path: &str) {
    nix::unistd::mkfifo(&node.path("fifo"), Mode::S_IRWXU).unwrap();
    fs::rename(node.path("fifo"), node.path(path)).unwrap();
}

/// The other end of a FIFO, if it is being read. The read ends when this is dropped.
fn reader_of(node: &Node, path: &str) -> Option<File> {
    OpenOptions::new().write(true).custom_flags(libc::O_NONBLOCK).open(node.path(path)).ok()
}

/// Returns once a scan has read the processes that run now, all of which have lower pids than 9999.
fn await_scan(node: &Node) {
    node.run(3, 9999, "last");
    make_fifo(node, "/proc/9999/cmdline");
    node.hold(20, 100);
    wait_until("a scan", || reader_of(node, "/proc/9999/cmdline").is_some());
}

fn sampled<'a>(node: &'a Node, arguments: &str) -> Stepd<'a> {
    let stepd = Stepd::start(node, &format!("sample=0.05 {arguments}"));
    node.run(2, 71, SECRET);
    await_scan(node);
    stepd
}

fn wakeups(monitor: u32) -> u64 {
    let count = |line: &str| line.strip_prefix("voluntary_ctxt_switches:")?.trim().parse().ok();
    threads(monitor, "status")[0].lines().find_map(count).unwrap()
}

#[test]
fn a_command_goes_to_stderr_and_the_record_alone() {
    let node = Node::new();
    let stepd = sampled(&node, "");
    node.kill(2, 71);
    let outcome = stepd.finish();
    outcome.says("It had run `python3 fit.py s3cret` as rank 2 for ");
    outcome.logs("pid 71 on node17 was a child of task 2.\n");
    assert_eq!(outcome.records[0]["command"], SECRET);
    assert!(!outcome.slurmd.contains("fit.py"));
}

#[test]
fn a_victim_with_no_time_of_death_has_no_run_time() {
    let node = Node::new();
    node.write("list", "");
    let stepd = sampled(&node, "sources=oomkilled oomkilled=$ROOT/list");
    node.write("list", "77 71 409600 100352 hog\n");
    let outcome = stepd.finish();
    assert_eq!(outcome.records[0]["pid"], 71);
    assert!(outcome.records[0]["run_time_ms"].is_null() && !outcome.stderr.contains("It had run"));
}

#[test]
fn a_record_that_goes_to_slurmds_log_has_no_command() {
    let node = Node::new();
    let stepd = sampled(&node, "record=/dev/null/record");
    node.kill(2, 71);
    let outcome = stepd.finish();
    assert!(!outcome.says("s3cret").logs("\"pid\":71").slurmd.contains("fit.py"));
}

#[test]
fn a_line_that_the_hooks_take_over_has_no_command() {
    let node = Node::new();
    let stepd = sampled(&node, "");
    stepd.meanwhile(|| {
        node.fill_the_job();
        node.kill(2, 71);
    });
    wait_until("the record", || node.read("record").contains("s3cret"));
    stepd.signal_monitor(Signal::SIGKILL);
    assert!(!stepd.finish().says("pid 71").slurmd.contains("fit.py"));
}

#[test]
fn a_pid_must_be_proven_to_be_the_remembered_process() {
    // The pid counter and the number of forks, after 100 and 500 at the scan.
    for (counters, is_named) in
        [(Some((130, 520)), true), (Some((130, 40_000)), false), (None, false)]
    {
        let node = Node::new();
        let count = |(last_pid, forks)| {
            node.write("/proc/loadavg", format!("0.1 0.1 0.1 1/90 {last_pid}\n"));
            node.write("/proc/stat", format!("cpu 1 2 3\nprocesses {forks}\n"));
        };
        count((100, 500));
        let stepd = sampled(&node, "");
        fs::remove_dir_all(node.path("/proc/71")).unwrap();
        counters.map_or_else(|| node.remove("/proc/stat"), count);
        node.kill(2, 71);
        assert_eq!(stepd.finish().says("pid 71").stderr.contains(SECRET), is_named, "{counters:?}");
    }
}

#[test]
fn a_process_with_another_name_has_run_something_else() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "sample=0.05");
    node.run(2, 71, "sh run.sh");
    node.write("/proc/71/stat", node.read("/proc/71/stat").replace("hog", "sh"));
    await_scan(&node);
    node.kill(2, 71);
    assert!(stepd.finish().says("pid 71").records[0]["command"].is_null());
}

#[test]
fn a_read_that_hangs_delays_no_report_and_no_later_scan() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "sample=0.05");
    node.run(0, 70, "stuck");
    make_fifo(&node, "/proc/70/cmdline");
    node.run(2, 71, SECRET);
    node.hold(10, 100);
    let mut hung = None;
    wait_until("the read", || {
        hung = reader_of(&node, "/proc/70/cmdline");
        hung.is_some()
    });
    node.kill(0, 70);
    stepd.hears("pid 70");
    await_scan(&node);
    node.kill(2, 71);
    stepd.finish().says(SECRET);
}

#[test]
fn no_process_is_read_near_the_limit() {
    let node = Node::new();
    node.run(2, 71, SECRET);
    make_fifo(&node, "/proc/71/stat");
    node.hold(90, 100);
    let stepd = Stepd::start(&node, "sample=0.02");
    let monitor = stepd.await_monitor();
    let before = wakeups(monitor);
    wait_until("some samples", || wakeups(monitor) > before + 10);
    assert!(reader_of(&node, "/proc/71/stat").is_none());

    // Cached files are no danger.
    node.set(JOB, "memory.stat", format!("anon {}\nfile {}", 20 << 20, 80 << 20));
    node.set(JOB, "memory.current", 100 << 20);
    wait_until("a read", || reader_of(&node, "/proc/71/stat").is_some());
}

#[test]
fn stale_statistics_allow_no_read_and_cause_no_warning() {
    let node = Node::new();
    node.hold(10, 100);
    let mut stepd = Stepd::new(&node);
    stepd.init("sample=0.02");
    stepd.order("warn 50");
    node.place(1000, &node.task_cgroup(0));
    stepd.fork(0);
    await_scan(&node);

    let monitor = stepd.await_monitor();
    let leaf = format!("/sys/fs/cgroup{}/memory.stat", node.task_cgroup(0));
    make_fifo(&node, &leaf);
    node.set(JOB, "memory.current", 95 << 20);
    wait_until("a refresh", || reader_of(&node, &leaf).inspect(|_| node.remove(&leaf)).is_some());
    make_fifo(&node, "/proc/9999/stat");
    node.set(JOB, "memory.current", 99 << 20);
    let before = wakeups(monitor);
    wait_until("some samples", || wakeups(monitor) > before + 10);
    assert!(reader_of(&node, "/proc/9999/stat").is_none() && node.read("stderr").is_empty());
    node.hold(99, 100);
    stepd.hears("Warning: Job 4711 holds 99M");
}

#[test]
fn slurm_conf_bounds_the_advice_and_a_dead_disk_does_not_hold_it_up() {
    let node = Node::new();
    node.write("slurm.conf", "NodeName=node[10-20] RealMemory=200\n");
    make_fifo(&node, "dead.conf");
    for (conf, advice) in [("slurm.conf", "--mem=200M"), ("dead.conf", "--mem=290M")] {
        let mut stepd = Stepd::new(&node);
        stepd.order(&format!("set SLURM_CONF {conf}"));
        let stepd = stepd.launch("", 1);
        node.kill(0, 71);
        stepd.finish().says(advice);
    }
}

#[test]
fn a_bad_warning_is_refused_at_submission_and_never_in_slurmstepd() {
    let node = Node::new();
    let mut stepd = Stepd::new(&node);
    stepd.order("set REMOTE 0");
    stepd.init("");
    stepd.order("warn 80:USR1");
    assert!(stepd.ask("warn 800").starts_with("-1 "));
    stepd.order("set REMOTE 1");
    stepd.order("warn 800");
    assert_eq!(stepd.finish().slurmd.matches("such as --oom-warn=90").count(), 1);
}

#[test]
fn the_memory_of_a_gpu_that_is_a_numa_node_is_not_the_hosts() {
    let node = Node::new();
    let gib = |count: u64| count << 20;
    let meminfo = |prefix, total, free| {
        format!(
            "{prefix}MemTotal: {total} kB\n{prefix}MemFree: {free} kB\nMemAvailable: {free} kB\n"
        )
    };
    node.write("/proc/meminfo", meminfo("", gib(576), gib(500)));
    node.write("/proc/driver/nvidia/version", "");
    node.write("/sys/devices/system/node/node1/meminfo", meminfo("Node 1 ", gib(96), gib(90)));
    for (file, list) in [("has_memory", "0-1"), ("has_cpu", "0"), ("has_normal_memory", "0")] {
        node.write(&format!("/sys/devices/system/node/{file}"), format!("{list}\n"));
    }
    let stepd = Stepd::start(&node, "");
    node.kill(2, 71);
    assert_eq!(stepd.finish().records[0]["facts"]["node_kb"], gib(480));
}
