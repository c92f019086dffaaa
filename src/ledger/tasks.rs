//! The step's tasks on this node, and what their pids prove.

use oomreport::{Record, Role};
use std::collections::BTreeMap;
use std::time::Instant;

#[derive(Clone, Copy, Debug, Default)]
pub struct Task {
    id: u32,
    pub unit: Option<usize>,
    /// Its pid can no longer be in the log as its own.
    settled: bool,
    sigkilled: bool,
    /// It ended, and `/proc/oomkilled` had no new line then.
    unlisted: bool,
    told: bool,
}

#[derive(Debug)]
pub struct Tasks {
    pids_match: bool,
    by_pid: BTreeMap<u32, Task>,
    /// The pid of the task that has a unit to itself.
    owners: BTreeMap<usize, Option<u32>>,
    /// Tasks that died of SIGKILL, whose line may not have been read yet.
    unsettled: Vec<(u32, Instant)>,
}

impl Tasks {
    pub fn new(pids_match: bool) -> Self {
        Self { pids_match, by_pid: BTreeMap::new(), owners: BTreeMap::new(), unsettled: Vec::new() }
    }

    pub fn start(&mut self, id: u32, pid: u32, unit: Option<usize>, owns_unit: bool) {
        self.by_pid.insert(pid, Task { id, unit, ..Task::default() });
        if let Some(unit) = unit {
            self.owners
                .entry(unit)
                .and_modify(|owner| *owner = None)
                .or_insert(owns_unit.then_some(pid));
        }
    }

    pub fn end(&mut self, id: u32, pid: u32, sigkilled_at: Option<Instant>, is_listed: bool) {
        let task = self.by_pid.entry(pid).or_insert(Task { id, ..Task::default() });
        (task.sigkilled, task.settled) = (sigkilled_at.is_some(), sigkilled_at.is_none());
        task.unlisted = !is_listed && !task.sigkilled;
        self.unsettled.extend(sigkilled_at.map(|at| (pid, at)));
    }

    /// The kernel logs a kill before its victim can be reaped, so a later look has seen the line.
    pub fn settle_exits_before(&mut self, look: Instant) {
        for (pid, _) in self.unsettled.extract_if(.., |(_, at)| *at <= look) {
            self.by_pid.entry(pid).and_modify(|task| task.settled = true);
        }
    }

    /// A task dies once, so after it has been told its pid is someone else's.
    fn untold_with_pid(&self, pid: u32) -> Option<Task> {
        self.by_pid.get(&pid).copied().filter(|task| self.pids_match && !task.told)
    }

    pub fn listed_with_pid(&self, pid: u32) -> Option<Task> {
        self.untold_with_pid(pid).filter(|task| !task.unlisted)
    }

    pub fn with_pid(&self, pid: u32) -> Option<Task> {
        self.untold_with_pid(pid).filter(|task| !task.settled)
    }

    fn owner(&self, unit: usize) -> Option<&Task> {
        self.by_pid.get(&(*self.owners.get(&unit)?)?)
    }

    pub fn id_of_unit(&self, unit: usize) -> Option<u32> {
        self.owner(unit).map(|task| task.id)
    }

    /// Fills in the task and the role of a victim that is `own` itself, or else lived in `unit`.
    pub fn attribute(&self, record: &mut Record, own: Option<Task>, unit: Option<usize>) {
        (record.task, record.role) = match (own, unit.and_then(|unit| self.owner(unit))) {
            (Some(task), _) => (Some(task.id), Some(Role::Task)),
            (None, Some(task)) => {
                // A line without its report can name a thread of the task, by a pid of its own.
                let may_be_thread = record.cgroup.is_none() && task.sigkilled && !task.told;
                let is_child = self.pids_match && record.pid.is_some() && !may_be_thread;
                (Some(task.id), is_child.then_some(Role::Child))
            }
            (None, None) => (None, None),
        };
    }

    /// Remembers that a task's own death has been told.
    pub fn note(&mut self, record: &Record) {
        if record.role == Some(Role::Task) {
            let is_it = |task: &&mut Task| Some(task.id) == record.task;
            self.by_pid.values_mut().filter(is_it).for_each(|task| task.told = true);
        }
    }
}
