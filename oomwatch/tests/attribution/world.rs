//! A kernel that kills, counts and logs as Linux does: it counts first, and makes one kill at a time.

use oomwatch::attribution::*;
use oomwatch::cgroups::ReadError;
use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

pub const TASKS: u32 = 3;
pub const UID: u32 = 1000;

pub fn task_pid(task: u32) -> u32 {
    100 + task
}

pub fn cgroup(task: u32) -> CgroupId {
    CgroupId(task as usize + 1)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// Other jobs of the same user have bare lines too, also with the pid of a task that has ended.
    pub strangers: bool,
    pub lost_lines: bool,
    pub failed_reads: bool,
    pub groups: bool,
    pub handovers: bool,
}

/// A kill that is yet to be counted and printed. `task` is `None` for a stranger's.
struct Planned {
    pid: u32,
    task: Option<u32>,
    part: GroupRole,
}

pub struct World {
    random: u64,
    faults: Faults,
    is_v2: bool,
    pub now: Instant,
    /// Per task.
    rises: Vec<u64>,
    planned: VecDeque<Planned>,
    /// A kill that is counted, whose line is not printed yet.
    in_flight: Option<LoggedKill<()>>,
    log: Vec<LoggedKill<()>>,
    has_gap: bool,
    running: Vec<u32>,
    /// Killed, and not yet reaped.
    dying: Vec<u32>,
    ended_well: Vec<u32>,
    exits: Vec<(u32, bool)>,
    next_pid: u32,
    /// The task of each of our victims, by pid.
    pub victims: BTreeMap<u32, u32>,
    pub has_had_a_group: bool,
}

pub fn line(pid: u32, location: Location, part: GroupRole, now: Instant) -> LoggedKill<()> {
    let is_whole = matches!(location, Location::Logged(_));
    let (tgid, chosen_at) = (is_whole.then_some(pid), is_whole.then_some(now));
    LoggedKill { pid, tgid, uid: Some(UID), location, part, chosen_at, details: () }
}

pub fn nothing(now: Instant) -> Observations<()> {
    let scan = ScanFacts {
        began: now,
        ended: now,
        has_gap: false,
        is_caught_up: true,
        details_may_come: true,
        may_be_group: false,
        is_last: false,
    };
    Observations { logged: Vec::new(), listed: Vec::new(), counters: Default::default(), scan }
}

