//! The library as Slurm sees it.

use crate::build::{built, output_of};
use crate::node::{Node, pid};
use crate::stepd::{SIGKILLED, Stepd};
use std::process::Command;

#[test]
fn it_exports_only_the_spank_symbols() {
    let listing = output_of(Command::new("nm").args(["-D", "--defined-only"]).arg(&built().plugin));
    let mut names: Vec<_> = listing.lines().filter_map(|line| line.split(' ').nth(2)).collect();
    names.sort();
    let expected = "plugin_name plugin_type plugin_version slurm_spank_exit slurm_spank_init \
                    slurm_spank_task_exit slurm_spank_task_post_fork spank_plugin_version";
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
fn its_thread_blocks_every_signal_and_ends_with_the_step() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "");
    stepd.reap_all();
    let blocked = |status: &String| {
        let mask = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t")).unwrap();
        u64::from_str_radix(mask, 16).unwrap() & 0x7fff_ffff
    };
    let all_but_kill_and_stop = 0x7ffb_feff;
    assert_eq!(
        stepd.threads("status").iter().map(blocked).collect::<Vec<_>>(),
        [0, all_but_kill_and_stop]
    );
    stepd.order("exit");
    crate::stepd::wait_until("the thread to end", || stepd.threads("comm").len() == 1);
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
    valgrind
        .arg(&built().host)
        .arg(&built().plugin)
        .env("LD_LIBRARY_PATH", built().folder.join("good"));
    let mut stepd = Stepd::spawn(&node, valgrind, None);
    let _service = crate::devices::serve(&node, crate::devices::OURS);
    for round in 0..5 {
        node.write("list", "");
        stepd = stepd.launch("do_syslog devices oomkilled=$ROOT/list nonsense", 3);
        node.write("list", format!("77 {} 1 1 listed\n", pid(0)));
        node.kill(1, pid(1));
        node.kill_bare(2, 5000 + round);
        stepd.reap(1, SIGKILLED);
        // valgrind is slow, and a hook that gives up leaves its thread behind, on purpose.
        crate::stepd::wait_until("the records", || {
            node.read("record").lines().count() == 3 * (round as usize + 1)
        });
        stepd.reap_all();
        for command in ["exit", "unload", "load"] {
            stepd.order(command);
        }
    }
    stepd.finish();
    let report = node.read("stderr");
    assert!(report.contains("ERROR SUMMARY: 0 errors"), "{report}");
    let open = report.matches("== Open ").count();
    assert_eq!(open, report.matches("<inherited from parent>").count(), "{report}");
}
