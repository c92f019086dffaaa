//! Syslog and the record.

use crate::node::{Node, pid};
use crate::stepd::{Stepd, wait_until};
use serde_json::{Value, json};
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;

pub fn listen(node: &Node) -> UnixDatagram {
    let _ = fs::remove_file(node.path("/dev/log"));
    let socket = UnixDatagram::bind(node.path("/dev/log")).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

/// Each message as `<priority>tag: text`.
pub fn received(socket: &UnixDatagram) -> Vec<String> {
    let mut buffer = [0; 2048];
    let next = || {
        let length = socket.recv(&mut buffer).ok()?;
        let (head, text) = str::from_utf8(&buffer[..length]).unwrap().split_once("]: ").unwrap();
        let tag = head.rsplit(' ').next().unwrap().split('[').next().unwrap();
        Some(format!("{}{tag}: {text}", &head[..4]))
    };
    std::iter::from_fn(next).collect()
}

#[test]
fn syslog_gets_one_alert_and_the_victims_told_in_full() {
    let node = Node::new();
    let syslog = listen(&node);
    let stepd = Stepd::start(&node, "max_reports=1 do_syslog");
    node.kill(2, 71);
    node.kill(3, 72);
    stepd.finish();
    let expected = [
        "<12>slurmd: OOM detected: jobid=4711.0 uid=1000",
        "<12>oom-detect: job=4711 step=0 node=node17 task=2 role=child uid=1000 pid=71 total_vm_kb=409600 \
         rss_kb=100352 limit_kb=102400 cause=job_limit source=kmsg comm=\"hog\"",
    ];
    assert_eq!(received(&syslog), expected);
}

#[test]
fn syslog_gets_nothing_unasked() {
    let node = Node::new();
    let (syslog, stepd) = (listen(&node), Stepd::start(&node, ""));
    node.kill(2, 71);
    assert_eq!((stepd.finish().told(), received(&syslog).len()), (1, 0));
}

#[test]
fn special_steps_have_names_and_the_extern_one_has_no_user() {
    for (id, name, told) in
        [("0xfffffffb", "batch", 1), ("0xfffffffa", "interactive", 1), ("0xfffffffc", "extern", 0)]
    {
        let node = Node::new();
        let (syslog, mut stepd) = (listen(&node), Stepd::new(&node));
        let cgroup = node.task_cgroup(0).replace("step_0", &format!("step_{name}"));
        ["self", "1000"].iter().for_each(|process| node.place(process, &cgroup));
        stepd.order(&format!("set STEP {id}"));
        stepd.init("do_syslog");
        stepd.fork(0);
        node.log_report(71, &cgroup);
        let outcome = stepd.finish();
        assert_eq!((outcome.told(), &outcome.records[0]["step"]), (told, &json!(name)));
        assert_eq!(
            received(&syslog)[0],
            format!("<12>slurmd: OOM detected: jobid=4711.{name} uid=1000")
        );
    }
}

#[test]
fn the_record_has_every_key_and_is_private() {
    let node = Node::new();
    node.write("record", "");
    fs::set_permissions(node.path("record"), fs::Permissions::from_mode(0o646)).unwrap();
    let stepd = Stepd::start(&node, "");
    node.kill(2, pid(2));
    let mut record = stepd.finish().records.remove(0);
    assert!(
        record["time"].take().as_str().is_some_and(|time| time.len() == 27 && time.ends_with('Z'))
    );
    assert_eq!(record["facts"].take()["allocated_kb"], 102_400);
    let expected = json!({
        "schema": 1, "time": null, "node": "node17", "job": 4711, "step": "0", "sluid": null, "task": 2,
        "role": "task", "uid": 1000, "pid": 1002, "comm": "hog", "cgroup": node.task_cgroup(2),
        "total_vm_kb": 409600, "rss_kb": 100352, "anon_rss_kb": 98304, "file_rss_kb": 1024,
        "shmem_rss_kb": 1024, "limit_kb": 102400,
        "cause": "job_limit", "source": "kmsg", "command": null, "rank": null, "run_time_ms": null,
        "array_job": null, "array_task": null, "suggested_mem_kb": 296960, "facts": null,
    });
    assert_eq!(record, expected);
    assert_eq!(fs::metadata(node.path("record")).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn many_steps_append_whole_lines_to_one_record() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("all");
    let (argument, all) =
        (format!("record={}", path.display()), || fs::read_to_string(&path).unwrap_or_default());
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                let node = Node::new();
                let stepd = Stepd::start(&node, &argument);
                (0..100).for_each(|kill| node.kill(0, 5000 + kill));
                wait_until("all records", || all().lines().count() == 800);
                stepd.finish();
            });
        }
    });
    assert_eq!(
        all().lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()).count(),
        800
    );
}

#[test]
fn the_record_is_never_a_link_or_a_pipe() {
    type Make = fn(&Node);
    let traps: [(Make, &str); 3] = [
        (
            |node| symlink(node.path("precious"), node.path("trap")).unwrap(),
            "it is a symbolic link",
        ),
        (|node| fs::hard_link(node.path("precious"), node.path("trap")).unwrap(), "with one name"),
        (
            |node| nix::unistd::mkfifo(&node.path("trap"), nix::sys::stat::Mode::S_IRWXU).unwrap(),
            "No such device",
        ),
    ];
    for (make, reason) in traps {
        let node = Node::new();
        node.write("precious", "intact");
        make(&node);
        let stepd = Stepd::start(&node, "record=$ROOT/trap");
        node.kill(0, 71);
        assert_eq!(stepd.finish().logs(reason).logs("\"pid\":71,").told(), 1);
        assert_eq!(node.read("precious"), "intact");
    }
}

#[test]
fn a_name_stays_text_in_every_output() {
    let node = Node::new();
    let (syslog, stepd) = (listen(&node), Stepd::start(&node, "do_syslog"));
    node.log(r#"Out of memory: Killed process 1000 (%n%s"\x0a\x1b[2J\xff\x5c) total-vm:1kB, anon-rss:1kB"#);
    let (outcome, shown) = (stepd.finish(), r#"%n%s"\x0a\x1b[2J\xff\"#);
    let line = format!("task0: [{shown}] terminated by OOM killer.\n");
    assert_eq!(outcome.says(&line).logs(&line).records[0]["comm"], shown);
    assert!(received(&syslog)[1].ends_with(r#" comm="%n%s\"\\x0a\\x1b[2J\\xff\\""#));
}