impl World {
    pub fn new(seed: u64, faults: Faults) -> Self {
        let mut world = Self {
            random: seed,
            faults,
            is_v2: false,
            now: Instant::now(),
            rises: vec![0; TASKS as usize],
            planned: VecDeque::new(),
            in_flight: None,
            log: Vec::new(),
            has_gap: false,
            running: (0..TASKS).collect(),
            dying: Vec::new(),
            ended_well: Vec::new(),
            exits: Vec::new(),
            next_pid: 5000,
            victims: BTreeMap::new(),
            has_had_a_group: false,
        };
        world.is_v2 = world.below(2) == 0 || faults.groups;
        world
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.random = (self.random.wrapping_mul(6_364_136_223_846_793_005))
            .wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) % limit
    }

    fn new_pid(&mut self) -> u32 {
        self.next_pid += 1;
        self.next_pid
    }

    fn take_a_running_task(&mut self) -> Option<u32> {
        let index = self.below(self.running.len().max(1) as u64) as usize;
        (index < self.running.len()).then(|| self.running.remove(index))
    }

    pub fn advance(&mut self) {
        if let Some(line) = self.in_flight.take() {
            return self.print(line);
        }
        if let Some(kill) = self.planned.pop_front() {
            return self.count(kill);
        }
        self.exits.extend(self.dying.drain(..).map(|task| (task, true)));
        match self.below(40) {
            0..10 => {
                let pause = Duration::from_millis(self.below(120));
                self.now += pause;
            }
            10 => {
                let task = self.take_a_running_task();
                self.exits.extend(task.map(|task| (task, false)));
            }
            11 if !self.has_had_a_group => {
                if let Some(task) = self.take_a_running_task() {
                    self.dying.push(task);
                    self.plan(task_pid(task), Some(task), GroupRole::First);
                }
            }
            12 if self.faults.groups && !self.has_had_a_group => self.plan_a_group(),
            13..22 if self.faults.strangers => {
                let reused = if self.below(4) == 0 { self.ended_well.pop() } else { None };
                let pid = reused.map_or_else(|| self.new_pid(), task_pid);
                self.plan(pid, None, GroupRole::First);
            }
            _ if !self.has_had_a_group => {
                let (pid, task) = (self.new_pid(), self.below(TASKS.into()) as u32);
                self.plan(pid, Some(task), GroupRole::First);
            }
            _ => {}
        }
    }

    fn plan(&mut self, pid: u32, task: Option<u32>, part: GroupRole) {
        self.planned.push_back(Planned { pid, task, part });
    }

    /// It ends the step.
    fn plan_a_group(&mut self) {
        self.has_had_a_group = true;
        let (first, owner) = (self.new_pid(), self.below(TASKS.into()) as u32);
        self.plan(first, Some(owner), GroupRole::First);
        for task in std::mem::take(&mut self.running) {
            self.dying.push(task);
            self.plan(task_pid(task), Some(task), GroupRole::Member);
        }
        let place = 1 + self.below(self.planned.len() as u64) as usize;
        if self.below(4) > 0 {
            self.planned
                .insert(place, Planned { pid: first, task: Some(owner), part: GroupRole::Repeat });
        }
    }

    fn count(&mut self, Planned { pid, task, part }: Planned) {
        let mut location = Location::Unknown;
        if let Some(task) = task {
            self.rises[task as usize] += 1;
            self.victims.insert(pid, task);
            location = match self.below(4) {
                0 if part == GroupRole::First => Location::Logged(cgroup(task)),
                1 => Location::Observed(cgroup(task)),
                _ => Location::Unknown,
            };
        }
        self.in_flight = Some(line(pid, location, part, self.now));
    }

    fn print(&mut self, line: LoggedKill<()>) {
        if self.faults.lost_lines && self.below(20) == 0 {
            self.has_gap = true;
        } else {
            self.log.push(line);
        }
    }

    /// Finishes the OOM event that is going on. From now on, every read works.
    pub fn come_to_rest(&mut self) {
        while self.in_flight.is_some() || !self.planned.is_empty() {
            self.advance();
        }
        self.faults.failed_reads = false;
    }

    pub fn take_exits(&mut self) -> Vec<(u32, bool)> {
        self.ended_well.extend(self.exits.iter().filter(|exit| !exit.1).map(|exit| exit.0));
        std::mem::take(&mut self.exits)
    }

    /// If it is busy, the kernel goes on between any two reads.
    pub fn observe(&mut self, is_busy: bool) -> Observations<()> {
        let mut observations = nothing(self.now);
        observations.logged = std::mem::take(&mut self.log);
        observations.scan.has_gap = std::mem::take(&mut self.has_gap);
        observations.counters.step_includes_tasks = self.is_v2;
        for id in 0..=TASKS as usize {
            if is_busy && self.below(2) == 0 {
                self.advance();
            }
            let rise = match id {
                0 if self.is_v2 => self.rises.iter().sum(),
                0 => 0,
                _ => self.rises[id - 1],
            };
            let fails = self.faults.failed_reads && self.below(30) == 0;
            observations.counters.rises.push(if fails {
                Err(ReadError::Unreadable)
            } else {
                Ok(rise)
            });
        }
        let total = self.rises.iter().sum();
        observations.counters.step_has_moved =
            self.is_v2 && observations.counters.rises[0] != Ok(total);
        observations.scan.may_be_group = self.has_had_a_group;
        observations.scan.ended = self.now;
        observations
    }
}
