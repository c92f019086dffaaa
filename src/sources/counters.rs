//! The step's `oom_kill` counters, which say where how many died, and nothing else.

use super::cgroup::Tree;
use oomparse::cgroup::Version;
use std::os::unix::ffi::OsStrExt;

/// A cgroup of the step, with its counter's value from before any task ran in it.
#[derive(Clone, Debug)]
pub struct Counter {
    pub cgroup: Vec<u8>,
    pub start: u64,
}

/// The first counter is the step's. It stands for every kill that none of the others has.
#[derive(Debug)]
pub struct Counters {
    tree: Tree,
    counters: Vec<Counter>,
    rises: Vec<u64>,
    total: u64,
    has_risen: bool,
}

impl Counters {
    pub fn new(tree: Tree, step: Counter) -> Self {
        Self { tree, counters: vec![step], rises: vec![0], total: 0, has_risen: false }
    }

    pub fn add(&mut self, counter: Counter) {
        self.counters.push(counter);
        self.rises.push(0);
    }

    pub fn expect_a_rise(&mut self) {
        self.has_risen = true;
    }

    /// Each counter's rise. One that can no longer be read keeps its last.
    ///
    /// A v2 step whose total stands still costs one read, however many tasks it has.
    pub fn read(&mut self) -> &[u64] {
        let total = self.rise(0);
        // Mounted with `memory_localevents`, v2 does not add up either, and the total stays 0.
        let adds_up = self.tree.version == Version::V2 && (self.total > 0 || !self.has_risen);
        if adds_up && total == Some(self.total) {
            return &self.rises;
        }
        for index in 1..self.counters.len() {
            self.rises[index] = self.rise(index).unwrap_or(self.rises[index]);
        }
        if let Some(total) = total {
            // The total was read first, so a kill in between cannot be taken for the step's own.
            let own = match self.tree.version {
                Version::V2 => total.saturating_sub(self.rises[1..].iter().sum()),
                Version::V1 if self.counters.len() == 1 => total + self.children(),
                Version::V1 => total,
            };
            (self.total, self.rises[0]) = (total, own.max(self.rises[0]));
        }
        &self.rises
    }

    fn rise(&self, index: usize) -> Option<u64> {
        let Counter { cgroup, start } = &self.counters[index];
        Some(self.tree.kills(cgroup)?.saturating_sub(*start))
    }

    /// v1 does not add up descendants, and the extern step has some that no hook is told of.
    fn children(&self) -> u64 {
        let step = &self.counters[0].cgroup[..];
        let entries = std::fs::read_dir(self.tree.file(step, "")).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
            .filter_map(|entry| {
                self.tree.kills(&[step, b"/", entry.file_name().as_bytes()].concat())
            })
            .sum()
    }
}
