//! Bounds the most that the job has held, from the kernel's peak usage between two samples.
//!
//! That peak includes the cache, whose size at that moment is not known. It is taken to have been no larger than at
//! either sample, and no smaller than at both, less what the kernel has reclaimed. In a job that streams files, that
//! leaves room for any spike. There the count of page faults is the tighter bound.
//!
//! Files that were locked and unlocked in between look like cache at both samples. The node's count bounds those.

use crate::gauge::Reading;
use crate::node::{Activity, Locking};
use oomreport::{Blur, Peak};

#[derive(Clone, Copy, Debug, Default)]
struct Point {
    need_kb: u64,
    most_need_kb: u64,
    cache_kb: u64,
    usage_kb: u64,
    locked_kb: u64,
    locking: Option<Locking>,
    activity: Activity,
}

#[derive(Debug, Default)]
pub struct PeakBounds {
    last: Option<Point>,
    last_peak_kb: Option<u64>,
    peak: Option<Peak>,
    /// When the peak last rose notably, from the start, and the sum of its bounds then.
    pub after_ms: u64,
    sum_then_kb: u64,
    most_cache_kb: u64,
    /// Data that waited for the disk.
    pub most_dirty_kb: u64,
}

impl PeakBounds {
    pub fn new(joins_late: bool, locking: Option<Locking>) -> Self {
        let activity =
            Activity { faulted_kb: Some(0), reclaimed_kb: Some(0), ..Activity::default() };
        let new_cgroup = Point { activity, locking, ..Point::default() };
        Self { last: (!joins_late).then_some(new_cgroup), ..Self::default() }
    }

    pub fn peak(&self) -> Option<Peak> {
        self.peak
    }

    pub fn blur(&self) -> Blur {
        let gap_kb = self.peak.map_or(0, |it| it.most_kb.saturating_sub(it.least_kb));
        match self.last_peak_kb {
            None => Blur::NoCounter,
            Some(_) if self.most_cache_kb >= gap_kb / 2 => Blur::Cache,
            Some(_) => Blur::ShortSpike,
        }
    }

    /// `peak_kb` is the highest usage since the last call. If it is the same as then, it may be an older one.
    pub fn add(&mut self, reading: &Reading, peak_kb: Option<u64>, age_ms: u64) {
        let memory = &reading.memory;
        let now = Point {
            need_kb: memory.need_kb(),
            most_need_kb: reading.most_need_kb(),
            cache_kb: memory.cache_kb(),
            usage_kb: reading.usage_kb(),
            locked_kb: memory.locked_kb.unwrap_or(0),
            locking: reading.locking,
            activity: reading.activity,
        };
        let is_new = std::mem::replace(&mut self.last_peak_kb, peak_kb) != peak_kb;
        let sampled = Peak { least_kb: now.need_kb, most_kb: now.most_need_kb };
        let between =
            self.last.replace(now).map(|then| between(&then, &now, reading, peak_kb, is_new));
        let widest = |a: Peak, b: Peak| Peak {
            least_kb: a.least_kb.max(b.least_kb),
            most_kb: a.most_kb.max(b.most_kb),
        };
        self.peak = [self.peak, Some(sampled), between].into_iter().flatten().reduce(widest);
        let sum_kb = self.peak.map_or(0, |it| it.least_kb.saturating_add(it.most_kb));
        if sum_kb > self.sum_then_kb.saturating_add(self.sum_then_kb / 32) {
            (self.after_ms, self.sum_then_kb) = (age_ms, sum_kb);
        }
        self.most_cache_kb = self.most_cache_kb.max(now.cache_kb);
        self.most_dirty_kb = self.most_dirty_kb.max(memory.dirty_kb.unwrap_or(0));
    }
}

