//! Kills whose report is whole.

use crate::node::{JOB, Node, pid};
use crate::stepd::{SIGKILLED, Stepd};

#[test]
fn a_kill_is_told_while_the_task_runs_on() {
    for node in [Node::new(), Node::v1()] {
        let stepd = Stepd::start(&node, "");
        node.kill(2, 4242);
        stepd.hears("Ask for more");
        let expected = "slurmstepd: error: task2: [hog] terminated by OOM killer.
slurmstepd: error: task2: VmSize: 400M RSS: 98M
oom-detect: pid 4242 on node17 was a child of task 2.
oom-detect: Job 4711 reached its limit of 100M of host memory on node17, and needed more.
oom-detect: Ask for more, such as --mem=290M. That is an estimate: about three times as much, because the real need is not known.
oom-detect: Only that process was killed, so the job's results may be incomplete.
oom-detect: The job may hang now. If it does, run `scancel 4711`.
";
        assert_eq!(stepd.finish().stderr, expected);
    }
}

#[test]
fn the_task_is_slurms_id_and_not_the_cgroups_name() {
    let node = Node::new();
    let mut stepd = Stepd::new(&node).launch("", 0);
    node.place(pid(40), &node.task_cgroup(0));
    stepd.fork(40);
    node.raise(&format!("{}/container", node.task_cgroup(0)), 1);
    node.log_report(77, &format!("{}/container", node.task_cgroup(0)));
    assert_eq!(stepd.finish().victims(), "40/77/child");
}

#[test]
fn other_steps_kills_never_show() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "");
    for other in [
        format!("{JOB}1/step_0/user/task_0"),
        format!("{JOB}/step_01/user/task_0"),
        format!("{JOB}/step_batch/user/task_0"),
    ] {
        node.log_report(77, &other);
        node.log_report(pid(0), &other);
    }
    node.log_report(77, &node.task_cgroup(0).replace("slurmstepd", "node2_slurmstepd"));
    node.log_report(77, "/user.slice");
    node.log_bare(77, 1000);
    stepd.reap(0, SIGKILLED);
    assert_eq!(stepd.finish().stderr, "");
}

#[test]
fn user_space_cannot_write_a_kill() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    node.log_as(
        11,
        "Out of memory: Killed process 1000 (hog) total-vm:1kB, anon-rss:1kB, file-rss:0kB",
    );
    node.log("audit: comm=\"Out of memory: Killed process 1000 (hog) total-vm:1kB\"");
    assert_eq!(stepd.finish().stderr, "");
}

#[test]
fn a_tasks_pid_is_proof_only_until_its_exit_is_settled() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "sources=kmsg");
    node.log_bare(pid(0), 1000);
    stepd.reap(0, SIGKILLED);
    stepd.reap(1, 0);
    node.log_bare(pid(0), 1000);
    node.log_bare(pid(1), 1000);
    node.kill(2, pid(0));
    assert_eq!(stepd.finish().victims(), "0/1000/task 2/1000/child");
}

#[test]
fn an_orphans_kill_after_the_last_task_is_recorded_and_logged() {
    for arguments in ["", "monitor=none"] {
        let node = Node::new();
        let mut stepd = Stepd::start(&node, arguments);
        stepd.reap_all();
        node.kill(2, 4242);
        assert_eq!(stepd.finish().logs("pid 4242 on node17").victims(), "2/4242/child");
    }
}

#[test]
fn in_a_pid_namespace_pids_prove_nothing() {
    let node = Node::new();
    node.set_pid_namespace(4_026_532_999);
    let stepd = Stepd::start(&node, "");
    node.log_bare(pid(0), 1001);
    node.kill(2, pid(1));
    assert_eq!(stepd.finish().victims(), "2/1001/?");
}

#[test]
fn a_cgroup_that_is_not_the_steps_is_never_counted() {
    let node = Node::new();
    let mut stepd = Stepd::new(&node).launch("", 0);
    let shared = "/system.slice/slurmd.service";
    node.place(pid(0), shared);
    stepd.fork(0);
    node.raise(shared, 2);
    node.log_report(77, shared);
    node.log_report(pid(0), shared);
    assert_eq!(stepd.finish().victims(), "0/1000/task");
}

