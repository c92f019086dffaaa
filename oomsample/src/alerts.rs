//! What a job is told before any kill: that it is near its limit, or that its limit slows it down.
//!
//! Several samplers can see the same job. A mark that they share lets only one of them speak.

use crate::gauge::{Gauge, Reading};
use crate::node::{Activity, Node};
use oomreport::{JobMemory, Line};
use std::time::{Duration, Instant};

/// A job above `memory.high` for so long is not just waiting for cached files to go.
const SLOWDOWN_TIME: Duration = Duration::from_secs(1);
/// A job thrashes if it does so in so many windows in a row. A short phase of that does no harm.
const THRASH_WINDOW: Duration = Duration::from_secs(5);
const THRASH_WINDOWS: u32 = 3;
/// A job that reads its files in order has hardly any, since the kernel reads ahead.
const THRASH_FAULTS_PER_SECOND: f64 = 10.0;
const THRASH_STALL_SHARE: f64 = 0.1;
/// What a fault costs even on a fast disk. The kernel's figure for waiting leaves out most of that.
const SECONDS_PER_FAULT: f64 = 0.0001;
/// The same for a page that the kernel reads ahead, and a fault then maps.
const SECONDS_PER_REFAULT: f64 = 0.00002;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Told {
    Warning,
    NoLimit,
    Slowdown,
}

