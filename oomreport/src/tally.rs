use crate::Line;
use std::collections::BTreeSet;

/// Keeps the list well under the 1024 bytes at which Slurm splits a line.
const MAX_RANGES: usize = 24;

/// The victims of a flood that were not told in full.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    count: u64,
    taskless: u64,
    tasks: BTreeSet<u32>,
}

impl Tally {
    /// Counts one more.
    pub fn add(&mut self, task: Option<u32>) {
        self.count += 1;
        self.taskless += u64::from(task.is_none());
        self.tasks.extend(task);
    }

    /// Whether there is nothing to sum up.
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Their count and their tasks.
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
        Line::note(format!("{who} killed for memory on {node}{place}."))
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
