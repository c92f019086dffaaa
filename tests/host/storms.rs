//! Kills whose report the kernel's rate limit dropped, or whose line is late, lost or repeated.

use crate::node::{JOB, Node, pid};
use crate::stepd::Stepd;

/// The victims of what happens while the plugin cannot look.
fn victims_of(happen: impl Fn(&Node)) -> String {
    let [v2, v1] = [Node::new(), Node::v1()].map(|node| {
        let stepd = Stepd::start(&node, "");
        stepd.meanwhile(|| happen(&node));
        stepd.finish().victims()
    });
    assert_eq!(v1, v2);
    v2
}

#[test]
fn bare_lines_that_equal_one_tasks_rise_are_its_own() {
    let victims = victims_of(|node| {
        node.kill_bare(1, 71);
        node.log_bare(99, 1001);
        node.kill_bare(1, 72);
    });
    assert_eq!(victims, "1/71/child 1/72/child");
}

#[test]
fn bare_lines_of_several_tasks_keep_their_pids_and_lose_their_tasks() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    stepd.meanwhile(|| {
        [(1, 71), (2, 72), (2, 73)].into_iter().for_each(|(task, pid)| node.kill_bare(task, pid))
    });
    assert_eq!(
        stepd.finish().says("task 1 lost 1, task 2 lost 2.").victims(),
        "?/71/? ?/72/? ?/73/?"
    );
}

#[test]
fn a_victim_that_proc_still_shows_keeps_both() {
    let victims = victims_of(|node| {
        node.place(71, &node.task_cgroup(1));
        node.place(99, &node.task_cgroup(1).replace("4711", "4712"));
        node.kill_bare(1, 71);
        node.log_bare(99, 1000);
        node.kill_bare(2, 72);
    });
    assert_eq!(victims, "1/71/child 2/72/child");
}

#[test]
fn a_reused_pid_in_proc_is_no_proof_without_a_count() {
    let victims = victims_of(|node| {
        node.place(71, &node.task_cgroup(1));
        node.log_bare(71, 1000);
    });
    assert_eq!(victims, "");
}

#[test]
fn mixed_with_another_job_of_the_user_the_counters_speak_alone() {
    let victims = victims_of(|node| {
        node.log_bare(99, 1000);
        node.kill_bare(3, 71);
    });
    assert_eq!(victims, "3/?/?");
}

#[test]
fn after_a_lost_record_equal_counts_prove_nothing() {
    let victims = victims_of(|node| {
        node.log("before");
        node.raise(&node.task_cgroup(3), 1);
        node.lose_records();
        node.log_bare(99, 1000);
    });
    assert_eq!(victims, "3/?/?");
}

#[test]
fn a_line_that_comes_after_its_kill_was_told_is_absorbed() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "");
    node.raise(&node.task_cgroup(1), 1);
    stepd.reap(1, 0);
    stepd.hears("task1: [?] terminated");
    node.log_report(71, &node.task_cgroup(1));
    node.kill(2, 72);
    assert_eq!(stepd.finish().victims(), "1/?/? 2/72/child");
}

#[test]
fn a_groups_first_victim_is_printed_and_counted_twice_but_told_once() {
    let victims = victims_of(|node| {
        node.kill(1, 71);
        node.log(&format!(
            "Tasks in {}/step_0 are going to be killed due to memory.oom.group set",
            node.job()
        ));
        node.kill_bare(0, pid(0));
        node.kill_bare(1, 71);
        node.kill_bare(1, pid(1));
    });
    assert_eq!(victims, "1/71/child 0/1000/task 1/1001/task");
}

#[test]
fn counters_alone_prove_only_at_least_one_of_a_group() {
    let node = Node::new();
    node.write(&format!("/sys/fs/cgroup{JOB}/step_0/user/memory.oom.group"), "1\n");
    let stepd = Stepd::start(&node, "sources=counters");
    node.raise(&node.task_cgroup(0), 2);
    node.raise(&node.task_cgroup(1), 1);
    assert_eq!(stepd.finish().says("At least one process").victims(), "0/?/? 1/?/?");
}

