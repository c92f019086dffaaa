//! Holds what the plugin said against the kernel's own log, which it reads without `oomparse`.

use serde_json::Value;
use std::collections::HashMap;

const KILLED: &str = " terminated by OOM killer.";

/// What a scene left behind.
pub struct Run {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub slurmd: String,
    pub records: Vec<Value>,
    pub victims: Vec<Victim>,
    /// The thread that wanted memory, for each kill since the helper `measure_harm`.
    pub invokers: Vec<String>,
    /// Each hog's own word on its job, step and task, by pid.
    roll: HashMap<u64, Vec<String>>,
    /// The uptime at which each step's last `task_exit` began, by `JOB.STEP`.
    task_exits: HashMap<String, i64>,
}

/// A `Killed process` line, with the cgroup from the line before it.
#[derive(Debug)]
pub struct Victim {
    pub pid: u64,
    pub cgroup: Option<String>,
    pub uptime_us: i64,
    pub line: String,
}

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    Some(text.split_once(before)?.1.split_once(after)?.0)
}

fn kernels_victims(kmsg: &str) -> Vec<Victim> {
    let (mut victims, mut cgroup, mut group_of) = (Vec::<Victim>::new(), None, None);
    // The latest line that was left out, since a stop's group kill seemed to have taken it along.
    let (mut is_in_a_stop, mut taken_along) = (false, None);
    for (prefix, text) in kmsg.lines().filter_map(|line| line.split_once(';')) {
        if !prefix.split(',').next().unwrap().parse().is_ok_and(|priority: u32| priority < 8) {
            continue;
        }
        if text.starts_with("oom-kill:") {
            cgroup = between(text, "task_memcg=", ",task=").map(String::from);
            is_in_a_stop = false;
        } else if text.contains("due to memory.oom.group") {
            victims.extend(taken_along.take());
            is_in_a_stop = text.contains("/user/task_");
            group_of = victims.last().map(|first| first.pid);
        } else if text.contains("is already exiting") {
            (cgroup, taken_along) = (None, None);
        } else if let Some(pid) = between(text, ": Killed process ", " ") {
            let pid = pid.parse().unwrap();
            let uptime_us = prefix.split(',').nth(2).unwrap().parse().unwrap();
            let victim = Victim { pid, cgroup: cgroup.take(), uptime_us, line: text.into() };
            taken_along = None;
            if is_in_a_stop && !text.contains("UID:0 ") {
                taken_along = Some(victim);
            } else if group_of.take_if(|first| *first == pid).is_none() {
                victims.push(victim);
            }
        }
    }
    victims
}

impl Run {
    pub fn new(files: HashMap<String, String>) -> Self {
        assert_eq!(files["trouble"], "", "a node is drained, or a step or a monitor lingers");
        let status = files["status"].trim().parse().unwrap();
        assert_ne!(status, 124, "the scene ran out of time");
        let signature = |line: &str| {
            let (pid, rest) = line.split_once(' ').unwrap();
            (pid.parse().unwrap(), rest.split(' ').map(String::from).collect())
        };
        Self {
            status,
            stdout: files["stdout"].clone(),
            stderr: files["stderr"].clone(),
            slurmd: files["slurmd"].clone(),
            records: files["record"]
                .lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
            victims: kernels_victims(&files["kmsg"]),
            invokers: (files["trace"].lines())
                .filter(|line| line.contains("mark_victim:"))
                .map(|line| line.trim_start().into())
                .collect(),
            roll: files["roll"].lines().map(signature).collect(),
            task_exits: (files["kmsg"].lines())
                .filter_map(|line| line.split_once(";task-exit "))
                .map(|(prefix, step)| {
                    (step.into(), prefix.split(',').nth(2).unwrap().parse().unwrap())
                })
                .collect(),
        }
    }

    /// The job, step and task of a victim, by its own word.
    pub fn truth(&self, pid: u64) -> Option<&[String]> {
        self.roll.get(&pid).map(|truth| &truth[..])
    }

