//! `memory.oom.group` prints its first victim again, among the others and at any distance.

use super::report::PAUSE_US;
use crate::{Kill, Stamp};
use std::collections::VecDeque;

const MAX_REMEMBERED: usize = 256;

/// A victim that the kernel chose, and did not just take along.
#[derive(Clone, Copy, Debug)]
pub(super) struct First {
    pub pid: u32,
    pub uid: Option<u32>,
    total_vm_kb: Option<u64>,
    stamp: Stamp,
}

impl First {
    pub fn of(victim: &Kill<'_>) -> Self {
        let Kill { pid, uid, stamp, .. } = *victim;
        Self { pid, uid, total_vm_kb: victim.sizes.total_vm_kb, stamp }
    }

    pub fn is(&self, victim: &Kill<'_>) -> bool {
        self.pid == victim.pid && self.total_vm_kb == victim.sizes.total_vm_kb
    }
}

/// The victims since the last report that may have been a group's first.
#[derive(Clone, Debug, Default)]
pub(super) struct Repeats(VecDeque<First>);

impl Repeats {
    pub fn expect(&mut self, first: First) {
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(first);
    }

    /// Whether this line repeats one of them. Each is repeated once at most.
    pub fn take(&mut self, victim: &Kill<'_>) -> bool {
        let is_repeated = |first: &First| {
            first.is(victim) && first.stamp.is_near(&victim.stamp, PAUSE_US) == Some(true)
        };
        let found = self.0.iter().position(is_repeated);
        found.and_then(|index| self.0.remove(index)).is_some()
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn footprint(&self) -> usize {
        self.0.capacity() * size_of::<First>()
    }
}
