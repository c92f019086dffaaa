//! The library as Slurm sees it.

use crate::build::{built, output_of};
use crate::node::{Node, pid};
use crate::stepd::{SIGKILLED, Stepd, threads, wait_until};
use std::process::Command;

#[test]
fn it_exports_only_the_spank_symbols() {
    let listing = output_of(Command::new("nm").args(["-D", "--defined-only"]).arg(&built().plugin));
    let mut names: Vec<_> = listing.lines().filter_map(|line| line.split(' ').nth(2)).collect();
    names.sort();
    let expected = "plugin_name plugin_type plugin_version slurm_spank_exit slurm_spank_init \
                    slurm_spank_init_post_opt slurm_spank_task_exit slurm_spank_task_init slurm_spank_task_post_fork spank_plugin_version";
    assert_eq!(names.join(" "), expected);
}

#[test]
fn it_is_never_unmapped() {
    assert!(output_of(Command::new("readelf").arg("-d").arg(&built().plugin)).contains("NODELETE"));
}

#[test]
fn it_does_nothing_outside_slurmstepd() {
    let node = Node::new();
    let mut stepd = Stepd::new(&node);
    stepd.order("set REMOTE 0");
    let stepd = stepd.launch("nonsense", 1);
    assert_eq!(stepd.threads("comm").len(), 1);
    node.kill(0, pid(0));
    assert_eq!(stepd.finish().slurmd, "");
}

#[test]
fn it_starts_no_thread_and_its_monitor_is_no_child_and_ends_with_the_step() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "");
    node.kill(0, 71);
    stepd.hears("pid 71");
    assert_eq!(stepd.threads("comm").len(), 1);
    let monitor = stepd.await_monitor();
    assert!(!threads(monitor, "status")[0].contains(&format!("PPid:\t{}\n", stepd.process.id())));
    // The host has this open without close-on-exec.
    let descriptors = std::fs::read_dir(format!("/proc/{monitor}/fd")).unwrap().flatten();
    let mut files = descriptors.filter_map(|fd| std::fs::read_link(fd.path()).ok());
    assert!(files.all(|file| !file.ends_with("slurmd.log")));
    stepd.reap_all();
    stepd.order("exit");
    wait_until("the monitor to end", || node.processes() == [stepd.process.id()]);
}

#[test]
fn the_fixed_lines_reach_slurmds_log_once() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    node.kill(0, 71);
    let line = "error: task0: [hog] terminated by OOM killer.\n";
    assert_eq!(stepd.finish().slurmd.matches(line).count(), 1);
}

#[test]
fn it_is_listed_twice_and_tells_once() {
    let node = Node::new();
    let mut stepd = Stepd::new(&node);
    stepd.init("");
    let stepd = stepd.launch("", 2);
    node.kill(1, 77);
    assert_eq!(stepd.finish().logs("listed twice").told(), 1);
}

#[test]
#[ignore = "needs valgrind: run `make test`"]
fn valgrind_finds_nothing_in_repeated_loads() {
    let node = Node::new();
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["--error-exitcode=1", "--leak-check=full", "--track-fds=yes", "--log-fd=2"]);
    valgrind.args(["--errors-for-leak-kinds=definite,indirect,possible", "--fair-sched=yes"]);
    // The process that starts the monitor ends with a copy of the host's descriptors.
    valgrind.arg("--child-silent-after-fork=yes");
    valgrind
        .arg(&built().host)
        .arg(&built().plugin)
        .env("LD_LIBRARY_PATH", built().folder.join("good"));
    let mut stepd = Stepd::spawn(&node, valgrind, None);
    let _service = crate::devices::serve(&node, crate::devices::OURS);
    for round in 0..6 {
        let monitor = if round % 2 == 0 { "" } else { "monitor=none" };
        node.write("list", "");
        stepd =
            stepd.launch(&format!("do_syslog devices oomkilled=$ROOT/list nonsense {monitor}"), 3);
        node.write("list", format!("77 {} 1 1 listed\n", pid(0)));
        node.kill(1, pid(1));
        node.kill_bare(2, 5000 + round);
        stepd.reap(1, SIGKILLED);
        stepd.reap_all();
        for command in ["exit", "unload", "load"] {
            stepd.order(command);
        }
    }
    assert_eq!(stepd.finish().records.len(), 6 * 3);
    let report = node.read("stderr");
    assert!(report.contains("ERROR SUMMARY: 0 errors"), "{report}");
    let open = report.matches("== Open ").count();
    assert_eq!(open, report.matches("<inherited from parent>").count(), "{report}");
}
