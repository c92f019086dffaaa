//! The samples of one cgroup that has a limit.

use crate::history::History;
use crate::node::{Activity, Locking, Node, Stats};
use oomreport::Memory;
use std::time::{Duration, Instant};

/// What a job is taken to be able to fill, until it shows more. That is about two threads' rate.
const USUAL_KB_PER_SECOND: u64 = 3 << 20;
/// The kernel charges in batches of this size.
const NOISE_KB: u64 = 256;
/// Statistics that stand still while the usage moves by more are stale.
const STALE_KB: u64 = 4 * NOISE_KB;
/// A read of a process may take so long on a busy node, and the job grows meanwhile.
const READ_MS: u64 = 50;
/// Slurm can lower the limit of a job whose usage stands still.
const LIMIT_PACE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Gauge {
    pub cgroup: Vec<u8>,
    /// `None` until its usage could be read.
    pub reading: Option<Reading>,
    pub history: History,
    /// Only the job's peak needs the node's count of locks.
    pub(crate) counts_locks: bool,
    read_at: Instant,
    next_full_read: Instant,
    /// The statistics, with the usage and the count of `max` events when they were last known to be right.
    fresh: Option<(Stats, u64, Option<u64>)>,
    kb_per_second: u64,
    held_at_the_last_change: Option<u64>,
    held_at_the_scan: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub memory: Memory,
    /// The part of its files that is mapped, with shared memory.
    pub mapped_kb: u64,
    pub activity: Activity,
    pub locking: Option<Locking>,
    /// The node's memory, if it has no limit.
    pub limit_kb: Option<u64>,
    pub has_limit: bool,
    /// Its `memory.high`, if that is lower.
    pub high_kb: Option<u64>,
}

impl Reading {
    pub fn usage_kb(&self) -> u64 {
        self.memory.usage_kb.unwrap_or(0)
    }

    /// With swap, and with whatever is not known to be cache.
    pub fn most_need_kb(&self) -> u64 {
        self.memory.most_held_kb() + self.memory.swap_kb.unwrap_or(0)
    }

    /// Without shared memory and locked files, which it holds anyway.
    pub fn mapped_files_kb(&self) -> u64 {
        let Memory { shmem_kb, locked_kb, .. } = self.memory;
        self.mapped_kb.saturating_sub(shmem_kb.unwrap_or(0) + locked_kb.unwrap_or(0))
    }

    pub fn cached_files_kb(&self) -> u64 {
        self.memory.cache_kb().saturating_sub(self.memory.kernel_cache_kb.unwrap_or(0))
    }

    /// The first limit that it would meet.
    pub fn lowest_limit_kb(&self) -> Option<u64> {
        self.high_kb.or(self.limit_kb)
    }

    /// Where the warning is due.
    pub fn mark_kb(&self, percent: u8) -> Option<u64> {
        Some(self.lowest_limit_kb()?.saturating_mul(percent.into()).div_ceil(100))
    }

    fn notable_kb(&self) -> u64 {
        self.limit_kb.map_or(u64::MAX, |kb| kb / 32).clamp(1 << 10, 16 << 10)
    }

    /// At a limit, the usage stands still while cached files give way.
    pub fn is_near_a_limit(&self) -> bool {
        self.lowest_limit_kb().is_some_and(|kb| self.usage_kb() >= kb - kb / 16)
    }
}

/// Processes are read only while so much of a limit is free.
pub(crate) fn margin_kb(limit_kb: u64) -> u64 {
    (limit_kb / 8).clamp(8 << 10, 256 << 10)
}

impl Gauge {
    pub(crate) fn new(cgroup: Vec<u8>, now: Instant) -> Self {
        Self {
            cgroup,
            reading: None,
            history: History::default(),
            counts_locks: false,
            read_at: now,
            next_full_read: now,
            fresh: None,
            kb_per_second: 0,
            held_at_the_last_change: None,
            held_at_the_scan: None,
        }
    }

    /// Returns whether it has changed notably. A job that stands still costs one short read.
    /// `peak_kb` is the highest usage since the last call, or more.
    pub(crate) fn read(&mut self, node: &impl Node, now: Instant, peak_kb: Option<u64>) -> bool {
        let Some(usage_kb) = node.usage_kb(&self.cgroup) else { return false };
        let stands_still = |last: &Reading| {
            usage_kb.abs_diff(last.usage_kb()) <= NOISE_KB
                && peak_kb.is_none_or(|kb| kb <= usage_kb + NOISE_KB)
                && last.memory.unexplained_kb().is_none_or(|kb| kb <= last.notable_kb())
                && !last.is_near_a_limit()
                && now < self.next_full_read
        };
        let reading = self
            .reading
            .filter(stands_still)
            .unwrap_or_else(|| self.read_in_full(node, now, usage_kb));
        let grown_kb = self
            .reading
            .map_or(0, |last| reading.most_need_kb().saturating_sub(last.most_need_kb()));
        let ms = u64::try_from((now - self.read_at).as_millis()).unwrap_or(u64::MAX);
        self.kb_per_second = grown_kb.saturating_mul(1000) / ms.max(1);
        (self.read_at, self.reading) = (now, Some(reading));
        self.history.add(
            now,
            reading.most_need_kb(),
            reading.is_near_a_limit(),
            reading.notable_kb() / 4,
        );
        let has_changed = self.differs_from(self.held_at_the_last_change);
        if has_changed {
            self.held_at_the_last_change = Some(reading.most_need_kb());
        }
        has_changed
    }

