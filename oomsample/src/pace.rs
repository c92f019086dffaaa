//! When to look next. There are three kinds of look, and only the last has a budget.
//!
//! - A *check* is one read for `--oom-warn`. It is never late for lack of budget.
//! - A *roll call* finds new processes, so that a victim's command is known.
//! - A *sample* follows the memory. Near the limit any pause can miss a sudden allocation, so there the pause
//!   follows from what a sample costs on this machine.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
/// A monitor that is as late again still warns a job that takes a second from the mark to its limit.
const CHECK_PAUSE: Duration = Duration::from_millis(400);
/// With the same delay, a process that has lived for 5 s has been seen.
const ROLL_CALL_PAUSE: Duration = Duration::from_secs(4);
/// The pause is at most this share of the time for which nothing has changed.
const CALM_DIVISOR: u32 = 8;

/// The shares of a core that sampling takes, each as one part in so many.
const CALM_SHARE: u32 = 3000;
const CHANGING_SHARE: u32 = 2000;
/// A changing job can spend ahead of that share: the cost of so many reads of a small file, but no more than this.
const CREDIT_READS: u32 = 5000;
const MOST_CREDIT: Duration = Duration::from_secs(1);
/// After the first quarter of its credit, it spends at this share.
const CREDIT_SHARE: u32 = 12;

/// The median of the latest measurements. A single one can be far too high, from the monitor's other work, or zero,
/// where the kernel corrects its clock for time that a hypervisor took.
#[derive(Debug, Default)]
struct UsualCost(VecDeque<Duration>);

impl UsualCost {
    const KEPT: usize = 9;

    fn add(&mut self, cost: Duration) {
        self.0.truncate(Self::KEPT - 1);
        self.0.push_front(cost);
    }

    fn get(&self) -> Option<Duration> {
        let mut costs = Vec::from(self.0.clone());
        costs.sort_unstable();
        costs.get(costs.len() / 2).copied()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    pub has_changed: bool,
    /// `None` if no limit is known.
    pub time_to_fill: Option<Duration>,
}

#[derive(Debug)]
pub struct Pace {
    next_sample: Instant,
    next_check: Option<Instant>,
    next_roll_call: Instant,
    longest_pause: Duration,
    started: Instant,
    first_task: Option<Instant>,
    calm_since: Instant,
    /// The time of the last sample, and the processor time that the monitor had used by then.
    last: Option<(Instant, Duration)>,
    /// Of one sample in which nothing has changed.
    calm_cost: UsualCost,
    was_calm: bool,
    small_read_cost: UsualCost,
    /// In seconds. Checks and roll calls can take it past the credit.
    debt: f64,
}

impl Pace {
    pub fn new(now: Instant, longest_pause: Duration) -> Self {
        Self {
            next_sample: now + SHORTEST_PAUSE,
            next_check: None,
            next_roll_call: now,
            longest_pause,
            started: now,
            first_task: None,
            calm_since: now,
            last: None,
            calm_cost: UsualCost::default(),
            was_calm: false,
            small_read_cost: UsualCost::default(),
            debt: 0.0,
        }
    }

    pub fn deadline(&self) -> Instant {
        self.next_check.map_or(self.next_sample, |check| check.min(self.next_sample))
    }

    /// Tasks run only when all have started, and then take about as long again to get going.
    pub fn note_task(&mut self, now: Instant) {
        let launch = now - *self.first_task.get_or_insert(now);
        self.next_sample = now + launch.max(SHORTEST_PAUSE).min(self.longest_pause);
        self.calm_since = self.next_sample;
    }

    pub fn hurry(&mut self, now: Instant) {
        self.next_sample = now;
    }

    pub fn age(&self, now: Instant) -> Duration {
        now - self.started
    }

    pub fn is_sample_due(&self, now: Instant) -> bool {
        now >= self.next_sample
    }

    pub fn is_roll_call_due(&self, now: Instant) -> bool {
        now >= self.next_roll_call
    }

    /// That shows how fast this machine is.
    pub fn note_small_read(&mut self, cost: Duration) {
        self.small_read_cost.add(cost);
    }

    /// In seconds.
    fn full_credit(&self) -> f64 {
        let credit = self.small_read_cost.get().map_or(MOST_CREDIT, |cost| cost * CREDIT_READS);
        credit.clamp(SHORTEST_PAUSE, MOST_CREDIT).as_secs_f64()
    }

    pub fn has_credit(&self) -> bool {
        self.debt < self.full_credit()
    }

