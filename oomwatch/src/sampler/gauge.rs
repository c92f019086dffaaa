//! The samples of one cgroup that has a limit. Its files are safe to read at any time.

use super::History;
use crate::cgroups::{Hierarchy, Stats, node_memory_kb};
use std::time::{Duration, Instant};

/// About what one thread can fill in a second.
const USUAL_KB_PER_SECOND: u64 = 3 << 20;
/// The kernel charges in batches of this size.
const NOISE_KB: u64 = 256;
/// Statistics that stand still while the usage moves by more are stale.
const STALE_KB: u64 = 4 * NOISE_KB;
/// A read of a process may take so long on a busy node, and the job grows meanwhile.
const READ_MS: u64 = 50;

#[derive(Debug)]
pub struct Gauge {
    pub cgroup: Vec<u8>,
    /// `None` until its usage could be read.
    pub reading: Option<Reading>,
    pub history: History,
    /// When the usage was last read.
    read_at: Instant,
    /// The statistics, and the usage at which they last changed.
    fresh_stats: Option<(Stats, u64)>,
    kb_per_second: u64,
    held_at_the_last_change: Option<u64>,
    held_at_the_scan: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub usage_kb: u64,
    /// What the kernel cannot drop, by its statistics.
    pub held_kb: u64,
    /// The same, with all that was charged since those last changed.
    pub most_kb: u64,
    /// The node's memory, if it has no limit.
    pub limit_kb: Option<u64>,
    pub has_limit: bool,
    /// Its `memory.high`, if that is lower.
    pub high_kb: Option<u64>,
}

impl Reading {
    /// The first limit that it would meet.
    pub fn lowest_limit_kb(self) -> Option<u64> {
        self.high_kb.or(self.limit_kb)
    }

    fn notable_kb(self) -> u64 {
        self.limit_kb.map_or(u64::MAX, |kb| kb / 32).clamp(1 << 10, 16 << 10)
    }

    /// At a limit, the usage stands still while cached files give way.
    fn is_near_a_limit(self) -> bool {
        self.lowest_limit_kb().is_some_and(|kb| self.usage_kb >= kb - kb / 16)
    }
}

/// Processes are read only while so much of a limit is free.
pub(super) fn margin_kb(limit_kb: u64) -> u64 {
    (limit_kb / 8).clamp(8 << 10, 256 << 10)
}

impl Gauge {
    pub(super) fn new(cgroup: &[u8]) -> Self {
        Self {
            cgroup: cgroup.into(),
            reading: None,
            history: History::default(),
            read_at: Instant::now(),
            fresh_stats: None,
            kb_per_second: 0,
            held_at_the_last_change: None,
            held_at_the_scan: None,
        }
    }

    /// Returns whether it has changed notably. A job that stands still costs one short read.
    pub(super) fn read(&mut self, hierarchy: &Hierarchy, now: Instant) -> bool {
        let Ok(usage_kb) = hierarchy.usage_kb(&self.cgroup) else { return false };
        let reading = match self.reading {
            Some(last)
                if usage_kb.abs_diff(last.usage_kb) <= NOISE_KB
                    && last.held_kb == last.most_kb
                    && !last.is_near_a_limit() =>
            {
                last
            }
            _ => self.read_in_full(hierarchy, usage_kb),
        };
        let grown_kb = self.reading.map_or(0, |last| reading.most_kb.saturating_sub(last.most_kb));
        let ms = u64::try_from((now - self.read_at).as_millis()).unwrap_or(u64::MAX);
        self.kb_per_second = grown_kb.saturating_mul(1000) / ms.max(1);
        self.read_at = now;
        self.reading = Some(reading);
        self.history.add(now, reading.most_kb, reading.notable_kb() / 4);

        let has_changed = self.differs_from(self.held_at_the_last_change);
        if has_changed {
            self.held_at_the_last_change = Some(reading.most_kb);
        }
        has_changed
    }

    fn read_in_full(&mut self, hierarchy: &Hierarchy, usage_kb: u64) -> Reading {
        let limit_kb = hierarchy.limit(&self.cgroup).ok().and_then(|limit| limit.kb());
        let has_limit = limit_kb.is_some();
        let limit_kb = limit_kb.or_else(|| node_memory_kb("MemTotal"));
        let high_kb = hierarchy.high(&self.cgroup).ok().and_then(|high| high.kb());
        let (held_kb, most_kb) = self.read_held(hierarchy, usage_kb).unwrap_or((0, usage_kb));
        Reading {
            usage_kb,
            held_kb,
            most_kb,
            limit_kb,
            has_limit: has_limit || high_kb.is_some(),
            high_kb: high_kb.filter(|&high| limit_kb.is_none_or(|limit| high < limit)),
        }
    }

    /// The least and the most that the kernel cannot drop.
    fn read_held(&mut self, hierarchy: &Hierarchy, usage_kb: u64) -> Option<(u64, u64)> {
        let mut stats = hierarchy.stats(&self.cgroup).ok()?;
        let is_stale =
            |(old, then_kb): (Stats, u64)| old == stats && usage_kb.abs_diff(then_kb) > STALE_KB;
        if self.fresh_stats.is_some_and(is_stale) {
            hierarchy.refresh_stats_below(&self.cgroup);
            stats = hierarchy.stats(&self.cgroup).ok()?;
        }
        let unchanged = self.fresh_stats.filter(|&(old, _)| old == stats);
        let (_, then_kb) = *self.fresh_stats.insert(unchanged.unwrap_or((stats, usage_kb)));
        let unseen_kb = Some(usage_kb.saturating_sub(then_kb)).filter(|&kb| kb > STALE_KB);
        Some((stats.held_kb, stats.held_kb + unseen_kb.unwrap_or(0)))
    }

    fn differs_from(&self, earlier_kb: Option<u64>) -> bool {
        self.reading.is_some_and(|now| {
            earlier_kb.is_none_or(|kb| kb.abs_diff(now.most_kb) >= now.notable_kb())
        })
    }

    pub(super) fn has_changed_since_the_scan(&self) -> bool {
        self.differs_from(self.held_at_the_scan)
    }

    pub(super) fn note_scan(&mut self) {
        self.held_at_the_scan = self.reading.map(|reading| reading.most_kb);
    }

    /// The most that it may hold while a process is read.
    pub(super) fn safe_kb(&self) -> Option<u64> {
        let limit_kb = self.reading?.limit_kb?;
        let meanwhile_kb = self.kb_per_second.saturating_mul(READ_MS) / 1000;
        Some(limit_kb.saturating_sub(margin_kb(limit_kb).max(meanwhile_kb)))
    }

    pub(super) fn is_safe_to_scan(&self) -> bool {
        self.reading.is_some_and(|now| self.safe_kb().is_none_or(|kb| now.most_kb < kb))
    }

    /// How long it surely stays below its limit, or below the share at which to warn.
    pub(super) fn time_to_fill(&self, warn_percent: Option<u8>) -> Option<Duration> {
        let reading = self.reading?;
        let limit_kb = reading.lowest_limit_kb()?;
        let warn_kb = warn_percent.map(|percent| limit_kb / 100 * u64::from(percent));
        let mark_kb = warn_kb.filter(|&kb| kb > reading.held_kb).unwrap_or(limit_kb);
        // A job that is growing is to be seen a few times on its way.
        let rate = self.kb_per_second.saturating_mul(4).max(USUAL_KB_PER_SECOND);
        let free_kb = mark_kb.saturating_sub(reading.most_kb);
        Some(Duration::from_millis(free_kb.saturating_mul(1000) / rate))
    }
}
