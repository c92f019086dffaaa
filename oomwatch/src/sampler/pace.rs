//! When to take the next sample: rarely while the limit is far, and never at much cost.
//!
//! Near the limit, any pause can miss a sudden allocation. There the pause follows from what a sample
//! costs on this machine.

use nix::time::{ClockId, clock_gettime};
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// The pause is at most this share of the time for which nothing has changed.
const CALM_DIVISOR: u32 = 8;
/// The shares of a core that sampling takes, each as one part in so many.
const CALM_SHARE: u32 = 3000;
const WARNING_SHARE: u32 = 300;
const CHANGING_SHARE: u32 = 1000;
/// What a changing job can spend ahead of that share; after the first quarter, at this share.
const FULL_CREDIT: Duration = Duration::from_secs(1);
const CREDIT_SHARE: u32 = 12;

#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    pub has_changed: bool,
    /// `None` if no limit is known.
    pub time_to_fill: Option<Duration>,
    pub must_warn: bool,
}

#[derive(Debug)]
pub struct Pace {
    pub next: Instant,
    longest_pause: Duration,
    first_task: Option<Instant>,
    calm_since: Instant,
    /// The time of the last sample, and the processor time that the monitor had used by then.
    last: Option<(Instant, Duration)>,
    /// Of one sample in which nothing has changed.
    calm_cost: Option<Duration>,
    was_calm: bool,
    credit: Duration,
}

impl Pace {
    pub fn new(longest_pause: Duration) -> Self {
        let now = Instant::now();
        Self {
            next: now + SHORTEST_PAUSE,
            longest_pause,
            first_task: None,
            calm_since: now,
            last: None,
            calm_cost: None,
            was_calm: false,
            credit: FULL_CREDIT,
        }
    }

    /// Tasks run only when all have started, and then take about as long again to get going.
    pub fn note_task(&mut self, now: Instant) {
        let launch = now - *self.first_task.get_or_insert(now);
        self.next = now + launch.max(SHORTEST_PAUSE).min(self.longest_pause);
        self.calm_since = self.next;
    }

    pub fn plan(&mut self, now: Instant, outlook: Outlook) {
        let used = clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
        self.next = now + self.pause(now, used.unwrap_or_default(), outlook);
    }

    fn pause(&mut self, now: Instant, used: Duration, outlook: Outlook) -> Duration {
        let (then, used_then) = self.last.replace((now, used)).unwrap_or((now, used));
        let cost = used.saturating_sub(used_then);
        let earned = (now - then) / CHANGING_SHARE;
        self.credit = (self.credit + earned).saturating_sub(cost).min(FULL_CREDIT);
        if outlook.has_changed {
            self.calm_since = now;
        } else if self.was_calm {
            // The monitor's other work, such as a report, must not count for much.
            let usual = self.calm_cost.unwrap_or(cost);
            self.calm_cost = Some((usual * 3 + cost.min(usual * 2)) / 4);
        }
        self.was_calm = !outlook.has_changed;

        let calm = (now - self.calm_since) / CALM_DIVISOR;
        let share = if outlook.must_warn { WARNING_SHARE } else { CALM_SHARE };
        let affordable = self.calm_cost.map_or(calm, |cost| calm.min(cost * share));
        let repayment = match self.credit {
            Duration::ZERO => cost * share.min(CHANGING_SHARE),
            credit if credit < FULL_CREDIT * 3 / 4 => cost * CREDIT_SHARE,
            _ => Duration::ZERO,
        };
        let needless = outlook.time_to_fill.unwrap_or((now - self.calm_since) * CALM_DIVISOR);
        affordable.max(repayment).max(needless).max(SHORTEST_PAUSE).min(self.longest_pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a core and the last pause, after an hour of samples that cost so much each.
    fn hour(cost_us: u64, has_changed: bool, fill_ms: u64) -> (f64, Duration) {
        let mut pace = Pace::new(Duration::from_secs(30));
        let time_to_fill = Some(Duration::from_millis(fill_ms));
        let outlook = Outlook { has_changed, time_to_fill, must_warn: false };
        let (start, mut elapsed, mut used) = (Instant::now(), Duration::ZERO, Duration::ZERO);
        loop {
            used += Duration::from_micros(cost_us);
            let pause = pace.pause(start + elapsed, used, outlook);
            elapsed += pause;
            if elapsed.as_secs() > 3600 {
                return (used.div_duration_f64(elapsed), pause);
            }
        }
    }

    #[test]
    fn a_calm_job_at_its_limit_costs_the_same_share_on_any_machine() {
        for cost_us in [20, 200, 2000] {
            assert!((0.0003..0.0004).contains(&hour(cost_us, false, 0).0), "{cost_us}");
        }
    }

    #[test]
    fn a_job_that_never_rests_runs_out_of_credit() {
        assert!(hour(2000, true, 0).0 < 0.0013);
    }

    #[test]
    fn on_a_slow_machine_the_credit_outlasts_some_seconds_of_growth() {
        let (mut pace, cost) = (Pace::new(Duration::from_secs(30)), Duration::from_millis(10));
        let outlook =
            Outlook { has_changed: true, time_to_fill: Some(Duration::ZERO), must_warn: false };
        let start = Instant::now();
        let after = |now, count| now + pace.pause(now, cost * count, outlook);
        let taken = (0..100).fold(start, after) - start;
        assert_eq!(taken.as_secs(), 9);
    }

    #[test]
    fn a_far_limit_means_long_pauses_up_to_the_longest() {
        assert_eq!(hour(50, true, 10_600).1, Duration::from_millis(10_600));
        assert_eq!(hour(50, false, 500_000).1, Duration::from_secs(30));
    }
}
