//! What a job is told before any kill: that it is near its limit, or that it is being slowed down.
//!
//! Every step's monitor sees the same job. A mark on its cgroup lets only one of them speak.

use crate::cgroups::{Hierarchy, Mark};
use crate::sampler::Gauge;
use std::time::{Duration, Instant};

/// A job above `memory.high` for so long is not just waiting for cached files to go.
const SLOWDOWN_TIME: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alert {
    /// `is_news` unless another step has said it. `has_crossed` unless it was so at the step's start.
    NearLimit {
        is_news: bool,
        has_crossed: bool,
    },
    /// There is no limit to warn of.
    NoLimit,
    SlowedDown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Warning {
    #[default]
    Starting,
    Armed,
    Given,
}

#[derive(Clone, Copy, Debug, Default)]
enum Slowdown {
    #[default]
    None,
    /// Above `memory.high` since then, when it had been throttled so many times.
    Suspected {
        since: Instant,
        throttles: u64,
    },
    Told,
}

/// The state of one gauge.
#[derive(Debug, Default)]
pub struct Alerts {
    warning: Warning,
    slowdown: Slowdown,
}

impl Alerts {
    /// Call it after each sample.
    pub fn check(
        &mut self,
        gauge: &Gauge,
        hierarchy: &Hierarchy,
        warn_percent: Option<u8>,
    ) -> Vec<Alert> {
        let near_limit =
            warn_percent.and_then(|percent| self.near_limit(gauge, hierarchy, percent));
        near_limit.into_iter().chain(self.slowed_down(gauge, hierarchy)).collect()
    }

    fn near_limit(&mut self, gauge: &Gauge, hierarchy: &Hierarchy, percent: u8) -> Option<Alert> {
        let (reading, cgroup) = (gauge.reading?, &gauge.cgroup);
        if !reading.has_limit {
            let is_first =
                std::mem::replace(&mut self.warning, Warning::Armed) == Warning::Starting;
            return (is_first && hierarchy.claim(cgroup, Mark::ToldOfNoLimit))
                .then_some(Alert::NoLimit);
        }
        let warn_kb = reading.lowest_limit_kb()?.saturating_mul(percent.into()).div_ceil(100);
        let is_well_below = reading.held_kb < warn_kb - warn_kb / 4;
        match self.warning {
            Warning::Starting | Warning::Armed if reading.held_kb >= warn_kb => {
                let has_crossed = self.warning == Warning::Armed;
                self.warning = Warning::Given;
                return Some(Alert::NearLimit {
                    is_news: hierarchy.claim(cgroup, Mark::Warned),
                    has_crossed,
                });
            }
            Warning::Starting | Warning::Given if is_well_below => {
                hierarchy.clear_mark(cgroup, Mark::Warned);
                self.warning = Warning::Armed;
            }
            Warning::Starting if hierarchy.has_mark(cgroup, Mark::Warned) => {
                self.warning = Warning::Given
            }
            Warning::Starting => self.warning = Warning::Armed,
            Warning::Armed | Warning::Given => {}
        }
        None
    }

    fn slowed_down(&mut self, gauge: &Gauge, hierarchy: &Hierarchy) -> Option<Alert> {
        let reading = gauge.reading?;
        let high_kb = reading.high_kb?;
        // With swap, the kernel keeps it just below.
        let is_over =
            reading.usage_kb >= high_kb - high_kb / 64 && reading.held_kb >= high_kb - high_kb / 16;
        let throttles = || hierarchy.throttles(&gauge.cgroup).ok();
        match self.slowdown {
            Slowdown::Told => {}
            _ if !is_over => self.slowdown = Slowdown::None,
            Slowdown::None => {
                self.slowdown =
                    Slowdown::Suspected { since: Instant::now(), throttles: throttles()? };
            }
            Slowdown::Suspected { since, throttles: before } => {
                if since.elapsed() >= SLOWDOWN_TIME && throttles()? > before {
                    self.slowdown = Slowdown::Told;
                    return hierarchy
                        .claim(&gauge.cgroup, Mark::ToldOfSlowdown)
                        .then_some(Alert::SlowedDown);
                }
            }
        }
        None
    }
}
