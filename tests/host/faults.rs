//! Every hook returns 0 and returns at all, which `Stepd` checks. What can be told, is.

use crate::node::{Node, pid};
use crate::outputs::{listen, received};
use crate::stepd::{SIGKILLED, Stepd, wait_until};
use nix::fcntl::{FcntlArg, Flock, FlockArg, OFlag, fcntl};
use std::io::{BufRead, BufReader, PipeReader, Write};
use std::os::unix::net::UnixDatagram;

fn with_full_stderr(node: &Node) -> (PipeReader, Stepd<'_>) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    while writer.write(&[b'\n'; 4096]).is_ok() {}
    fcntl(&writer, FcntlArg::F_SETFL(OFlag::empty())).unwrap();
    (reader, Stepd::spawn(node, Stepd::command(), Some(writer.into())).launch("", 2))
}

#[test]
fn a_full_stderr_holds_up_nothing_else() {
    let node = Node::new();
    let (_reader, stepd) = with_full_stderr(&node);
    node.kill(0, 71);
    wait_until("the record", || !node.read("record").is_empty());
    assert_eq!(stepd.finish().logs("7 lines were dropped").victims(), "0/71/child");
}

#[test]
fn a_full_stderr_gets_the_report_when_it_has_room() {
    let node = Node::new();
    let (reader, _stepd) = with_full_stderr(&node);
    node.kill(0, 71);
    wait_until("the record", || !node.read("record").is_empty());
    let first = BufReader::new(reader).lines().map(Result::unwrap).find(|line| !line.is_empty());
    assert_eq!(first.unwrap(), "slurmstepd: error: task0: [hog] terminated by OOM killer.");
}

#[test]
fn a_record_that_never_answers_holds_up_nothing_else() {
    let node = Node::new();
    node.write("record", "");
    let _lock =
        Flock::lock(std::fs::File::open(node.path("record")).unwrap(), FlockArg::LockExclusive)
            .unwrap();
    for arguments in ["", "monitor=none"] {
        let mut stepd = Stepd::start(&node, arguments);
        node.kill(0, pid(0));
        stepd.reap(0, SIGKILLED);
        stepd.hears("pid 1000");
        node.kill(1, 72);
        assert_eq!(stepd.finish().told(), 2);
    }
    assert_eq!(node.read("slurmd.log").matches("record does not answer").count(), 2);
}

#[test]
fn a_record_that_a_killed_monitor_had_not_written_is_written_by_the_hooks() {
    let node = Node::new();
    node.write("record", "");
    let record = std::fs::File::open(node.path("record")).unwrap();
    let lock = Flock::lock(record, FlockArg::LockExclusive).unwrap();
    let stepd = Stepd::start(&node, "");
    for (task, pid) in [(0, 71), (1, 72)] {
        node.kill(task, pid);
        stepd.hears(&format!("pid {pid}"));
    }
    stepd.signal_monitor(nix::sys::signal::Signal::SIGKILL);
    drop(lock);
    let outcome = stepd.finish();
    assert_eq!((outcome.victims().as_str(), outcome.told()), ("0/71/child 1/72/child", 2));
}

#[test]
fn a_syslog_that_is_full_and_then_restarted_gets_its_alert() {
    let node = Node::new();
    let _stuck = listen(&node);
    let fill = || {
        let filler = UnixDatagram::unbound().unwrap();
        filler.set_nonblocking(true).unwrap();
        filler.send_to(b"x", node.path("/dev/log")).ok().map(drop)
    };
    while fill().is_some() {}
    let stepd = Stepd::start(&node, "do_syslog");
    node.kill(0, 71);
    wait_until("the record", || !node.read("record").is_empty());
    let fresh = listen(&node);
    assert_eq!((stepd.finish().told(), received(&fresh).len()), (1, 2));
}

#[test]
fn a_refused_log_leaves_the_counters() {
    let node = Node::new();
    std::fs::remove_file(node.path("/dev/kmsg")).unwrap();
    let stepd = Stepd::start(&node, "");
    node.kill(1, 71);
    assert_eq!(stepd.finish().logs("not using /dev/kmsg").victims(), "1/?/?");
}

#[test]
fn a_kill_is_found_in_a_flood() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    (0..10_000).for_each(|_| node.log("eth0: link is not ready"));
    node.kill(1, 71);
    (0..1000).for_each(|_| node.log("eth0: link is not ready"));
    assert_eq!(stepd.finish().victims(), "1/71/child");
}

#[test]
fn cgroups_that_are_gone_leave_the_log() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    std::fs::remove_dir_all(node.path("/sys")).unwrap();
    node.log_report(71, &node.task_cgroup(1));
    assert_eq!(stepd.finish().victims(), "1/71/child");
}

