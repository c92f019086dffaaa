//! What a cgroup held over time, in bounded memory, and the shape of its last growth.

use oomreport::Growth;
use std::time::{Duration, Instant};

const MAX_POINTS: usize = 64;
/// Growth that takes less is called sudden.
const SHORTEST_STEADY: Duration = Duration::from_millis(1500);
/// Growth that takes more counts as steady however small it is.
const LONG_STEADY: Duration = Duration::from_secs(60);
/// Two samples that lie further apart do not show how the memory grew between them.
const LONGEST_SUDDEN: Duration = Duration::from_secs(5);
const OLDEST_STATISTICS: Duration = Duration::from_secs(2);
const FEWEST_STEADY_POINTS: usize = 4;

#[derive(Clone, Copy, Debug)]
struct Point {
    at: Instant,
    kb: u64,
    /// While cached files fill the limit, only the statistics show growth, and nothing shows their age.
    may_be_old: bool,
}

#[derive(Debug, Default)]
pub struct History(Vec<Point>);

pub fn ms(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

impl History {
    /// A stretch that stays within `noise_kb` is kept as its two ends.
    pub(crate) fn add(&mut self, at: Instant, kb: u64, may_be_old: bool, noise_kb: u64) {
        let points = &mut self.0;
        if let [.., start, end] = points[..]
            && start.kb.abs_diff(end.kb).max(start.kb.abs_diff(kb)) < noise_kb
        {
            points.pop();
        }
        points.push(Point { at, kb, may_be_old });
        if points.len() > MAX_POINTS {
            let rise_across = |&index: &usize| points[index - 1].kb.abs_diff(points[index + 1].kb);
            let least_telling = (1..MAX_POINTS / 4 * 3).min_by_key(rise_across);
            points.remove(least_telling.unwrap_or(1));
        }
    }

    fn before(&self, time: Instant) -> &[Point] {
        &self.0[..self.0.partition_point(|point| point.at < time)]
    }

    /// The last time before `time` at which it was seen to hold at most so much.
    pub fn last_at_most(&self, kb: u64, time: Instant) -> Option<Instant> {
        self.before(time).iter().rfind(|point| point.kb <= kb).map(|point| point.at)
    }

    /// How it came to its limit at that time.
    pub fn growth(&self, limit_kb: u64, killed_at: Instant) -> Option<Growth> {
        let (points, end) =
            (self.before(killed_at), Point { at: killed_at, kb: limit_kb, may_be_old: false });
        // A job can linger just under its limit, while the kernel drops its last cached files.
        let arrival = points.iter().rposition(|point| point.kb < limit_kb - limit_kb / 16);
        let before_it = arrival.and_then(|last| points.get(..last + 2)?.split_last());
        longest_steady(points, end)
            .or_else(|| before_it.and_then(|(&end, points)| longest_steady(points, end)))
            .or_else(|| sudden(points, end))
    }
}

fn longest_steady(points: &[Point], end: Point) -> Option<Growth> {
    (0..points.len()).find_map(|first| steady(&points[first..], end))
}

/// Whether all points lie near the straight line to the end, with no large step between two.
fn steady(points: &[Point], end: Point) -> Option<Growth> {
    let first = points.first()?;
    let (kb, time) = (end.kb.checked_sub(first.kb)?, end.at - first.at);
    let least_kb = if time >= LONG_STEADY { end.kb / 32 } else { end.kb / 4 };
    let is_on_the_line = |point: &Point| {
        let expected = first.kb + (kb as f64 * (point.at - first.at).div_duration_f64(time)) as u64;
        point.kb.abs_diff(expected) <= kb / 6
    };
    let followers = points.iter().skip(1).chain([&end]);
    let is_even =
        points.iter().zip(followers).all(|(one, next)| one.kb.abs_diff(next.kb) <= kb / 2);
    // Old statistics shift the points in time, which must be small beside the whole.
    let shortest = if first.may_be_old { OLDEST_STATISTICS * 5 } else { SHORTEST_STEADY };
    let is_enough = points.len() >= FEWEST_STEADY_POINTS && time >= shortest && kb >= least_kb;
    (is_enough && is_even && points.iter().all(is_on_the_line))
        .then_some(Growth::Steady { kb, ms: ms(time) })
}

fn sudden(points: &[Point], end: Point) -> Option<Growth> {
    let recent = points.iter().rev().take_while(|point| end.at - point.at <= SHORTEST_STEADY);
    let lowest_kb = recent.clone().chain(points.last()).map(|point| point.kb).min()?;
    let start = points.iter().rfind(|point| point.kb <= lowest_kb + end.kb / 32)?;
    let kb = end.kb.checked_sub(start.kb).filter(|&kb| kb >= end.kb / 4)?;
    let time =
        end.at - start.at + if start.may_be_old { OLDEST_STATISTICS } else { Duration::ZERO };
    (time <= LONGEST_SUDDEN).then_some(Growth::Sudden { kb, ms: ms(time) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A job with a limit of 1,000 MiB, sampled ten times a second, and killed a moment later.
    fn growth(tenths: u64, mib_at: impl Fn(u64) -> u64) -> Option<Growth> {
        let (start, mut history) = (Instant::now(), History::default());
        let at = |tenth: u64| start + Duration::from_millis(tenth * 100);
        for tenth in 0..tenths {
            history.add(at(tenth), mib_at(tenth) << 10, false, 4 << 10);
            assert!(history.0.len() <= MAX_POINTS);
        }
        history.growth(1000 << 10, at(tenths))
    }

    fn mib_a_minute(growth: Option<Growth>) -> u64 {
        let Some(Growth::Steady { kb, ms }) = growth else { panic!("{growth:?}") };
        (kb * 60_000 / ms + 512) >> 10
    }

    #[test]
    fn a_leak_has_its_rate_also_after_a_quick_start() {
        assert_eq!(mib_a_minute(growth(1000, |tenth| tenth)), 600);
        let after_loading = |tenth: u64| (tenth * 20).min(800) + tenth / 600;
        assert_eq!(mib_a_minute(growth(120_000, after_loading)), 1);
    }

    #[test]
    fn a_leak_stays_one_when_the_job_lingers_at_its_limit() {
        assert_eq!(mib_a_minute(growth(600, |tenth| (tenth * 20).min(985))), 12_000);
    }

    #[test]
    fn a_jump_after_a_long_rest_is_sudden() {
        let jump = growth(6000, |tenth| if tenth < 5998 { 100 } else { 700 });
        assert_eq!(jump, Some(Growth::Sudden { kb: 900 << 10, ms: 300 }));
    }

    #[test]
    fn a_job_that_was_always_nearly_full_has_no_shape() {
        assert_eq!(growth(600, |tenth| 950 + tenth % 3 * 10), None);
        assert_eq!(growth(0, |_| 0), None);
    }
}