    /// The records are the kernel's victims: none missed, invented or twice, and none misplaced.
    pub fn records_are_right(&self) -> &Self {
        assert_eq!(self.records.len(), self.victims.len(), "records against the kernel's kills");
        let mut left: Vec<_> = self.victims.iter().collect();
        for record in self.records.iter().filter(|record| !record["pid"].is_null()) {
            let found = left.iter().position(|victim| record["pid"] == victim.pid);
            self.compare(
                record,
                left.remove(found.unwrap_or_else(|| panic!("invented: {record}"))),
            );
        }
        for record in self.records.iter().filter(|record| record["pid"].is_null()) {
            let fits = |victim: &&Victim| {
                self.truth(victim.pid).is_some_and(|truth| agrees(record, truth))
            };
            let found = left.iter().position(fits);
            let found =
                found.or_else(|| left.iter().position(|victim| self.truth(victim.pid).is_none()));
            left.remove(found.unwrap_or_else(|| panic!("no such victim: {record}")));
        }
        self
    }

    fn compare(&self, record: &Value, victim: &Victim) {
        let sizes = format!(
            ") total-vm:{}kB, anon-rss:{}kB,",
            record["total_vm_kb"], record["anon_rss_kb"]
        );
        assert!(victim.line.contains(&sizes), "{record} against {victim:?}");
        let name = format!(" ({}) ", record["comm"].as_str().unwrap());
        assert!(victim.line.contains(&name), "{record} against {victim:?}");
        if let Some(cgroup) = &victim.cgroup {
            assert_eq!(record["cgroup"], **cgroup);
        }
        if let Some(truth) = self.truth(victim.pid) {
            assert!(agrees(record, truth), "{record} against {truth:?}");
        }
    }

    /// The tasks in the user's fixed lines, in order.
    pub fn told(&self) -> Vec<Option<u64>> {
        let lines = self.stderr.lines().filter(|line| line.ends_with(KILLED));
        lines
            .map(|line| between(line, "error: task", ":").map(|task| task.parse().unwrap()))
            .collect()
    }

    /// The user was told of just these records, each with its name and its pid.
    pub fn told_just(&self, is_theirs: impl Fn(&Value) -> bool) -> &Self {
        let theirs: Vec<_> = self.records.iter().filter(|record| is_theirs(record)).collect();
        let (mut told, mut tasks) =
            (self.told(), Vec::from_iter(theirs.iter().map(|it| it["task"].as_u64())));
        told.sort();
        tasks.sort();
        assert_eq!(told, tasks, "tasks on stderr against the records");
        for record in theirs.iter().filter(|record| !record["pid"].is_null()) {
            self.says(&format!(": [{}] ", record["comm"].as_str().unwrap()));
            self.says(&format!(
                "oom-detect: pid {} on {} ",
                record["pid"],
                record["node"].as_str().unwrap()
            ));
        }
        self
    }

    /// There was a kill, and the records and alice's stderr have each one, with its pid.
    pub fn is_exact(&self) -> &Self {
        self.is_exact_for(|record| record["uid"] == 1000)
    }

    /// The same, but stderr has just these records.
    pub fn is_exact_for(&self, is_theirs: impl Fn(&Value) -> bool) -> &Self {
        assert!(!self.victims.is_empty(), "the kernel killed nothing");
        assert!(self.records.iter().all(|record| record["pid"].is_u64()), "a victim has no pid");
        self.records_are_right().told_just(is_theirs)
    }

    /// Slurm closes the user's stderr after a step's last task, and an orphan can die later than that.
    /// It needs the helper `log_task_exits`.
    pub fn was_too_late_to_tell(&self, record: &Value) -> bool {
        let step = format!("{}.{}", record["job"], record["step"].as_str().unwrap());
        let last_exit = self.task_exits.get(&step).expect("no task's exit was logged");
        let is_late = self
            .victims
            .iter()
            .any(|victim| record["pid"] == victim.pid && victim.uptime_us > *last_exit);
        is_late && !self.stderr.contains(&format!("pid {} on ", record["pid"]))
    }

    /// The same, and each victim has its task. These tasks are among them.
    pub fn names_tasks(&self, tasks: &[u64]) -> &Self {
        let told = self.is_exact().told();
        assert!(told.iter().all(Option::is_some), "a victim has no task");
        assert!(
            tasks.iter().all(|&task| told.contains(&Some(task))),
            "{told:?} lacks one of {tasks:?}"
        );
        self
    }