#[test]
fn a_group_above_the_cgroup_that_ran_out_takes_nobody_along() {
    let node = Node::new();
    node.set(JOB, "memory.oom.group", 1);
    node.set(&format!("{JOB}/step_0/user"), "memory.max", 50 << 20);
    node.set(&format!("{JOB}/step_0/user"), "memory.events.local", "oom 2");
    let stepd = Stepd::start(&node, "sources=counters");
    node.raise(&node.task_cgroup(0), 2);
    let outcome = stepd.finish();
    assert_eq!(outcome.victims(), "0/?/? 0/?/?");
    assert!(!outcome.stderr.contains("memory.oom.group"), "{}", outcome.stderr);
}

#[test]
fn a_bare_line_that_may_name_a_thread_of_the_task_is_not_called_its_child() {
    // A task whose main thread has ended has no `exe`, and the kernel names another of its threads.
    for (is_still_listed, victim) in [(true, "1/71/task"), (false, "1/71/?")] {
        let node = Node::new();
        let stepd = Stepd::start(&node, "");
        node.remove(&format!("/proc/{}/exe", pid(1)));
        node.place(71, &node.task_cgroup(1));
        if is_still_listed {
            node.write(&format!("/proc/{}/task/71/comm", pid(1)), "hog");
        }
        node.kill_bare(1, 71);
        stepd.hears("pid 71");
        assert_eq!(stepd.finish().victims(), victim);
    }
}

#[test]
fn a_record_has_the_time_of_the_kill_and_not_of_its_proof() {
    let (node, now) = (Node::new(), || jiff::Timestamp::now());
    let stepd = Stepd::start(&node, "");
    let (before, mut after) = (now(), now());
    // Another kill comes before each quiet is over, so all are held until the last.
    for kill in 0..100 {
        node.kill_bare(1, 5000 + kill);
        if kill == 50 {
            after = now();
        }
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let time: jiff::Timestamp =
        stepd.finish().records[0]["time"].as_str().unwrap().parse().unwrap();
    assert!(before <= time && time <= after, "{time} is not from {before} to {after}");
}

#[test]
fn a_bare_line_has_a_limit_only_if_just_one_can_have_been_met() {
    for (steps_ooms, steps_mb, cause) in
        [(0, 50, "job_limit"), (1, 50, "cgroup_limit"), (1, 100, "job_limit")]
    {
        let node = Node::new();
        for (cgroup, ooms, mb) in [("", 1, 100), ("/step_0/user", steps_ooms, steps_mb)] {
            node.write(
                &format!("/sys/fs/cgroup{JOB}{cgroup}/memory.max"),
                format!("{}\n", mb << 20),
            );
            node.write(
                &format!("/sys/fs/cgroup{JOB}{cgroup}/memory.events.local"),
                format!("oom {ooms}\n"),
            );
        }
        let stepd = Stepd::start(&node, "");
        node.kill_bare(0, pid(0));
        assert_eq!(stepd.finish().records[0]["cause"], cause);
    }
}

#[test]
fn ten_thousand_kills_in_512_tasks_are_all_recorded_and_summed_up() {
    let node = Node::new();
    let stepd = Stepd::new(&node).launch("", 512);
    (0..10_000).for_each(|kill| node.kill(kill % 512, 100_000 + kill));
    crate::stepd::wait_until("the last record", || node.read("record").contains("\"pid\":109999,"));
    let outcome = stepd.finish();
    let expected: Vec<_> =
        (0..10_000).map(|kill| format!("{}/{}/child", kill % 512, 100_000 + kill)).collect();
    assert!(outcome.victims() == expected.join(" "), "{} records", outcome.records.len());
    let summaries =
        outcome.stderr.lines().filter(|line| line.contains("killed for memory on node17, in task"));
    let counts: Vec<usize> =
        summaries.map(|line| line.split(' ').nth(1).unwrap().parse().unwrap()).collect();
    assert_eq!((outcome.told(), counts.iter().sum()), (8, 9992));
    assert!(counts.len() < 10, "{counts:?}");
}

#[test]
fn the_record_stops_at_its_cap() {
    let node = Node::new();
    let mut stepd = Stepd::start(&node, "sources=counters");
    node.raise(&node.task_cgroup(0), 20_005);
    stepd.reap(0, 0);
    crate::stepd::wait_until("the records", || node.read("record").lines().count() == 20_000);
    assert_eq!(
        stepd.finish().says("19997 more").logs("5 records were not written").records.len(),
        20_000
    );
}

#[test]
fn a_bare_line_is_told_at_once_also_before_another_jobs_storm() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    node.place(99, &node.task_cgroup(1).replace("4711", "4712"));
    stepd.meanwhile(|| {
        node.kill_bare(1, 71);
        (0..63).for_each(|_| node.log_bare(99, 1000));
    });
    stepd.hears("pid 71");
}

