//! The log and `/proc/oomkilled` both have each kill. A kill that one has named waits here for the other.

use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The kernel writes both at the kill. An entry that has not come by then was lost.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_UNPAIRED: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Log,
    List,
}

#[derive(Debug, Default)]
pub struct Pairing {
    /// Oldest first.
    unpaired: VecDeque<(u32, Side, Instant)>,
}

impl Pairing {
    pub fn add(&mut self, pid: u32, side: Side, now: Instant) {
        if self.unpaired.len() == MAX_UNPAIRED {
            self.unpaired.pop_front();
        }
        self.unpaired.push_back((pid, side, now));
    }

    /// Returns whether it was there. Once paired, the pid can come round again.
    pub fn remove(&mut self, pid: u32, side: Side) -> bool {
        let found = self.unpaired.iter().position(|each| (each.0, each.1) == (pid, side));
        found.and_then(|index| self.unpaired.remove(index)).is_some()
    }

    /// Both sources have been read to their ends, in a scan that began then.
    pub fn expire(&mut self, scan_began: Instant) {
        self.unpaired.retain(|&(_, _, since)| scan_began < since + PATIENCE);
    }

    pub fn unpaired(&self) -> impl Iterator<Item = (u32, Side)> {
        self.unpaired.iter().map(|&(pid, side, _)| (pid, side))
    }
}