#[test]
fn kills_from_before_the_step_are_not_its_own() {
    for tasks in [4, 64] {
        for node in [Node::new(), Node::v1()] {
            node.raise(&node.task_cgroup(1), 3);
            assert_eq!(Stepd::new(&node).launch("", tasks).finish().stderr, "");
        }
    }
}

#[test]
fn nor_are_they_where_the_steps_counter_leaves_out_its_tasks() {
    let node = Node::new();
    node.place(pid(1), &node.task_cgroup(1));
    node.raise(&node.task_cgroup(1), 3);
    node.set(&format!("{JOB}/step_0"), "memory.events", "oom_kill 0");
    node.write(
        "/proc/self/mountinfo",
        "30 24 0:26 / /sys/fs/cgroup rw - cgroup2 none rw,memory_localevents\n",
    );
    let mut stepd = Stepd::new(&node);
    stepd.order("set TASKS 64");
    stepd.init("");
    stepd.fork(1);
    assert_eq!(stepd.finish().stderr, "");
}

#[test]
fn the_cgroups_are_found_where_they_are_mounted() {
    let node = Node::new();
    node.place(pid(0), &node.task_cgroup(0));
    std::fs::rename(node.path("/sys/fs/cgroup"), node.path("/sys/elsewhere")).unwrap();
    node.write(
        "/proc/self/mountinfo",
        "30 24 0:26 / /sys/elsewhere rw shared:9 - cgroup2 none rw\n",
    );
    let mut stepd = Stepd::new(&node);
    stepd.init("sources=counters");
    stepd.fork(0);
    node.write(&format!("/sys/elsewhere{}/memory.events", node.task_cgroup(0)), "oom_kill 1\n");
    assert_eq!(stepd.finish().victims(), "0/?/?");
}

#[test]
fn task_hooks_may_run_in_another_process() {
    let node = Node::new();
    let mut stepd = Stepd::new(&node);
    stepd.order("set CONTAIN 1");
    let mut stepd = stepd.launch("", 3);
    node.kill(1, pid(1));
    stepd.reap(1, SIGKILLED);
    node.raise(&node.task_cgroup(2), 1);
    let outcome = stepd.finish();
    assert_eq!((outcome.victims().as_str(), outcome.told()), ("1/1001/task 2/?/?", 2));
}

#[test]
fn the_pid_of_a_task_that_was_sigkilled_long_ago_proves_nothing() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "");
    stepd.reap(3, SIGKILLED);
    // Once this has been told, the log has been read since that exit.
    node.kill(0, 71);
    stepd.hears("pid 71");
    node.kill(0, 72);
    stepd.hears("pid 72");
    node.log_report(pid(3), "/user.slice");
    assert_eq!(stepd.finish().victims(), "0/71/child 0/72/child");
}

#[test]
fn in_a_cgroup_namespace_the_counters_prove_a_report() {
    let node = Node::new();
    node.link("/proc/self/ns/cgroup", "cgroup:[4026532999]");
    let stepd = Stepd::start(&node, "");
    let path = node.task_cgroup(1);
    node.raise(&path, 1);
    node.log_report(71, &format!("/container{path}"));
    stepd.hears("reached its limit of 100M");
    // A second container, or the host, can run the same step. Then nothing says whose line is whose.
    stepd.meanwhile(|| {
        node.log_report(72, &path);
        node.raise(&path, 1);
        node.log_report(73, &format!("/container{path}"));
    });
    stepd.hears("task1: [?]");
    assert_eq!(stepd.finish().says("task1: [hog]").victims(), "1/71/child 1/?/?");
}

#[test]
fn outside_a_cgroup_namespace_a_containers_kill_is_foreign() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    node.raise(&node.task_cgroup(1), 1);
    node.log_report(71, &format!("/container{}", node.task_cgroup(1)));
    stepd.hears("task1: [?]");
}
