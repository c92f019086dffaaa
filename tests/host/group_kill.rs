//! A stop's group kill: only each task's first victim is reported, and its second line is the proof for a retry.

use crate::node::{JOB, Node, pid};
use crate::stepd::Stepd;

const STRANGER: &str = "/system.slice/slurmstepd.scope/job_9/step_batch/user/task_0";

/// The pids of this node are made up, so it lists none that a stop could signal.
fn stopped_step<'a>(node: &'a Node, arguments: &str, tasks: u32) -> Stepd<'a> {
    let mut stepd = Stepd::new(node);
    (0..tasks).for_each(|task| node.set(&node.task_cgroup(task), "memory.oom.group", 0));
    stepd.order(&format!("set TASKS {tasks}"));
    stepd.init(&format!("action=stop {arguments}"));
    for task in 0..tasks {
        node.place(pid(task), &node.task_cgroup(task));
        stepd.fork(task);
        node.remove(&format!("/proc/{}/cgroup", pid(task)));
    }
    stepd
}

fn empty(node: &Node, cgroup: &str) {
    node.log(&format!("Tasks in {cgroup} are going to be killed due to memory.oom.group set"));
}

#[test]
fn only_the_first_victim_is_reported_also_in_a_storm_of_the_same_user() {
    for arguments in ["", "monitor=none"] {
        for has_report in [true, false] {
            let node = Node::new();
            let stepd = stopped_step(&node, arguments, 2);
            let group =
                node.read(&format!("/sys/fs/cgroup{}/memory.oom.group", node.task_cgroup(1)));
            assert_eq!(group, "1\n");
            let stranger = |first| {
                node.log_bare(first, 1000);
                empty(&node, STRANGER);
                node.log_bare(first - 1, 1000);
            };
            stranger(51);
            if has_report {
                node.kill(1, 71)
            } else {
                node.kill_bare(1, 71)
            }
            empty(&node, &node.task_cgroup(1));
            [pid(1), 71, 72].into_iter().for_each(|pid| node.kill_bare(1, pid));
            stranger(61);
            let outcome = stepd.finish();
            assert_eq!((outcome.victims().as_str(), outcome.told()), ("1/71/child", 1));
        }
    }
}

#[test]
fn counters_alone_show_one_victim_for_each_task() {
    let node = Node::new();
    let stepd = stopped_step(&node, "sources=counters", 2);
    node.raise(&node.task_cgroup(1), 5);
    assert_eq!(stepd.finish().victims(), "1/?/?");
}

#[test]
fn the_users_own_group_kill_is_left_alone() {
    let node = Node::new();
    node.set(&format!("{JOB}/step_0/user"), "memory.oom.group", 1);
    let stepd = stopped_step(&node, "", 1);
    assert_eq!(
        node.read(&format!("/sys/fs/cgroup{}/memory.oom.group", node.task_cgroup(0))),
        "0\n"
    );
    node.kill(0, 71);
    empty(&node, &format!("{JOB}/step_0/user"));
    [pid(0), 71].into_iter().for_each(|pid| node.kill_bare(0, pid));
    assert_eq!(stepd.finish().victims(), "0/71/child 0/1000/task");
}
