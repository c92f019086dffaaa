//! Bounds the most that the job has held, from the kernel's peak usage between two samples.
//!
//! That peak includes the cache, whose size at that moment is not known. It is taken to have been no larger than at
//! either sample, and no smaller than at both, less what the kernel has reclaimed. In a job that streams files, that
//! leaves room for any spike. There the count of page faults is the tighter bound.

use super::gauge::Reading;
use super::node::Activity;
use oomreport::Peak;

#[derive(Clone, Copy, Debug, Default)]
struct Point {
    need_kb: u64,
    most_need_kb: u64,
    cache_kb: u64,
    usage_kb: u64,
    locked_kb: u64,
    /// It has locked more files since the sample before.
    is_locking: bool,
    activity: Activity,
}

#[derive(Debug)]
pub struct PeakBounds {
    last: Option<Point>,
    last_peak_kb: Option<u64>,
    peak: Option<Peak>,
}

impl PeakBounds {
    pub fn new(joins_late: bool) -> Self {
        let activity =
            Activity { faulted_kb: Some(0), reclaimed_kb: Some(0), ..Activity::default() };
        let new_cgroup = Point { activity, ..Point::default() };
        Self { last: (!joins_late).then_some(new_cgroup), last_peak_kb: None, peak: None }
    }

    pub fn peak(&self) -> Option<Peak> {
        self.peak
    }

    /// `peak_kb` is the highest usage since the last call. If it is the same as then, it may be an older one.
    pub fn add(&mut self, reading: &Reading, peak_kb: Option<u64>) {
        let memory = &reading.memory;
        let locked_kb = memory.locked_kb.unwrap_or(0);
        let now = Point {
            need_kb: memory.need_kb(),
            most_need_kb: reading.most_need_kb(),
            cache_kb: memory.cache_kb(),
            usage_kb: reading.usage_kb(),
            locked_kb,
            is_locking: self.last.is_some_and(|then| locked_kb > then.locked_kb),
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
    let by_cache = less(then.cache_kb.min(now.cache_kb).saturating_sub(reclaimed_kb));
    let faulted_kb = rise(|it| it.faulted_kb).unwrap_or(u64::MAX);
    let by_faults = then.most_need_kb.saturating_add(faulted_kb);
    // What no cache explains. Without faults it was a file: in tmpfs, or one that has been deleted.
    let spike_kb =
        if peak_kb.is_some() && is_new { less(then.cache_kb.max(now.cache_kb)) } else { 0 };
    // Files that are unlocked count as cache again, so nothing shows how far the locking had gone.
    let has_unlocked = then.is_locking && now.locked_kb < then.locked_kb;
    Peak {
        least_kb: spike_kb
            .min(then.need_kb.saturating_add(faulted_kb))
            .saturating_sub(now.most_need_kb - now.need_kb),
        most_kb: if has_unlocked { less(0) } else { by_cache.min(by_faults).max(spike_kb) },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use oomreport::Memory;

    /// In MiB, of a job with nothing but 400M of files, of which so much is locked at each sample.
    fn bounds(locked_mib: &[u64]) -> (u64, u64) {
        let mut bounds = PeakBounds::new(true);
        let files_kb = Some(400 << 10);
        for mib in locked_mib {
            let reading = Reading {
                memory: Memory {
                    usage_kb: files_kb,
                    file_kb: files_kb,
                    locked_kb: Some(mib << 10),
                    ..Memory::default()
                },
                activity: Activity { faulted_kb: Some(0), ..Activity::default() },
                limit_kb: Some(2000 << 10),
                has_limit: true,
                high_kb: None,
            };
            bounds.add(&reading, files_kb);
        }
        let peak = bounds.peak().unwrap();
        (peak.least_kb >> 10, peak.most_kb >> 10)
    }

    #[test]
    fn a_job_that_ends_while_it_locks_files_may_have_locked_them_all() {
        assert_eq!(bounds(&[0, 100, 0]), (100, 400));
        assert_eq!(bounds(&[0, 100, 100, 0]), (100, 100));
    }
}
