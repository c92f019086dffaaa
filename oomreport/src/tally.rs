use crate::Line;
use crate::line::mask_mem_options;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// Keeps the list well under the 1024 bytes at which Slurm splits a line.
const MAX_RANGES: usize = 24;
const NAMES_SHOWN: usize = 3;
const NAMES_KEPT: usize = 64;

/// The victims of a flood that were not told in full.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    count: u64,
    taskless: u64,
    tasks: BTreeSet<u32>,
    names: BTreeMap<String, u64>,
    earlier: u64,
}

impl Tally {
    /// An empty tally, which follows so many victims of the step.
    pub fn after(earlier: u64) -> Self {
        Self { earlier, ..Self::default() }
    }

    /// Counts one more, with its process's name.
    pub fn add(&mut self, task: Option<u32>, name: Option<&str>) {
        self.count += 1;
        self.taskless += u64::from(task.is_none());
        self.tasks.extend(task);
        let has_room =
            |name: &&str| self.names.len() < NAMES_KEPT || self.names.contains_key(*name);
        if let Some(name) = name.filter(has_room) {
            *self.names.entry(name.into()).or_default() += 1;
        }
    }

    /// Whether there is nothing to sum up.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Their count, tasks and names, and the step's total.
    pub fn line(&self, node: &str) -> Line {
        let who = match self.count {
            1 => "1 more process was".into(),
            many => format!("{many} more processes were"),
        };
        let plural = if self.tasks.len() == 1 { "" } else { "s" };
        let place = match (self.tasks.is_empty(), self.taskless) {
            (true, _) => String::new(),
            (false, 0) => format!(", in task{plural} {}", self.ranges()),
            (false, n) => format!(", in task{plural} {} and {n} with no known task", self.ranges()),
        };
        let total = match self.earlier {
            0 => String::new(),
            earlier => format!(" That makes {} so far.", earlier + self.count),
        };
        Line::note(format!("{who} killed for memory on {node}{place}{}.{total}", self.names()))
    }

    /// Such as `: 40 x hog, 2 x sort and 5 others`.
    fn names(&self) -> String {
        let mut names: Vec<_> = self.names.iter().collect();
        names.sort_by_key(|&(_, count)| Reverse(count));
        names.truncate(NAMES_SHOWN);
        let list: Vec<_> = names
            .iter()
            .map(|(name, count)| format!("{count} x {}", mask_mem_options(name)))
            .collect();
        match self.count - names.iter().map(|&(_, count)| count).sum::<u64>() {
            _ if list.is_empty() => String::new(),
            0 => format!(": {}", list.join(", ")),
            1 => format!(": {} and 1 other", list.join(", ")),
            rest => format!(": {} and {rest} others", list.join(", ")),
        }
    }

    fn ranges(&self) -> String {
        let tasks: Vec<u32> = self.tasks.iter().copied().collect();
        let mut runs = tasks.chunk_by(|before, after| before + 1 == *after);
        let shown = runs.by_ref().take(MAX_RANGES).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        let list = shown.collect::<Vec<_>>().join(",");
        match runs.map(<[u32]>::len).sum() {
            0 => list,
            rest => format!("{list} and {rest} others"),
        }
    }
}