    /// The job of the helper `survivor` kept its output and its status, and was told of its kill.
    pub fn survived(&self) -> &Self {
        self.prints("before\nafter\nexit code 7\n").says("task0: [hog] terminated by OOM killer.")
    }

    /// Each of so many jobs of the helper `endure` ended within 2 s of one without the plugin.
    pub fn ends_in_time(&self, jobs: usize) -> &Self {
        let delay = |line: &str| line.strip_prefix("ms later than usual: ")?.parse().ok();
        let delays: Vec<i64> = self.stdout.lines().filter_map(delay).collect();
        assert!(delays.len() == jobs && delays.iter().all(|&ms| ms < 2000), "{delays:?}");
        self
    }

    /// The records' times lie as far apart as the kernel's.
    pub fn has_the_kernels_times(&self) -> &Self {
        let mut uptimes: HashMap<_, _> = HashMap::new();
        for victim in self.victims.iter().rev() {
            uptimes.entry(victim.pid).or_insert_with(Vec::new).push(victim.uptime_us);
        }
        let boot_time = |record: &Value| {
            let time: jiff::Timestamp = record["time"].as_str().unwrap().parse().unwrap();
            Some(time.as_microsecond() - uptimes.get_mut(&record["pid"].as_u64()?)?.pop()?)
        };
        let boot_times: Vec<_> = self.records.iter().filter_map(boot_time).collect();
        let spread_us = boot_times.iter().max().unwrap() - boot_times.iter().min().unwrap();
        assert!(spread_us < 1_000_000, "a record's time is {spread_us} µs off");
        self
    }

    /// The first memory option on stderr is this one, with so many MiB.
    pub fn suggests(&self, option: &str, range: std::ops::RangeInclusive<u64>) -> &Self {
        let found =
            self.stderr.split(' ').find_map(|word| word.strip_prefix("--mem")?.split_once('='));
        let (kind, size) = found.expect("stderr suggests no size");
        let (number, unit) = size.split_at(size.find(['M', 'G']).unwrap());
        let mib = number.parse::<u64>().unwrap() * if unit.starts_with('G') { 1024 } else { 1 };
        assert!(format!("--mem{kind}") == option && range.contains(&mib), "--mem{kind}={size}");
        self
    }

    /// Each record's size to try, in MiB.
    pub fn suggested_mib(&self, ranges: &[std::ops::RangeInclusive<u64>]) -> &Self {
        let sizes = Vec::from_iter(
            self.records.iter().map(|it| it["suggested_mem_kb"].as_u64().unwrap_or(0) >> 10),
        );
        assert!(
            sizes.len() == ranges.len()
                && sizes.iter().zip(ranges).all(|(size, range)| range.contains(size)),
            "{sizes:?}"
        );
        self
    }

    pub fn is_silent(&self) -> &Self {
        self.lacks("oom-detect").lacks(KILLED).lacks("VmSize")
    }

    /// The first record has this value.
    pub fn first(&self, key: &str, value: impl Into<Value>) -> &Self {
        assert_eq!(self.records[0][key], value.into(), "{key}");
        self
    }

    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "stderr lacks {text:?}");
        self
    }

    pub fn lacks(&self, text: &str) -> &Self {
        assert!(!self.stderr.contains(text), "stderr has {text:?}");
        self
    }

    pub fn prints(&self, text: &str) -> &Self {
        assert!(self.stdout.contains(text), "stdout lacks {text:?}");
        self
    }

    pub fn logs(&self, text: &str) -> &Self {
        assert!(self.slurmd.contains(text), "slurmd's log lacks {text:?}");
        self
    }

    pub fn succeeds(&self) -> &Self {
        assert_eq!(self.status, 0);
        self
    }
}

fn agrees(record: &Value, truth: &[String]) -> bool {
    let is = |key: &str, truth: &String| {
        truth == "-" || record[key].to_string().trim_matches('"') == truth
    };
    is("job", &truth[0])
        && is("step", &truth[1])
        && (record["task"].is_null() || is("task", &truth[2]))
}
