//! Turns the timestamps of the kernel's log into instants.
//!
//! The log has a clock of its own, which user space cannot read. It starts with the monotonic clock,
//! and drifts from it because NTP steers only that one. A record's age when it is read is the drift
//! plus our delay. So the youngest record bounds the drift, and so does the uptime.

use nix::time::{ClockId, clock_gettime};
use std::time::{Duration, Instant};

/// NTP changes a clock's rate by 1 in 2,000 at most.
const DRIFT_DIVISOR: i64 = 2000;

/// A reading of the monotonic clock, in both forms.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    instant: Instant,
    uptime_us: i64,
}

impl Now {
    pub fn read() -> Self {
        let uptime = clock_gettime(ClockId::CLOCK_MONOTONIC).map(Duration::from);
        Self { instant: Instant::now(), uptime_us: uptime.unwrap_or_default().as_micros() as i64 }
    }
}

#[derive(Debug, Default)]
pub struct LogClock {
    /// The most that the log's clock can be behind, and the uptime at which that was so.
    drift_bound: Option<(i64, i64)>,
}

impl LogClock {
    fn drift_us(&self, now: Now) -> i64 {
        let (bound, then) = self.drift_bound.unwrap_or((0, 0));
        bound + (now.uptime_us - then) / DRIFT_DIVISOR
    }

    /// A record with this timestamp has been read.
    pub fn observe(&mut self, stamp_us: u64, now: Now) {
        let age_us = now.uptime_us.saturating_sub_unsigned(stamp_us);
        self.drift_bound = Some((age_us.min(self.drift_us(now)), now.uptime_us));
    }

    /// When a record was written that was not yet in the log at `not_before`.
    pub fn instant_of(&self, stamp_us: u64, not_before: Instant, now: Now) -> Instant {
        let age_us = now.uptime_us.saturating_sub_unsigned(stamp_us) - self.drift_us(now);
        let age = Duration::from_micros(age_us.try_into().unwrap_or(0));
        now.instant.checked_sub(age).map_or(not_before, |instant| instant.max(not_before))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000;

    /// How many seconds ago the first of some records was written, which are all read at once.
    fn age(uptime: i64, stamps: &[i64]) -> u64 {
        let start = Instant::now();
        let instant = start + Duration::from_secs(1000);
        let (mut clock, now) = (LogClock::default(), Now { instant, uptime_us: uptime * SECOND });
        stamps.iter().for_each(|stamp| clock.observe((stamp * SECOND) as u64, now));
        (instant - clock.instant_of((stamps[0] * SECOND) as u64, start, now)).as_secs_f64().round()
            as u64
    }

    #[test]
    fn a_record_that_is_read_late_keeps_its_time() {
        assert_eq!(age(600, &[562]), 38);
    }

    #[test]
    fn drift_in_either_direction_is_no_age() {
        assert_eq!(age(9_000_000, &[8_999_900]), 0);
        assert_eq!(age(9_000_000, &[8_999_862, 8_999_900]), 38);
        assert_eq!(age(9_000_000, &[9_000_062, 9_000_100]), 38);
    }
}
