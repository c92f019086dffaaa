//! A launch of many tasks is not slowed down, and loses nothing.

use crate::node::{Node, pid};
use crate::stepd::Stepd;

/// slurmstepd would take it for a task.
#[test]
fn init_leaves_no_child() {
    let node = Node::new();
    let mut stepd = Stepd::new(&node);
    stepd.init("");
    assert_eq!(stepd.children(), [0; 0]);
    stepd.await_monitor();
}

#[test]
fn a_kill_in_the_midst_of_a_launch_is_told_with_its_task() {
    let node = Node::new();
    let mut stepd = Stepd::new(&node);
    stepd.order("set TASKS 64");
    stepd.init("");
    stepd.await_monitor();
    for task in 0..8 {
        node.place(pid(task), &node.task_cgroup(task));
        stepd.fork(task);
    }
    node.kill_bare(7, pid(7));
    stepd.hears("task7: [hog]");
    assert_eq!(stepd.finish().victims(), "7/1007/task");
}

#[test]
fn more_tasks_than_the_socket_holds_keep_their_monitor() {
    const TASKS: u32 = 2000;
    let node = Node::new();
    (0..TASKS).for_each(|task| node.place(pid(task), &node.task_cgroup(task)));
    let mut stepd = Stepd::new(&node);
    stepd.order(&format!("set TASKS {TASKS}"));
    stepd.init("");
    let monitor = stepd.await_monitor();
    (0..TASKS).for_each(|task| _ = stepd.fork(task));
    node.kill(TASKS - 1, pid(TASKS - 1));
    stepd.hears("task1999: [hog]");
    stepd.reap_all();
    assert_eq!(stepd.monitor_pid(), Some(monitor));
    assert_eq!(stepd.finish().victims(), "1999/2999/task");
}