#[test]
fn a_slow_group_is_one_group() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    node.kill(1, 71);
    node.log(&format!(
        "Tasks in {JOB}/step_0/user are going to be killed due to memory.oom.group set"
    ));
    for (task, victim) in [(0, pid(0)), (1, pid(1)), (1, 71)] {
        node.pass_time(std::time::Duration::from_millis(110));
        node.kill_bare(task, victim);
    }
    let outcome = stepd.finish();
    assert_eq!(outcome.victims(), "1/71/child 0/1000/task 1/1001/task");
    assert_eq!(outcome.stderr.matches("It went with pid 71").count(), 2);
}

#[test]
fn another_jobs_storm_is_skipped_and_our_kill_in_it_is_not() {
    let node = Node::new();
    let stepd = Stepd::start(&node, "");
    let monitor = stepd.await_monitor();
    let other = node.task_cgroup(0).replace("4711", "4712");
    // To skip, the monitor keeps a second place in the log.
    crate::stepd::wait_until("the monitor to skip the log", || {
        node.log_report(99, &other);
        let descriptors = std::fs::read_dir(format!("/proc/{monitor}/fd")).unwrap().flatten();
        let files = descriptors.filter_map(|fd| std::fs::read_link(fd.path()).ok());
        files.filter(|file| file.ends_with("kmsg")).count() == 2
    });
    for _ in 0..25 {
        node.log_report(99, &other);
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    node.kill(2, 71);
    stepd.hears("limit of 100M");
    assert_eq!(stepd.finish().victims(), "2/71/child");
}

#[test]
fn stale_statistics_are_raised_from_the_cgroup_and_never_lowered() {
    for (now_mib, shown) in
        [(200, "/dev/shm 200M.\n"), (0, "/dev/shm 23M; unaccounted for 177M.\n")]
    {
        let node = Node::new();
        let stepd = Stepd::start(&node, "");
        node.set(JOB, "memory.stat", format!("anon 0\nshmem {}", now_mib << 20));
        node.raise(&node.task_cgroup(0), 1);
        node.log("memory: usage 303104kB, limit 303104kB, failcnt 9");
        node.log(&format!("Memory cgroup stats for {JOB}:"));
        ["anon 100663296", "file 24117248", "shmem 24117248"]
            .iter()
            .for_each(|line| node.log(line));
        node.log_verdict(71, &node.task_cgroup(0));
        stepd.finish().says("then held: hog 96M; shared memory").says(shown);
    }
}

#[test]
fn once_a_groups_repeat_is_seen_every_other_count_is_a_victim() {
    let node = Node::new();
    node.set(&format!("{JOB}/step_0/user"), "memory.oom.group", 1);
    let stepd = Stepd::start(&node, "");
    stepd.meanwhile(|| {
        node.kill(0, pid(0));
        node.log(&format!(
            "Tasks in {JOB}/step_0/user are going to be killed due to memory.oom.group set"
        ));
        node.kill_bare(0, pid(0));
        node.kill_bare(1, pid(1));
        node.raise(&node.task_cgroup(1), 1);
    });
    assert_eq!(stepd.finish().victims(), "0/1000/task 1/1001/task 1/?/?");
}