/// What the samplers of one job have said about a cgroup.
pub trait Marks: Send + Sync {
    /// Returns false only if another has set it before.
    fn claim(&self, cgroup: &[u8], told: Told) -> bool;
    fn has(&self, cgroup: &[u8], told: Told) -> bool;
    fn clear(&self, cgroup: &[u8], told: Told);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alert {
    pub gauge: usize,
    pub kind: AlertKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AlertKind {
    /// `is_news` unless another step has said it. `has_crossed` unless it was so at the step's start.
    NearLimit {
        is_news: bool,
        has_crossed: bool,
        held_kb: u64,
    },
    /// There is no limit to warn of.
    NoLimit,
    SlowedDown,
    Thrashes {
        held_kb: u64,
    },
}

impl AlertKind {
    pub fn is_a_slowdown(self) -> bool {
        matches!(self, Self::SlowedDown | Self::Thrashes { .. })
    }

    /// What to say. `signal` is the one that a warning has sent.
    pub fn lines(self, job: JobMemory, signal: Option<&str>) -> Vec<Line> {
        match self {
            Self::NearLimit { is_news: true, held_kb, .. } => vec![job.near_limit(held_kb, signal)],
            Self::NearLimit { .. } | Self::NoLimit => Vec::new(),
            Self::SlowedDown => job.slowed_down(),
            Self::Thrashes { held_kb } => JobMemory { held_kb: Some(held_kb), ..job }.thrashes(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Warning {
    #[default]
    Starting,
    Armed,
    Given,
}

#[derive(Clone, Copy, Debug)]
struct Window {
    start: Instant,
    activity: Activity,
    stalled: Option<Duration>,
    /// How many right before this one showed thrashing.
    run: u32,
    /// What the job had read again when that run began.
    refaulted_before_kb: u64,
}

impl Window {
    /// A loop over a mapped file has hardly any major faults, since the kernel reads ahead.
    fn has_read_again_until(&self, next: &Self) -> bool {
        let pages = next.activity.refaults.zip(self.activity.refaults);
        let pages = pages.map_or(0, |(now, then)| now.saturating_sub(then));
        pages as f64 * SECONDS_PER_REFAULT
            >= (next.start - self.start).as_secs_f64() * THRASH_STALL_SHARE
    }

    /// Without the kernel's figure for waiting, it is enough that the job `is_full`, and leaves its cache no room.
    fn has_thrashed_until(&self, next: &Self, is_full: bool) -> bool {
        let seconds = (next.start - self.start).as_secs_f64();
        let faults = next.activity.major_faults.saturating_sub(self.activity.major_faults);
        let refaults = next.activity.refaults.zip(self.activity.refaults);
        let reads_again = faults as f64 >= seconds * THRASH_FAULTS_PER_SECOND
            && refaults.is_none_or(|(now, then)| now.saturating_sub(then) >= faults / 2);
        let stalled = next.stalled.zip(self.stalled).map(|(now, then)| now.saturating_sub(then));
        // Where refaults are not counted, these may be first reads, which no larger limit would spare.
        let faulting = refaults.map_or(0.0, |_| faults as f64 * SECONDS_PER_FAULT);
        let lost = stalled.unwrap_or_default().as_secs_f64() + faulting;
        reads_again && (lost >= seconds * THRASH_STALL_SHARE || (stalled.is_none() && is_full))
    }
}

/// The state of one gauge.
#[derive(Debug, Default)]
pub struct Alerts {
    warning: Warning,
    /// Since when it has been above `memory.high`, and how often it had been throttled by then.
    over_high: Option<(Instant, u64)>,
    window: Option<Window>,
    has_told_of_slowdown: bool,
}

impl Alerts {
    /// Call it after each reading. `mapped_data_kb` is the size of the data files that the step maps.
    pub fn check<N: Node>(
        &mut self,
        gauge: &Gauge,
        node: &N,
        warn_percent: Option<u8>,
        mapped_data_kb: u64,
    ) -> impl Iterator<Item = AlertKind> + use<N> {
        let (cgroup, mut found) = (&gauge.cgroup[..], [None; 2]);
        if let Some(reading) = &gauge.reading {
            found[0] =
                warn_percent.and_then(|percent| self.near_limit(reading, cgroup, node, percent));
            if !self.has_told_of_slowdown {
                let slowdown = self
                    .throttled(reading, cgroup, node)
                    .or_else(|| self.thrashes(reading, cgroup, node, mapped_data_kb));
                self.has_told_of_slowdown = slowdown.is_some();
                found[1] = slowdown.filter(|_| node.marks().claim(cgroup, Told::Slowdown));
            }
        }
        found.into_iter().flatten()
    }

    pub fn awaits_the_mark(&self) -> bool {
        self.warning != Warning::Given
    }

    fn near_limit(
        &mut self,
        reading: &Reading,
        cgroup: &[u8],
        node: &impl Node,
        percent: u8,
    ) -> Option<AlertKind> {
        if !reading.has_limit {
            let is_first =
                std::mem::replace(&mut self.warning, Warning::Given) == Warning::Starting;
            return (is_first && node.marks().claim(cgroup, Told::NoLimit))
                .then_some(AlertKind::NoLimit);
        }
        let (mark_kb, held_kb) = (reading.mark_kb(percent)?, reading.memory.need_kb());
        match self.warning {
            Warning::Starting | Warning::Armed if held_kb >= mark_kb => {
                let has_crossed =
                    std::mem::replace(&mut self.warning, Warning::Given) == Warning::Armed;
                return Some(AlertKind::NearLimit {
                    is_news: node.marks().claim(cgroup, Told::Warning),
                    has_crossed,
                    held_kb,
                });
            }
            Warning::Starting | Warning::Given if held_kb < mark_kb - mark_kb / 4 => {
                node.marks().clear(cgroup, Told::Warning);
                self.warning = Warning::Armed;
            }
            Warning::Starting if node.marks().has(cgroup, Told::Warning) => {
                self.warning = Warning::Given
            }
            Warning::Starting => self.warning = Warning::Armed,
            Warning::Armed | Warning::Given => {}
        }
        None
    }

    fn throttled(
        &mut self,
        reading: &Reading,
        cgroup: &[u8],
        node: &impl Node,
    ) -> Option<AlertKind> {
        let high_kb = reading.high_kb?;
        // With swap, the kernel keeps it just below.
        if reading.usage_kb() < high_kb - high_kb / 64
            || reading.memory.held_kb() < high_kb - high_kb / 16
        {
            self.over_high = None;
            return None;
        }
        let (now, throttles) = (node.now(), node.events(cgroup, "high")?);
        let (since, before) = *self.over_high.get_or_insert((now, throttles));
        (now >= since + SLOWDOWN_TIME && throttles > before).then_some(AlertKind::SlowedDown)
    }

    fn thrashes(
        &mut self,
        reading: &Reading,
        cgroup: &[u8],
        node: &impl Node,
        mapped_data_kb: u64,
    ) -> Option<AlertKind> {
        let limit_kb =
            reading.lowest_limit_kb().filter(|_| reading.has_limit && reading.is_near_a_limit());
        let Some(limit_kb) = limit_kb else {
            self.window = None;
            return None;
        };
        let now = node.now();
        if self.window.is_some_and(|it| now < it.start + THRASH_WINDOW) {
            return None;
        }
        let mut next = Window {
            start: now,
            activity: reading.activity,
            stalled: node.stalled(cgroup),
            run: 0,
            refaulted_before_kb: reading.activity.refaulted_kb,
        };
        let mut is_sure = false;
        if let Some(last) = self.window {
            let is_full = reading.memory.held_kb() >= limit_kb - limit_kb / 8;
            let has_thrashed = last.has_thrashed_until(&next, is_full);
            let maps_too_much = mapped_data_kb > reading.cached_files_kb()
                && reading.mapped_files_kb() >= reading.cached_files_kb() / 4;
            if has_thrashed || (maps_too_much && last.has_read_again_until(&next)) {
                (next.run, next.refaulted_before_kb) = (last.run + 1, last.refaulted_before_kb);
            }
            // One pass over a file that another job has dropped is no loop.
            let read_again_kb = next.activity.refaulted_kb.saturating_sub(next.refaulted_before_kb);
            is_sure = has_thrashed || read_again_kb > mapped_data_kb;
        }
        self.window = Some(next);
        (next.run >= THRASH_WINDOWS && is_sure)
            .then(|| AlertKind::Thrashes { held_kb: reading.most_need_kb() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figures are those of one second.
    fn thrashes(
        major_faults: u64,
        refaults: Option<u64>,
        stalled_ms: Option<u64>,
        is_full: bool,
    ) -> bool {
        let start = Instant::now();
        let after = |seconds: u64| Window {
            start: start + Duration::from_secs(seconds),
            activity: Activity {
                major_faults: major_faults * seconds,
                refaults: refaults.map(|count| count * seconds),
                ..Activity::default()
            },
            stalled: stalled_ms.map(|ms| Duration::from_millis(ms * seconds)),
            run: 0,
            refaulted_before_kb: 0,
        };
        after(0).has_thrashed_until(&after(5), is_full)
    }

    #[test]
    fn random_reads_thrash_with_or_without_read_ahead_and_pressure() {
        assert!(thrashes(20, Some(40_000), Some(390), false));
        assert!(thrashes(1700, Some(1700), Some(65), false));
        assert!(thrashes(1700, Some(1700), None, false));
        assert!(thrashes(20, Some(40_000), None, true));
    }

    #[test]
    fn streaming_first_reads_and_a_few_faults_do_not() {
        assert!(!thrashes(0, Some(90_000), Some(130), true));
        assert!(!thrashes(1700, Some(0), Some(65), true));
        assert!(!thrashes(100, Some(100), Some(10), true));
        assert!(!thrashes(1700, None, None, false));
        assert!(!thrashes(100, Some(100), None, false));
    }
}