#[test]
fn descriptors_run_out() {
    for is_before_init in [false, true] {
        let node = Node::new();
        let mut stepd = Stepd::new(&node);
        if is_before_init {
            stepd.order("no-descriptors");
        }
        stepd = stepd.launch("do_syslog devices", 2);
        stepd.order("no-descriptors");
        node.kill(1, 71);
        assert_eq!(stepd.finish().told(), usize::from(!is_before_init));
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build has no faults to ask for")]
fn a_panic_or_a_missing_thread_loses_as_little_as_it_can() {
    for contain in [0, 1] {
        for fault in ["init", "task_post_fork", "task_exit", "exit", "monitor", "no-thread"] {
            let node = Node::new();
            node.write("/run/oom-detect-fault", fault);
            let mut stepd = Stepd::new(&node);
            stepd.order(&format!("set CONTAIN {contain}"));
            let mut stepd = stepd.launch("", 2);
            node.kill(1, pid(1));
            stepd.reap(1, SIGKILLED);
            let outcome = stepd.finish();
            outcome.logs(if fault == "no-thread" {
                "cannot start a thread"
            } else {
                "internal error"
            });
            // Without init there is no session.
            let victims = if fault == "init" { "" } else { "1/1001/task" };
            assert_eq!(outcome.victims(), victims, "{fault}");
            assert_eq!(outcome.told(), outcome.records.len(), "{fault}");
            assert!(!outcome.stderr.contains("panicked"));
        }
    }
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build has no faults to ask for")]
fn the_hooks_write_what_a_late_writer_has_not_begun() {
    for (contain, is_killed) in [(0, false), (0, true), (1, false), (1, true)] {
        let node = Node::new();
        let mut stepd = Stepd::new(&node);
        stepd.order(&format!("set CONTAIN {contain}"));
        let stepd = stepd.launch("", 2);
        let has_writer = || {
            let names = crate::stepd::threads(stepd.await_monitor(), "comm");
            names.iter().any(|name| name.trim() == "oom-stderr")
        };
        node.kill(0, 71);
        stepd.hears("Ask for more");
        wait_until("the first writer to end", || !has_writer());
        node.write("/run/oom-detect-fault", "late-writer");
        node.kill(1, 72);
        wait_until("the second writer", has_writer);
        if is_killed {
            stepd.signal_monitor(nix::sys::signal::Signal::SIGKILL);
        }
        let outcome = stepd.finish();
        assert_eq!((outcome.victims().as_str(), outcome.told()), ("0/71/child 1/72/child", 2));
        assert_eq!(outcome.says("pid 72").stderr.matches("Ask for more").count(), 1);
        assert!(!node.read("slurmd.log").contains("were dropped"));
    }
}

#[test]
fn a_pipe_gets_no_line_while_the_job_is_full_but_the_record_does() {
    let (node, (mut reader, writer)) = (Node::new(), std::io::pipe().unwrap());
    node.fill_the_job();
    let _stepd = Stepd::spawn(&node, Stepd::command(), Some(writer.into())).launch("", 1);
    let before = std::time::Instant::now();
    node.kill(0, 71);
    std::io::Read::read_exact(&mut reader, &mut [0]).unwrap();
    assert!(before.elapsed().as_secs() >= 3, "it did not wait for headroom");
    assert!(node.read("record").contains("\"pid\":71"));
}

#[test]
fn the_monitor_never_keeps_the_users_pipe_open() {
    let (node, (mut reader, writer)) = (Node::new(), std::io::pipe().unwrap());
    let mut stepd = Stepd::spawn(&node, Stepd::command(), Some(writer.into())).launch("", 2);
    stepd.signal_monitor(nix::sys::signal::Signal::SIGSTOP);
    // As when a launch fails: Slurm closes its end, and waits for the pipe's, with no task's exit.
    stepd.order("close-stderr");
    assert_eq!(std::io::read_to_string(&mut reader).unwrap(), "");
    stepd.order("exit");
}

#[test]
fn a_contained_hook_that_is_killed_holds_up_no_later_one() {
    let node = Node::new();
    let mut stepd = Stepd::new(&node);
    stepd.order("set CONTAIN 1");
    let mut stepd = stepd.launch("", 1);
    node.kill(0, 71);
    stepd.hears("pid 71");
    // The hook passes the report on to slurmd's log, and dies there with the session locked.
    stepd.order("set LOGGER_DIES 1");
    assert!(stepd.ask(&format!("reap 0 {} 0", pid(0))).starts_with("9 "));
    stepd.order("unset LOGGER_DIES");
    assert_eq!(stepd.finish().told(), 1);
    wait_until("the monitor to end", || node.processes().is_empty());
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "a release build has no faults to ask for")]
fn with_no_monitor_and_no_thread_the_records_go_to_slurmds_log() {
    let node = Node::new();
    node.write("/run/oom-detect-fault", "no-thread");
    let stepd = Stepd::start(&node, "monitor=none");
    node.kill(0, 71);
    assert!(stepd.finish().logs("\"pid\":71,").records.is_empty());
}
