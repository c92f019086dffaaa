//! Without a monitor the hooks do its work, and no kill is told twice when they take over.

use crate::node::{JOB, Node, pid};
use crate::outputs::{listen, received};
use crate::stepd::{SIGKILLED, Stepd, wait_until};
use nix::sys::signal::Signal;
use std::os::unix::fs::PermissionsExt;

#[test]
fn the_library_alone_reads_each_source_and_feeds_each_sink() {
    for contain in [0, 1] {
        for (source, victim) in
            [("kmsg", "2/1002/task"), ("counters", "2/?/?"), ("oomkilled", "2/1002/task")]
        {
            let node = Node::new();
            let (syslog, mut stepd) = (listen(&node), Stepd::new(&node));
            stepd.order(&format!("set CONTAIN {contain}"));
            let arguments = format!("monitor=none do_syslog sources={source} oomkilled=$ROOT/list");
            let mut stepd = stepd.launch(&arguments, 4);
            node.kill(2, pid(2));
            node.write("list", "77 1002 409600 100352 hog\n");
            stepd.reap(2, SIGKILLED);
            assert!(node.read("stderr").contains("error: task2: ["), "{source}");
            assert_eq!((received(&syslog).len(), stepd.monitor_pid()), (2, None));
            let outcome = stepd.finish();
            assert_eq!((outcome.victims().as_str(), outcome.told()), (victim, 1));
        }
    }
}

#[test]
fn a_monitor_that_is_absent_or_another_program_is_named_and_replaced() {
    let real = crate::build::built().plugin.with_file_name("oom-detect-monitor");
    let another_version = format!("exec {} launch 0.0.0", real.display());
    for (script, reason) in [
        (None, "cannot start"),
        (Some(another_version.as_str()), "and the plugin 0.0.0"),
        (Some("exit 0"), "the monitor has ended"),
        (Some("echo rubbish >&0; exec sleep 600"), "the monitor speaks another protocol"),
        (Some("exec sleep 600"), "the monitor does not answer"),
    ] {
        let node = Node::new();
        if let Some(script) = script {
            // Another process writes it: a descriptor of ours could leak into another test's fork.
            node.write("script", format!("#!/bin/sh\n{script}\n"));
            let mut copy = std::process::Command::new("cp");
            crate::build::output_of(copy.args([node.path("script"), node.path("monitor")]));
            std::fs::set_permissions(node.path("monitor"), PermissionsExt::from_mode(0o755))
                .unwrap();
        }
        let stepd = Stepd::start(&node, "monitor=$ROOT/monitor");
        node.kill(1, 71);
        let outcome = stepd.finish();
        assert_eq!((outcome.logs(reason).victims().as_str(), outcome.told()), ("1/71/child", 1));
        wait_until("the program to be gone", || node.processes().is_empty());
    }
}

#[test]
fn a_monitor_that_cannot_leave_the_job_ends() {
    let node = Node::new();
    node.place("self", &format!("{JOB}/step_0/slurm"));
    node.remove("/sys/fs/cgroup/system.slice/slurmstepd.scope/system/cgroup.procs");
    let stepd = Stepd::start(&node, "");
    node.kill(1, 71);
    assert_eq!(stepd.finish().logs("cannot leave the job's cgroup").victims(), "1/71/child");
}

#[test]
fn the_hooks_go_on_where_a_killed_or_stopped_monitor_left_off() {
    for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
        for contain in [0, 1] {
            let node = Node::new();
            let (syslog, mut stepd) = (listen(&node), Stepd::new(&node));
            stepd.order(&format!("set CONTAIN {contain}"));
            let stepd = stepd.launch("do_syslog oomkilled=$ROOT/list", 4);
            stepd.meanwhile(|| {
                node.kill(0, 71);
                node.write("list", "77 71 1 1 hog\n");
            });
            stepd.hears("Ask for more");
            wait_until("the record", || !node.read("record").is_empty());
            stepd.signal_monitor(signal);
            node.kill(1, 72);
            node.kill_bare(2, 73);
            node.write("list", "77 71 1 1 hog\n77 72 1 1 hog\n77 73 1 1 hog\n");
            let outcome = stepd.finish();
            assert_eq!(outcome.victims(), "0/71/child 1/72/child 2/73/child");
            assert_eq!((outcome.told(), outcome.stderr.matches("Ask for more").count()), (3, 1));
            assert_eq!(received(&syslog).len(), 1 + 3);
            wait_until("the monitor to be gone", || node.processes().is_empty());
        }
    }
}

#[test]
fn lines_that_waited_for_headroom_outlive_the_monitor() {
    let node = Node::new();
    node.fill_the_job();
    let stepd = Stepd::start(&node, "");
    node.kill(0, 71);
    wait_until("the record", || !node.read("record").is_empty());
    stepd.signal_monitor(Signal::SIGKILL);
    let outcome = stepd.finish();
    assert_eq!((outcome.says("Ask for more").told(), outcome.records.len()), (1, 1));
}