fn between(
    then: &Point,
    now: &Point,
    reading: &Reading,
    peak_kb: Option<u64>,
    is_new: bool,
) -> Peak {
    let rise = |of: fn(&Activity) -> Option<u64>| {
        Some(of(&now.activity)?.saturating_sub(of(&then.activity)?))
    };
    let limit_kb = reading.lowest_limit_kb().unwrap_or(u64::MAX);
    let top_kb = peak_kb.unwrap_or(limit_kb).max(then.usage_kb).max(now.usage_kb);
    let swap_kb = reading.memory.swap_kb.unwrap_or(0);
    let less = |cache_kb: u64| top_kb.saturating_sub(cache_kb).saturating_add(swap_kb);

    let may_have_met_the_limit = top_kb >= limit_kb - limit_kb / 16;
    let reclaimed_kb =
        rise(|it| it.reclaimed_kb).unwrap_or(if may_have_met_the_limit { u64::MAX } else { 0 });
    let node_wide = |of: fn(Locking) -> u64| {
        then.locking.zip(now.locking).map_or(u64::MAX, |(a, b)| of(b).saturating_sub(of(a)))
    };
    let passing_locks_kb = node_wide(|it| it.locked_kb).min(node_wide(|it| it.unlocked_kb));
    let by_cache = less(
        then.cache_kb
            .min(now.cache_kb)
            .saturating_sub(reclaimed_kb.saturating_add(passing_locks_kb)),
    );
    let faulted_kb = rise(|it| it.faulted_kb).unwrap_or(u64::MAX);
    let locks_kb = passing_locks_kb.saturating_add(now.locked_kb.saturating_sub(then.locked_kb));
    let by_faults = then.most_need_kb.saturating_add(faulted_kb).saturating_add(locks_kb);
    // What no cache explains. Without faults it was a file: in tmpfs, or one that has been deleted.
    let spike_kb =
        if peak_kb.is_some() && is_new { less(then.cache_kb.max(now.cache_kb)) } else { 0 };
    Peak {
        least_kb: spike_kb
            .min(then.need_kb.saturating_add(faulted_kb))
            .saturating_sub(now.most_need_kb - now.need_kb),
        most_kb: by_cache.min(by_faults).max(spike_kb),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use oomreport::Memory;

    /// In MiB, of a job with nothing but 400M of files. Each sample has what the job then has locked, and what the
    /// node has locked and unlocked so far.
    fn bounds(samples: &[(u64, u64, u64)]) -> (u64, u64) {
        let mut bounds = PeakBounds::new(true, None);
        let files_kb = Some(400 << 10);
        for (own, locked, unlocked) in samples {
            let reading = Reading {
                memory: Memory {
                    usage_kb: files_kb,
                    file_kb: files_kb,
                    locked_kb: Some(own << 10),
                    ..Memory::default()
                },
                activity: Activity { faulted_kb: Some(0), ..Activity::default() },
                locking: Some(Locking { locked_kb: locked << 10, unlocked_kb: unlocked << 10 }),
                limit_kb: Some(2000 << 10),
                has_limit: true,
                ..Reading::default()
            };
            bounds.add(&reading, files_kb, 0);
        }
        let peak = bounds.peak().unwrap();
        (peak.least_kb >> 10, peak.most_kb >> 10)
    }

    #[test]
    fn a_gap_is_blamed_on_the_cache_only_if_there_is_one() {
        let blur = |file_kb: u64, peak_kb| {
            let memory =
                Memory { usage_kb: Some(file_kb), file_kb: Some(file_kb), ..Memory::default() };
            let mut bounds = PeakBounds::new(false, None);
            bounds.add(
                &Reading { memory, limit_kb: Some(300 << 10), ..Reading::default() },
                peak_kb,
                0,
            );
            bounds.blur()
        };
        assert_eq!(blur(0, None), Blur::NoCounter);
        assert_eq!(blur(300 << 10, Some(300 << 10)), Blur::Cache);
    }

    #[test]
    fn files_that_were_locked_only_between_two_samples_count() {
        assert_eq!(bounds(&[(0, 0, 0), (0, 300, 300)]), (0, 300));
        assert_eq!(bounds(&[(0, 0, 0), (100, 300, 200)]), (100, 300));
        assert_eq!(bounds(&[(0, 0, 0), (100, 100, 0), (0, 400, 400)]), (100, 400));
        assert_eq!(bounds(&[(0, 0, 0), (100, 100, 0), (0, 100, 100)]), (100, 100));
    }

    #[test]
    fn another_jobs_locks_add_no_more_than_this_jobs_cache_and_nothing_while_they_last() {
        assert_eq!(bounds(&[(0, 0, 0), (0, 9000, 9000)]), (0, 400));
        assert_eq!(bounds(&[(0, 0, 0), (0, 9000, 0), (0, 9000, 9000)]), (0, 0));
    }
}
