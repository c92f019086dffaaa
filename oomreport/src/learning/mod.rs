//! The size that a job's earlier runs teach, and the sizes of its retries. `docs/size.md` describes both rules.
//!
//! All sizes are requests, for one node.

mod samples;
mod wording;

pub use wording::Refusal;

use crate::estimate::{BLIND_PERCENT, MARGIN_PERCENT, percent};
use samples::{Samples, with_least_margin};

/// One run does not show how much the runs differ.
pub const LEAST_RUNS: usize = 2;
/// A lowered job's next retry after these gets the user's request.
pub const RETRIES_BELOW_THE_REQUEST: u32 = 2;
/// A kill that our size causes counts as so many reruns.
const COST_OF_OUR_KILL: f64 = 4.0;
/// A size closer to the request than this saves too little for its risk.
const MOST_PERCENT_OF_THE_REQUEST: u64 = 95;
/// A failure counts until so many later runs have succeeded.
const RUNS_TO_FORGET_A_FAILURE: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PastRun {
    pub job: u32,
    /// Above 0, it continues the earlier run with the same `job`.
    pub restarts: u32,
    pub had_kb: u64,
    /// Its peak's upper bound, its files in use and its spare room.
    pub used_kb: u64,
    pub seconds: u64,
    pub input_kb: Option<u64>,
    pub end: RunEnd,
    /// It had less than the user's request, by our doing.
    pub was_lowered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunEnd {
    Succeeded,
    /// It was short of memory, and runs again with that size.
    Requeued {
        next_kb: u64,
    },
    /// It was short of memory, and does not run again. It could have got that size.
    Short {
        next_kb: u64,
    },
    /// It crashed, or reached its time limit.
    Failed,
    Cancelled,
}

/// A job that is to get a size.
#[derive(Clone, Copy, Debug)]
pub struct Learner<'a> {
    /// With the same key and request, oldest first.
    pub runs: &'a [PastRun],
    pub request_kb: u64,
    pub input_kb: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Learnt {
    /// In whole MiB.
    pub kb: u64,
    pub basis: Basis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    TooFewRuns {
        count: usize,
    },
    /// The earlier inputs all had one size, far below this one.
    UnlikeInput,
    Runs {
        count: usize,
        by_input: bool,
    },
    AfterAShortage {
        had_kb: u64,
    },
    /// A lowered job did not finish with that size.
    AfterAFailure {
        had_kb: u64,
    },
}

impl PastRun {
    pub fn has_succeeded(&self) -> bool {
        self.end == RunEnd::Succeeded
    }

    fn next_kb(&self) -> Option<u64> {
        match self.end {
            RunEnd::Requeued { next_kb } | RunEnd::Short { next_kb } => Some(next_kb),
            _ => None,
        }
    }

    /// Our size may have cost its user this job.
    pub fn is_lost(&self) -> bool {
        self.was_lowered && matches!(self.end, RunEnd::Short { .. } | RunEnd::Failed)
    }
}

impl Learner<'_> {
    /// For a job's first run. It is the request where the runs teach nothing else.
    pub fn size(&self) -> Learnt {
        let floors = self.floor_after_a_shortage().into_iter().chain(self.floors_after_failures());
        let Learnt { kb, basis } =
            floors.fold(self.by_the_samples(), |best, it| if it.kb > best.kb { it } else { best });
        // Above the request, only a size that Slurm has allowed is sure to start.
        let allowed = self.runs.iter().map(|it| it.had_kb.max(it.next_kb().unwrap_or(0)));
        let most_kb = allowed.fold(self.request_kb, u64::max);
        Learnt { kb: self.rounded(kb).min(most_kb), basis }
    }

    /// For a job that was short of memory with `had_kb`, after so many earlier retries.
    pub fn retry_size(&self, had_kb: u64, retries: u32) -> u64 {
        self.step(had_kb, retries, Samples::new(self).size_for_all())
    }

    /// Most kills are near misses, so the first step is small. The second goes at least halfway to the request, as a ratio.
    fn step(&self, had_kb: u64, retries: u32, for_all_kb: u64) -> u64 {
        let (blind_kb, request_kb) = (percent(had_kb, BLIND_PERCENT), self.request_kb);
        let kb = match retries {
            _ if had_kb >= request_kb => return blind_kb,
            0 => percent(had_kb, MARGIN_PERCENT),
            1..RETRIES_BELOW_THE_REQUEST => {
                blind_kb.max((had_kb as f64 * request_kb as f64).sqrt() as u64)
            }
            _ => request_kb,
        };
        self.rounded(kb.max(for_all_kb)).min(request_kb)
    }

    /// To whole MiB, or to the request if that is near.
    pub fn rounded(&self, kb: u64) -> u64 {
        let near_the_request =
            percent(self.request_kb, MOST_PERCENT_OF_THE_REQUEST)..=self.request_kb;
        if near_the_request.contains(&kb) {
            self.request_kb
        } else {
            kb.div_ceil(1024).saturating_mul(1024)
        }
    }

    fn by_the_samples(&self) -> Learnt {
        let successes = || self.runs.iter().filter(|it| it.has_succeeded());
        let (count, samples) = (successes().count(), Samples::new(self));
        let has_a_like_input = |kb: u64| successes().any(|it| it.input_kb >= Some(kb / 2));
        let basis =
            Basis::Runs { count: count.min(samples.len()), by_input: samples.follow_the_input };
        if count < LEAST_RUNS && !self.input_kb.is_some_and(has_a_like_input) {
            return match count > 0 && !samples.fit_into(self.request_kb) {
                true => Learnt { kb: samples.size_for_all(), basis },
                false => Learnt { kb: self.request_kb, basis: Basis::TooFewRuns { count } },
            };
        }
        let kb = self.cheapest(&samples);
        if samples.are_unlike_the_input && kb < self.request_kb {
            return Learnt { kb: self.request_kb, basis: Basis::UnlikeInput };
        }
        Learnt { kb, basis }
    }

    /// The size with which the samples would have cost least, with their retries.
    fn cheapest(&self, samples: &Samples) -> u64 {
        let (for_all_kb, mean_seconds) = (samples.size_for_all(), samples.mean_seconds());
        let most_kb = if samples.fit_into(self.request_kb) { self.request_kb } else { u64::MAX };
        // The margin is for runs unlike the samples, so only those up to `fitting_kb` count as fitting.
        let cost = |first_kb: u64, fitting_kb: u64| -> f64 {
            let of_each = samples.iter().map(|sample| {
                let (mut kb, mut cost) = (first_kb, first_kb as f64 * sample.seconds);
                for retries in 0..u32::from(u8::MAX) {
                    if sample.need_kb <= if retries == 0 { fitting_kb } else { kb } {
                        break;
                    }
                    let weight = if kb < self.request_kb { COST_OF_OUR_KILL } else { 1.0 };
                    kb = self.step(kb, retries, for_all_kb);
                    // Also a short job waits in the queue again.
                    cost += weight * kb as f64 * sample.seconds.max(mean_seconds);
                }
                cost
            });
            of_each.sum()
        };
        let sizes =
            samples.iter().map(|it| (samples.with_margin(it.need_kb).min(most_kb), it.need_kb));
        let costs = sizes
            .chain([(self.request_kb, self.request_kb)])
            .map(|(kb, fitting_kb)| (cost(kb, fitting_kb) as u128, kb));
        costs.min().map_or(self.request_kb, |(_, kb)| kb)
    }

    /// It holds until another job has succeeded.
    fn floor_after_a_shortage(&self) -> Option<Learnt> {
        let last = self.runs.iter().rposition(PastRun::has_succeeded);
        let retried_job =
            last.map(|at| self.runs[at]).filter(|it| it.restarts > 0).map(|it| it.job);
        let is_recent =
            |&(at, run): &(usize, &PastRun)| Some(at) > last || Some(run.job) == retried_job;
        let floors = self.runs.iter().enumerate().filter(is_recent).filter_map(|(_, run)| {
            let kb = match run.end {
                RunEnd::Requeued { .. } => with_least_margin(run.had_kb),
                RunEnd::Short { next_kb } => next_kb,
                _ => return None,
            };
            Some(Learnt { kb, basis: Basis::AfterAShortage { had_kb: run.had_kb } })
        });
        floors.max_by_key(|it| it.kb)
    }

    /// Some programs fail by themselves at a lower limit. That was not the cause if a run with the request has failed too.
    fn floors_after_failures(&self) -> impl Iterator<Item = Learnt> {
        let lost = self.runs.iter().enumerate().filter(|(_, run)| run.is_lost());
        lost.filter_map(|(at, run)| {
            let later = &self.runs[at + 1..];
            let success = later.iter().position(|it| !it.was_lowered && it.has_succeeded());
            let can_work = self
                .runs
                .iter()
                .any(|it| it.has_succeeded() && it.had_kb <= percent(run.had_kb, MARGIN_PERCENT));
            let kb = match success {
                None => self.request_kb,
                Some(at)
                    if later[..at].iter().any(|it| !it.was_lowered && it.end == RunEnd::Failed) =>
                {
                    return None;
                }
                _ if later.iter().filter(|it| it.has_succeeded()).count()
                    >= RUNS_TO_FORGET_A_FAILURE =>
                {
                    return None;
                }
                _ if can_work => percent(run.had_kb, BLIND_PERCENT).min(self.request_kb),
                _ => self.request_kb,
            };
            Some(Learnt { kb, basis: Basis::AfterAFailure { had_kb: run.had_kb } })
        })
    }
}