    /// A young step starts its programs, so roll calls begin close together.
    /// For a peak they stay closer, since the last one must show nearly all of a short job's files.
    pub fn note_roll_call(&mut self, now: Instant, is_for_a_peak: bool) {
        let pause = (now - self.started) / if is_for_a_peak { 4 } else { 1 };
        self.next_roll_call = now + pause.clamp(SHORTEST_PAUSE, ROLL_CALL_PAUSE);
    }

    pub fn plan_a_check(&mut self, now: Instant, is_needed: bool) {
        self.next_check = is_needed.then(|| now + CHECK_PAUSE);
    }

    /// `used` is the monitor's processor time.
    pub fn plan(&mut self, now: Instant, used: Duration, outlook: Outlook) {
        let by_budget = now + self.pause(now, used, outlook);
        // A roll call that the job was too full for is tried again with the next sample.
        let roll_call =
            if self.next_roll_call > now { self.next_roll_call } else { now + ROLL_CALL_PAUSE / 4 };
        self.next_sample = by_budget.min(roll_call).min(now + self.longest_pause);
    }

    fn pause(&mut self, now: Instant, used: Duration, outlook: Outlook) -> Duration {
        let (then, used_then) = self.last.replace((now, used)).unwrap_or((now, used));
        let cost = used.saturating_sub(used_then);

        let (earned, full) = ((now - then) / CHANGING_SHARE, self.full_credit());
        self.debt = (self.debt + cost.as_secs_f64() - earned.as_secs_f64())
            .clamp(0.0, 2.0 * MOST_CREDIT.as_secs_f64());
        if outlook.has_changed {
            self.calm_since = now;
        } else if self.was_calm {
            self.calm_cost.add(cost);
        }
        self.was_calm = !outlook.has_changed;

        let calm = (now - self.calm_since) / CALM_DIVISOR;
        let affordable = self.calm_cost.get().map_or(calm, |cost| calm.min(cost * CALM_SHARE));
        let repayment = match self.debt {
            debt if debt >= full => (cost + Duration::from_secs_f64(debt - full)) * CHANGING_SHARE,
            debt if debt > full * 0.25 => cost * CREDIT_SHARE,
            _ => Duration::ZERO,
        };
        affordable
            .max(repayment)
            .max(outlook.time_to_fill.unwrap_or(Duration::MAX))
            .clamp(SHORTEST_PAUSE, ROLL_CALL_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a core, after an hour of samples that cost so much each.
    fn share(cost_us: u64, has_changed: bool) -> f64 {
        let (start, mut elapsed, mut used) = (Instant::now(), Duration::ZERO, Duration::ZERO);
        let mut pace = Pace::new(start, Duration::from_secs(30));
        while elapsed.as_secs() < 3600 {
            used += Duration::from_micros(cost_us);
            elapsed += pace.pause(
                start + elapsed,
                used,
                Outlook { has_changed, time_to_fill: Some(Duration::ZERO) },
            );
        }
        used.div_duration_f64(elapsed)
    }

    #[test]
    fn a_calm_job_at_its_limit_costs_the_same_share_on_any_machine() {
        for cost_us in [20, 200, 1000] {
            assert!((0.0003..0.0004).contains(&share(cost_us, false)), "{cost_us}");
        }
    }

    #[test]
    fn a_cost_that_was_measured_wrong_changes_neither_the_credit_nor_the_pace() {
        let outlook = Outlook { has_changed: false, time_to_fill: Some(Duration::ZERO) };
        for (wrong_at, wrong_us) in [(1, 0), (7, 0), (19, 0), (1, 5000), (19, 5000)] {
            let (start, mut used, mut pause) = (Instant::now(), Duration::ZERO, Duration::ZERO);
            let mut pace = Pace::new(start, Duration::from_secs(30));
            for count in 0..20 {
                let cost = Duration::from_micros(if count == wrong_at { wrong_us } else { 100 });
                used += cost;
                pace.note_small_read(cost);
                pause = pace.pause(start + Duration::from_secs(count), used, outlook);
            }
            assert_eq!((pace.full_credit(), pause.as_millis()), (0.5, 300), "{wrong_at}");
        }
    }

    #[test]
    fn a_job_that_never_rests_runs_out_of_credit() {
        assert!(share(2000, true) < 0.0011);
    }

    #[test]
    fn on_a_slow_machine_the_credit_outlasts_some_seconds_of_growth() {
        let (start, cost) = (Instant::now(), Duration::from_millis(10));
        let mut pace = Pace::new(start, Duration::from_secs(30));
        let outlook = Outlook { has_changed: true, time_to_fill: Some(Duration::ZERO) };
        let after = |now, count| now + pace.pause(now, cost * count, outlook);
        assert_eq!(((0..100).fold(start, after) - start).as_secs(), 9);
    }
}
