//! Counters that cannot be read lose no proven kill, and invent none.

use crate::node::{JOB, Node};
use crate::stepd::Stepd;

#[test]
fn proven_kills_follow_a_nameless_one_whose_counter_is_gone() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "");
    node.raise(&node.task_cgroup(1), 1);
    stepd.reap(1, 0);
    stepd.hears("task1: [?] terminated");
    std::fs::remove_dir_all(node.path("/sys")).unwrap();
    node.log_report(72, &node.task_cgroup(1));
    node.log_report(73, &node.task_cgroup(1));
    assert_eq!(stepd.finish().victims(), "1/?/? 1/72/child 1/73/child");
}

#[test]
fn an_unreadable_task_counter_gives_no_second_victim() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    node.set(&node.task_cgroup(1), "memory.events", "damaged");
    node.raise(&format!("{JOB}/step_0/user"), 1);
    node.log_report(71, &node.task_cgroup(1));
    assert_eq!(stepd.finish().victims(), "1/71/child");
}

#[test]
fn an_unreadable_task_counter_hides_no_kill_that_the_step_counts() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "sources=counters");
    node.set(&node.task_cgroup(1), "memory.events", "damaged");
    node.raise(&format!("{JOB}/step_0/user"), 1);
    assert_eq!(stepd.finish().victims(), "?/?/?");
}
