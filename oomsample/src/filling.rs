//! The one mapping that a process is filling. Only that says what is yet to come: address space alone is no need.

use crate::node::{Mapping, Sizes};
use std::time::{Duration, Instant};

/// Less growth than this is no sign of anything.
pub const NOISE_KB: u64 = 1 << 10;
/// A mapping that has not grown for so long is not being filled.
const IDLE: Duration = Duration::from_secs(5);
const MAX_MAPPINGS: usize = 8;

/// A process's mappings that were filled in part, as of one moment.
#[derive(Clone, Debug)]
pub struct Probe {
    at: Instant,
    sizes: Sizes,
    mappings: Vec<Mapping>,
    /// The one that the process had been growing into, and whether an earlier probe proves that.
    growing: Option<(Mapping, bool)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filling {
    pub size_kb: u64,
    pub unfilled_kb: u64,
    pub is_one_allocation: bool,
}

impl Probe {
    pub fn new(
        mut mappings: Vec<Mapping>,
        sizes: Sizes,
        at: Instant,
        earlier: Option<&Self>,
    ) -> Self {
        // A process that has waited since then, as for a processor, shows nothing new.
        let has_waited = |it: &&Self| {
            it.sizes.total_vm_kb == sizes.total_vm_kb
                && it.sizes.anon_kb.abs_diff(sizes.anon_kb) < NOISE_KB
        };
        if let Some(earlier) = earlier.filter(has_waited) {
            return earlier.clone();
        }
        mappings.truncate(MAX_MAPPINGS);
        let before = |it: &Mapping| earlier?.mappings.iter().find(|old| old.address == it.address);
        let growth =
            |it: &Mapping| it.filled_kb.saturating_sub(before(it).map_or(0, |old| old.filled_kb));
        let growing =
            mappings.iter().filter(|it| growth(it) >= NOISE_KB).max_by_key(|it| growth(it));
        Self { at, sizes, growing: growing.map(|it| (*it, before(it).is_some())), mappings }
    }

    /// `sizes` are those at a kill, which the kernel's log has.
    pub fn filling(&self, sizes: Sizes, at: Instant) -> Option<Filling> {
        let (mapping, is_proven) = self.growing?;
        let grown_kb = sizes.anon_kb.saturating_sub(self.sizes.anon_kb);
        let mapped_kb = sizes.total_vm_kb.abs_diff(self.sizes.total_vm_kb);
        let goes_on = if grown_kb >= NOISE_KB {
            // Growth that came with new address space has gone there.
            mapped_kb < grown_kb / 2
        } else {
            is_proven && at.saturating_duration_since(self.at) < IDLE
        };
        let unfilled_kb =
            mapping.size_kb.checked_sub(mapping.filled_kb + grown_kb).filter(|_| goes_on)?;
        Some(Filling {
            size_kb: mapping.size_kb,
            unfilled_kb,
            is_one_allocation: mapping.is_one_allocation,
        })
    }

    /// As of this probe.
    pub fn latest_filling(&self, now: Instant) -> Option<Filling> {
        self.filling(self.sizes, now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each probe is `(address space, private memory, filled part of a mapping of 500)` in MiB, and the last is the kill.
    fn unfilled(course: &[(u64, u64, u64)], idle_seconds: u64) -> Option<u64> {
        let sizes = |&(total, anon, _): &(u64, u64, u64)| Sizes {
            total_vm_kb: total << 10,
            anon_kb: anon << 10,
        };
        let (now, (kill, probes)) = (Instant::now(), course.split_last().unwrap());
        let last = probes.iter().fold(None, |earlier: Option<Probe>, it| {
            let mapping = Mapping {
                address: 1,
                size_kb: 500 << 10,
                filled_kb: it.2 << 10,
                is_one_allocation: true,
            };
            Some(Probe::new(vec![mapping], sizes(it), now, earlier.as_ref()))
        });
        last?
            .filling(sizes(kill), now + Duration::from_secs(idle_seconds))
            .map(|it| it.unfilled_kb >> 10)
    }

    #[test]
    fn a_mapping_that_is_being_filled_counts_without_the_address_space_beside_it() {
        assert_eq!(unfilled(&[(9000, 30, 20), (9000, 100, 0)], 0), Some(410));
        assert_eq!(unfilled(&[(9000, 30, 20), (9000, 100, 90), (9000, 100, 0)], 1), Some(410));
    }

    #[test]
    fn a_probe_of_a_process_that_has_stood_still_does_not_wipe_the_one_before() {
        assert_eq!(unfilled(&[(600, 30, 20), (600, 30, 20), (600, 100, 0)], 0), Some(410));
    }

    #[test]
    fn one_that_lies_idle_or_that_the_growth_has_passed_by_is_no_evidence() {
        assert_eq!(unfilled(&[(600, 30, 20), (600, 100, 90), (600, 100, 0)], 60), None);
        assert_eq!(unfilled(&[(600, 30, 20), (670, 100, 0)], 0), None);
        assert_eq!(unfilled(&[(600, 30, 20), (600, 60, 20), (600, 100, 0)], 0), None);
        assert_eq!(unfilled(&[(600, 30, 20), (600, 600, 0)], 0), None);
    }
}
