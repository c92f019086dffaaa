//! The step's `oom_kill` counters, which say where how many died, and nothing else.

use crate::attribution::{CgroupId, CounterReadings};
use crate::cgroups::{Counter, Hierarchy, ReadError};
use oomparse::cgroup::Version;

#[derive(Clone, Debug)]
pub struct Counters {
    hierarchy: Hierarchy,
    /// By cgroup id, as are their latest readings.
    counters: Vec<Counter>,
    rises: Vec<Result<u64, ReadError>>,
    step_has_moved: bool,
    has_a_task_risen: bool,
}

impl Counters {
    pub fn new(hierarchy: Hierarchy, step: Counter) -> Self {
        Self {
            hierarchy,
            counters: vec![step],
            rises: vec![Ok(0)],
            step_has_moved: false,
            has_a_task_risen: false,
        }
    }

    pub fn add(&mut self, cgroup: CgroupId, counter: Counter) {
        if cgroup.0 == self.counters.len() {
            self.counters.push(counter);
            self.rises.push(Ok(0));
        }
    }

    /// Whether one counter has risen since the last `read`. `None` if it cannot be read.
    pub fn has_risen(&mut self, cgroup: CgroupId) -> Option<bool> {
        let rise = self.rise(self.counters.get(cgroup.0)?).ok()?;
        self.has_a_task_risen |= rise > 0;
        Some(self.rises[cgroup.0] != Ok(rise))
    }

    /// Whether it is sure that nothing was killed since the last `read`. On v2 that takes a step's
    /// counter that includes its tasks'.
    pub fn stand_still(&self) -> bool {
        let is_unchanged = |id: usize| self.rises[id].is_ok() && self.reading(id) == self.rises[id];
        let needed = if self.hierarchy.version == Version::V2 { 1 } else { self.counters.len() };
        (0..needed).all(is_unchanged)
    }

    /// A v2 step whose total stands still costs one read, however many tasks it has.
    pub fn read(&mut self) -> CounterReadings {
        let step_includes_tasks = self.hierarchy.version == Version::V2;
        let step = self.reading(0);
        // Mounted with `memory_localevents`, v2 does not add up either, and the total stays 0.
        let adds_up = step_includes_tasks && step.is_ok_and(|it| it > 0 || !self.has_a_task_risen);
        self.step_has_moved = false;
        if !(adds_up && step == self.rises[0]) {
            self.rises[0] = step;
            for id in 1..self.counters.len() {
                self.rises[id] = self.reading(id);
            }
            self.step_has_moved = step_includes_tasks && self.reading(0) != step;
        }
        self.latest()
    }

    /// How many kills the step has had, as far as its counters can be read.
    pub fn total(&mut self) -> u64 {
        let rises = self.read().rises;
        let (step, tasks) = (rises[0].unwrap_or(0), rises[1..].iter().flatten().sum());
        if self.hierarchy.version == Version::V2 { step.max(tasks) } else { step + tasks }
    }

    /// What the last `read` found.
    pub fn latest(&self) -> CounterReadings {
        CounterReadings {
            rises: self.rises.clone(),
            step_includes_tasks: self.hierarchy.version == Version::V2,
            step_has_moved: self.step_has_moved,
        }
    }

    fn reading(&self, id: usize) -> Result<u64, ReadError> {
        let rise = self.rise(&self.counters[id])?;
        let has_unknown_children =
            self.hierarchy.version == Version::V1 && self.counters.len() == 1;
        Ok(if has_unknown_children { rise + self.kills_in_children() } else { rise })
    }

    fn rise(&self, Counter { cgroup, start, .. }: &Counter) -> Result<u64, ReadError> {
        Ok(self.hierarchy.kills(cgroup)?.saturating_sub(*start))
    }

    /// v1 does not add up descendants, and the extern step has some that no hook is told of.
    fn kills_in_children(&self) -> u64 {
        let step = &self.counters[0].cgroup[..];
        let children =
            self.hierarchy.children(step).into_iter().map(|name| [step, b"/", &name].concat());
        children.filter_map(|child| self.hierarchy.kills(&child).ok()).sum()
    }
}
