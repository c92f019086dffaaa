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
    assert_eq!(stepd.finish().logs("5 lines were dropped").victims(), "0/71/child");
}

#[test]
fn a_full_stderr_gets_the_report_when_it_has_room() {
    let node = Node::new();
    let (reader, _stepd) = with_full_stderr(&node);
    node.kill(0, 71);
    wait_until("the record", || !node.read("record").is_empty());
    let first = BufReader::new(reader).lines().map(Result::unwrap).find(|line| !line.is_empty());
    assert_eq!(first.unwrap(), "error: task0: [hog] terminated by OOM killer.");
}

#[test]
fn a_stuck_thread_is_left_behind() {
    let node = Node::new();
    let mut command = Stepd::command();
    command.env("LOGGER_HANGS", "1");
    // Were each exit to wait its second, this would outlast the host's patience for the whole test.
    let mut stepd = Stepd::spawn(&node, command, None).launch("", 200);
    (0..200).for_each(|task| node.raise(&node.task_cgroup(task), 1));
    node.log_report(pid(0), &node.task_cgroup(0));
    assert!(stepd.reap_all() < crate::stepd::PATIENCE);
    stepd.order("exit");
    assert_eq!(stepd.threads("comm").len(), 2);
    stepd.finish();
}

#[test]
fn a_record_that_never_answers_holds_up_nothing_else() {
    let node = Node::new();
    node.write("record", "");
    let _lock =
        Flock::lock(std::fs::File::open(node.path("record")).unwrap(), FlockArg::LockExclusive)
            .unwrap();
    let stepd = Stepd::start(&node, "");
    node.kill(0, 71);
    stepd.hears("pid 71");
    node.kill(0, 72);
    assert_eq!(stepd.finish().told(), 2);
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
        for fault in ["init", "task_post_fork", "task_exit", "exit", "watcher", "no-thread"] {
            let node = Node::new();
            node.write("/run/oom-detect-fault", fault);
            let mut stepd = Stepd::new(&node);
            stepd.order(&format!("set CONTAIN {contain}"));
            let mut stepd = stepd.launch("", 2);
            // Without its hook, a task is first heard of at its exit, too late for a line read before.
            let is_told = !matches!(fault, "init" | "task_post_fork");
            if is_told {
                node.kill(1, pid(1));
            }
            if matches!(fault, "task_exit" | "exit") {
                stepd.hears("Ask for more");
                wait_until("the record", || !node.read("record").is_empty());
            }
            stepd.reap(1, SIGKILLED);
            let outcome = stepd.finish();
            outcome.logs(if fault == "no-thread" {
                "cannot start a thread"
            } else {
                "internal error"
            });
            assert_eq!(
                [outcome.told(), outcome.records.len()],
                [usize::from(is_told); 2],
                "{fault}"
            );
            assert!(!outcome.stderr.contains("panicked"));
        }
    }
}

#[test]
fn nothing_is_opened_while_the_job_is_full_but_not_for_ever() {
    let node = Node::new();
    let job = format!("/sys/fs/cgroup{}", node.job());
    node.write(&format!("{job}/memory.max"), "104857600\n");
    node.write(&format!("{job}/memory.current"), "104857600\n");
    let stepd = Stepd::start(&node, "");
    let descriptors =
        || std::fs::read_dir(format!("/proc/{}/fd", stepd.process.id())).unwrap().flatten();
    let is_gauge = |fd: std::fs::DirEntry| {
        std::fs::read_link(fd.path()).is_ok_and(|it| it.ends_with("memory.max"))
    };
    wait_until("the gauge to be open before any kill", || descriptors().any(is_gauge));
    let before = std::time::Instant::now();
    node.kill(0, 71);
    stepd.hears("pid 71");
    assert!(before.elapsed().as_millis() >= 200, "it did not wait for room");
}