#[test]
fn a_checkpoint_from_the_middle_of_anothers_storm_keeps_its_place_in_the_log() {
    let node = Node::new();
    node.fill_the_job();
    let stepd = Stepd::start(&node, "");
    node.kill(0, 71);
    wait_until("the lines to be written, long after the log was first skipped", || {
        node.log_report(99, &node.task_cgroup(0).replace("4711", "4712"));
        node.read("stderr").contains("Ask for more")
    });
    stepd.signal_monitor(Signal::SIGKILL);
    assert_eq!(stepd.finish().victims(), "0/71/child");
}

#[test]
fn a_monitor_that_gave_up_the_log_keeps_its_place_in_it() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "");
    node.kill(0, 71);
    stepd.hears("Ask for more");
    stepd.meanwhile(|| {
        node.write("/dev/kmsg-fails-once", "");
        node.log("any line");
        node.raise(&node.task_cgroup(1), 1);
    });
    stepd.reap(1, 0);
    stepd.hears("task1: [?] terminated");
    wait_until("the records", || node.read("record").lines().count() == 2);
    stepd.signal_monitor(Signal::SIGKILL);
    assert_eq!(stepd.finish().logs("no longer reading /dev/kmsg").victims(), "0/71/child 1/?/?");
}

#[test]
fn a_late_line_that_the_monitor_absorbed_is_no_kill_for_the_hooks() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "");
    node.raise(&node.task_cgroup(1), 1);
    stepd.reap(1, 0);
    stepd.hears("task1: [?] terminated");
    wait_until("the record", || !node.read("record").is_empty());
    node.log_report(71, &node.task_cgroup(1));
    // Its answer shows that the monitor has read the line.
    stepd.reap(2, SIGKILLED);
    stepd.signal_monitor(Signal::SIGKILL);
    assert_eq!(stepd.finish().victims(), "1/?/?");
}

#[test]
fn a_wait_that_ran_out_does_not_cost_the_final_flush() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "");
    stepd.signal_monitor(Signal::SIGSTOP);
    node.kill(0, pid(0));
    stepd.reap(0, SIGKILLED);
    stepd.signal_monitor(Signal::SIGCONT);
    stepd.hears("Ask for more");
    // This one is decided only after a quiet, and so only if the last exit waits.
    node.kill_bare(1, 71);
    assert_eq!(stepd.finish().told(), 2);
}

#[test]
fn a_stopped_monitor_is_not_waited_for_at_every_exit() {
    let node = Node::new();
    // Were each exit to wait, this would outlast the host's patience for the whole test.
    let mut stepd = Stepd::new(&node).launch("max_reports=0", 400);
    stepd.signal_monitor(Signal::SIGSTOP);
    let waited: std::time::Duration = (0..400).map(|task| stepd.reap(task, SIGKILLED)).sum();
    assert!(waited < crate::stepd::PATIENCE);
    stepd.finish().logs("the monitor does not answer");
}

#[test]
fn when_slurmstepd_is_killed_the_monitor_reports_that_and_ends() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "");
    let stepd_pid = stepd.process.id();
    node.raise(&format!("{JOB}/step_0/slurm"), 1);
    node.log(&format!(
        "Memory cgroup out of memory: Killed process {stepd_pid} (slurmstepd) total-vm:9000kB, \
         anon-rss:900kB, file-rss:0kB, shmem-rss:0kB, UID:0 pgtables:4kB oom_score_adj:-999"
    ));
    stepd.process.kill().unwrap();
    stepd.process.wait().unwrap();
    wait_until("the monitor to end", || node.processes().is_empty());
    assert!(
        node.read("stderr").contains("was slurmstepd, the part of Slurm that runs step 4711.0")
    );
    assert_eq!(node.read("record").matches(&format!("\"pid\":{stepd_pid},")).count(), 1);
}

#[test]
fn a_monitor_that_only_waits_for_a_processor_is_waited_for() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    stepd.signal_monitor(Signal::SIGSTOP);
    let monitor = stepd.await_monitor();
    node.write(
        &format!("/proc/{monitor}/task/{monitor}/stat"),
        format!("{monitor} (m) R{}", " 0".repeat(49)),
    );
    node.kill(1, 71);
    let wake = std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_secs(2));
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(monitor as i32), Signal::SIGCONT)
    });
    let outcome = stepd.finish();
    assert!(
        wake.join().unwrap().is_ok() && !outcome.slurmd.contains("the monitor"),
        "{}",
        outcome.slurmd
    );
    assert_eq!(outcome.victims(), "1/71/child");
}
