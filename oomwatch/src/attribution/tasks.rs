//! The step's tasks on this node, and what their pids prove.

use super::types::{CgroupId, Relation};
use std::collections::BTreeMap;
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Running,
    /// It has ended, and the sources have not been read since.
    Ended {
        by_sigkill: bool,
    },
    /// Its kill, if it had one, has been read.
    Settled {
        by_sigkill: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub id: u32,
    pub cgroup: Option<CgroupId>,
    state: State,
    /// A task dies once, so after its death has been reported its pid is someone else's.
    is_reported: bool,
}

#[derive(Debug)]
pub struct Tasks {
    pids_match: bool,
    by_pid: BTreeMap<u32, Task>,
    /// The pid of the task that has a cgroup to itself.
    owners: BTreeMap<CgroupId, Option<u32>>,
    unsettled: Vec<(u32, Instant)>,
}

impl Tasks {
    pub fn new(pids_match: bool) -> Self {
        Self { pids_match, by_pid: BTreeMap::new(), owners: BTreeMap::new(), unsettled: Vec::new() }
    }

    pub fn start(&mut self, id: u32, pid: u32, cgroup: Option<CgroupId>, owns_cgroup: bool) {
        self.by_pid.insert(pid, Task { id, cgroup, state: State::Running, is_reported: false });
        if let Some(cgroup) = cgroup {
            let is_alone = owns_cgroup && !self.owners.contains_key(&cgroup);
            self.owners.insert(cgroup, is_alone.then_some(pid));
        }
    }

    pub fn end(&mut self, id: u32, pid: u32, by_sigkill: bool, at: Instant) {
        let state = State::Ended { by_sigkill };
        let unheard_of = Task { id, cgroup: None, state, is_reported: false };
        self.by_pid.entry(pid).or_insert(unheard_of).state = state;
        self.unsettled.push((pid, at));
    }

    /// The kernel logs a kill before its victim can be reaped, so a later scan has seen the line.
    pub fn settle_exits_before(&mut self, scan_began: Instant) {
        for (pid, _) in self.unsettled.extract_if(.., |(_, at)| *at <= scan_began) {
            if let Some(task) = self.by_pid.get_mut(&pid)
                && let State::Ended { by_sigkill } = task.state
            {
                task.state = State::Settled { by_sigkill };
            }
        }
    }

    pub fn cgroup_of(&self, pid: u32) -> Option<CgroupId> {
        self.by_pid.get(&pid)?.cgroup
    }

    pub fn all_have_cgroups(&self) -> bool {
        self.by_pid.values().all(|task| task.cgroup.is_some())
    }

    fn unreported(&self, pid: u32) -> Option<Task> {
        self.by_pid.get(&pid).copied().filter(|task| self.pids_match && !task.is_reported)
    }

    /// The task that a line of the log with this pid is about.
    pub fn logged_as(&self, pid: u32) -> Option<Task> {
        self.unreported(pid)
            .filter(|task| matches!(task.state, State::Running | State::Ended { by_sigkill: true }))
    }

    /// The same for `/proc/oomkilled`, whose lines are the step's anyway.
    pub fn listed_as(&self, pid: u32) -> Option<Task> {
        self.unreported(pid).filter(|task| task.state != State::Settled { by_sigkill: false })
    }

    pub fn mark_reported(&mut self, pid: u32) {
        if let Some(task) = self.by_pid.get_mut(&pid) {
            task.is_reported = true;
        }
    }

    pub fn reported_pids(&self) -> Vec<u32> {
        self.by_pid.iter().filter(|(_, task)| task.is_reported).map(|(&pid, _)| pid).collect()
    }

    fn owner(&self, cgroup: CgroupId) -> Option<(u32, &Task)> {
        let pid = (*self.owners.get(&cgroup)?)?;
        Some((pid, self.by_pid.get(&pid)?))
    }

    pub fn id_of_owner(&self, cgroup: CgroupId) -> Option<u32> {
        self.owner(cgroup).map(|(_, task)| task.id)
    }

    /// For a victim in this cgroup whose pid is no task's. `is_process` says that it is no thread's.
    pub fn relation_in(&self, cgroup: Option<CgroupId>, is_process: bool) -> Relation {
        let Some((task_pid, task)) = cgroup.and_then(|cgroup| self.owner(cgroup)) else {
            return Relation::Unknown;
        };
        let ended_otherwise = matches!(
            task.state,
            State::Ended { by_sigkill: false } | State::Settled { by_sigkill: false }
        );
        if !self.pids_match {
            Relation::InCgroupOf { id: task.id }
        } else if is_process || task.is_reported || ended_otherwise {
            Relation::Child { id: task.id }
        } else {
            Relation::ChildOrThread { id: task.id, task_pid }
        }
    }
}