    pub(crate) fn read_in_full_next_time(&mut self) {
        self.next_full_read = self.read_at;
    }

    fn read_in_full(&mut self, node: &impl Node, now: Instant, usage_kb: u64) -> Reading {
        self.next_full_read = now + LIMIT_PACE;
        let limits = node.limits(&self.cgroup);
        let limit_kb = limits.max_kb.or_else(|| Some(node.host_memory()?.total_kb));
        let locking = self.counts_locks.then(|| node.locking()).flatten();
        // Locking cached files leaves the usage as it is, so nothing else shows that the statistics are stale.
        let both = self.reading.and_then(|it| it.locking).zip(locking);
        if both.is_some_and(|(then, now)| now.locked_kb > then.locked_kb + STALE_KB) {
            node.refresh_stats(&self.cgroup);
        }
        let Stats { memory, mapped_kb, activity, unlisted_hugetlb_kb } =
            self.fresh_stats(node, usage_kb).unwrap_or_default();
        let mut memory = Memory { usage_kb: Some(usage_kb), ..memory };
        if unlisted_hugetlb_kb > 0 {
            memory.hugetlb_kb =
                Some(unlisted_hugetlb_kb.min(memory.most_held_kb() - memory.held_kb()));
        }
        Reading {
            memory,
            mapped_kb,
            activity,
            locking,
            limit_kb,
            has_limit: limits.max_kb.or(limits.high_kb).is_some(),
            high_kb: limits.high_kb.filter(|&high| limit_kb.is_none_or(|limit| high < limit)),
        }
    }

    /// Statistics are refreshed if they have not followed the usage, or have not moved while the job met its limit.
    fn fresh_stats(&mut self, node: &impl Node, usage_kb: u64) -> Option<Stats> {
        let mut stats = node.stats(&self.cgroup)?;
        let is_at_the_limit = self.reading.is_some_and(|it| it.is_near_a_limit());
        let times_full = is_at_the_limit.then(|| node.events(&self.cgroup, "max")).flatten();
        let (old, then_kb, times_then) = self.fresh.unwrap_or_default();
        let has_moved = usage_kb.abs_diff(then_kb) > STALE_KB;
        if old == stats && !has_moved && times_full == times_then {
            return Some(stats);
        }
        let unexplained_kb = Memory { usage_kb: Some(usage_kb), ..stats.memory }.unexplained_kb();
        if old == stats
            || (has_moved && unexplained_kb > Some(STALE_KB.max(stats.memory.held_kb() / 16)))
        {
            node.refresh_stats(&self.cgroup);
            stats = node.stats(&self.cgroup)?;
        }
        self.fresh = Some((stats, usage_kb, times_full));
        Some(stats)
    }

    pub(crate) fn may_be_at_the_mark(&self, node: &impl Node, warn_percent: Option<u8>) -> bool {
        let Some((reading, percent)) = self.reading.zip(warn_percent) else { return false };
        let most_kb =
            node.usage_kb(&self.cgroup).map(|kb| kb + reading.memory.swap_kb.unwrap_or(0));
        most_kb >= reading.mark_kb(percent)
    }

    fn differs_from(&self, earlier_kb: Option<u64>) -> bool {
        self.reading.is_some_and(|now| {
            earlier_kb.is_none_or(|kb| kb.abs_diff(now.most_need_kb()) >= now.notable_kb())
        })
    }

    pub(crate) fn has_changed_since_the_scan(&self) -> bool {
        self.differs_from(self.held_at_the_scan)
    }

    pub(crate) fn note_scan(&mut self) {
        self.held_at_the_scan = self.reading.map(|reading| reading.most_need_kb());
    }

    /// The most that it may hold while a process is read.
    pub(crate) fn safe_kb(&self) -> Option<u64> {
        let limit_kb = self.reading?.limit_kb?;
        let meanwhile_kb = self.kb_per_second.saturating_mul(READ_MS) / 1000;
        Some(limit_kb.saturating_sub(margin_kb(limit_kb).max(meanwhile_kb)))
    }

    pub(crate) fn is_safe_to_scan(&self) -> bool {
        self.reading
            .is_some_and(|now| self.safe_kb().is_none_or(|kb| now.memory.most_held_kb() < kb))
    }

    /// How long it is likely to stay below its warning's mark, its limit, and what the node has left.
    pub(crate) fn time_to_fill(
        &self,
        warn_percent: Option<u8>,
        available_kb: Option<u64>,
    ) -> Option<Duration> {
        let reading = self.reading?;
        let mark_kb = warn_percent
            .and_then(|it| reading.mark_kb(it))
            .filter(|&kb| kb > reading.memory.need_kb());
        let free_kb =
            mark_kb.or(reading.lowest_limit_kb())?.saturating_sub(reading.memory.most_held_kb());
        // A job that is growing is to be seen a few times on its way.
        let rate = self.kb_per_second.saturating_mul(4).max(USUAL_KB_PER_SECOND);
        Some(Duration::from_millis(
            free_kb.min(available_kb.unwrap_or(u64::MAX)).saturating_mul(1000) / rate,
        ))
    }
}
