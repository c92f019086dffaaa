//! What each earlier job says of the next one's need.

use super::{Learner, PastRun};
use crate::estimate::percent;
use std::collections::HashMap;

const RECENT_JOBS: usize = 64;
const NEAREST_JOBS: usize = 8;
const LEAST_MARGIN_PERCENT: u64 = 3;
const EXTRA_KB: u64 = 32 << 10;
/// With one sample. It falls with the square of their number.
const FIRST_MARGIN_PERCENT: u64 = 25;
/// Below this correlation, the input's size says too little.
const LEAST_CORRELATION: f64 = 0.5;
/// Inputs of one size say nothing of one that is so many times larger.
const UNLIKE_INPUT: u64 = 8;

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub need_kb: u64,
    pub seconds: f64,
    input_kb: Option<u64>,
}

pub struct Samples {
    /// The smallest need comes first.
    all: Vec<Sample>,
    pub follow_the_input: bool,
    pub are_unlike_the_input: bool,
}

pub fn with_least_margin(kb: u64) -> u64 {
    percent(kb, 100 + LEAST_MARGIN_PERCENT).saturating_add(EXTRA_KB)
}

/// One for each job that succeeded or was short of memory, newest first.
fn of_each_job(runs: &[PastRun]) -> Vec<Sample> {
    let (mut all, mut retried) = (Vec::<Sample>::new(), HashMap::<u32, (usize, u64)>::new());
    for run in runs.iter().rev().filter(|it| it.has_succeeded() || it.next_kb().is_some()) {
        if let Some(&(place, later_kb)) = retried.get(&run.job) {
            // A success that used less than the short run had does not show what that run needed.
            if run.next_kb().is_some() && all[place].need_kb < run.had_kb - run.had_kb / 4 {
                all[place].need_kb = later_kb;
            }
            all[place].need_kb = all[place].need_kb.max(run.next_kb().map_or(0, |_| run.had_kb));
            continue;
        }
        if run.restarts > 0 {
            retried.insert(run.job, (all.len(), run.had_kb));
        }
        let between = |next_kb: u64| (run.had_kb as f64 * next_kb as f64).sqrt() as u64;
        let need_kb = run.next_kb().map_or(run.used_kb, between);
        all.push(Sample { need_kb, seconds: run.seconds as f64 + 1.0, input_kb: run.input_kb });
    }
    all
}

/// Of the line through their inputs and needs, or 0.
fn slope(samples: &[Sample]) -> f64 {
    let points = || samples.iter().map(|it| (it.input_kb.unwrap_or(0) as f64, it.need_kb as f64));
    let count = samples.len() as f64;
    let (mean_x, mean_y) =
        points().fold((0.0, 0.0), |sum, (x, y)| (sum.0 + x / count, sum.1 + y / count));
    let sum = |term: fn(f64, f64) -> f64| {
        points().map(|(x, y)| term(x - mean_x, y - mean_y)).sum::<f64>()
    };
    let (xx, yy, xy) = (sum(|x, _| x * x), sum(|_, y| y * y), sum(|x, y| x * y));
    if xx >= 1.0 && xy > LEAST_CORRELATION * (xx * yy).sqrt() { xy / xx } else { 0.0 }
}

impl Samples {
    pub fn new(Learner { runs, request_kb, input_kb }: &Learner<'_>) -> Self {
        let all = of_each_job(runs);
        let has_inputs = runs.iter().any(|it| it.has_succeeded() && it.input_kb.is_some());
        let mut samples = match input_kb.filter(|_| has_inputs) {
            Some(kb) => Self::nearest(all, kb),
            None => Self::recent(all, *request_kb),
        };
        samples.all.sort_by_key(|it| it.need_kb);
        samples
    }

    /// Whether to go above the request depends on rare large jobs, so then all jobs count.
    fn recent(mut all: Vec<Sample>, request_kb: u64) -> Self {
        if all.iter().take(RECENT_JOBS).all(|it| it.need_kb <= request_kb) {
            all.truncate(RECENT_JOBS);
        }
        Self { all, follow_the_input: false, are_unlike_the_input: false }
    }

    /// Those with the most similar inputs, each moved along their line to this input.
    fn nearest(mut all: Vec<Sample>, input_kb: u64) -> Self {
        all.retain(|it| it.input_kb.is_some());
        let input = |it: &Sample| it.input_kb.unwrap_or(0);
        let (least_kb, most_kb) =
            all.iter().map(input).fold((u64::MAX, 0), |(a, b), kb| (a.min(kb), b.max(kb)));
        let distance =
            |it: &Sample| ((input(it) as f64 + 1024.0) / (input_kb as f64 + 1024.0)).ln().abs();
        all.sort_by(|a, b| distance(a).total_cmp(&distance(b)));
        all.truncate(NEAREST_JOBS);
        let (slope, lowest_kb) = (slope(&all), all.iter().map(|it| it.need_kb).min().unwrap_or(0));
        for sample in &mut all {
            let moved_kb = sample.need_kb as f64 + slope * (input_kb as f64 - input(sample) as f64);
            sample.need_kb = lowest_kb.max(moved_kb as u64);
        }
        let are_unlike_the_input =
            most_kb <= percent(least_kb, 110) && input_kb / UNLIKE_INPUT > most_kb.max(128);
        Self { all, follow_the_input: true, are_unlike_the_input }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Sample> {
        self.all.iter()
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn mean_seconds(&self) -> f64 {
        self.iter().map(|it| it.seconds).sum::<f64>() / self.len() as f64
    }

    pub fn fit_into(&self, kb: u64) -> bool {
        self.all.last().is_none_or(|it| it.need_kb <= kb)
    }

    /// The margin is larger where the samples are few, or far apart.
    pub fn with_margin(&self, kb: u64) -> u64 {
        let (count, need_kb) = (self.len(), |at: usize| self.all[at].need_kb);
        let spread_kb = (need_kb(count - 1) - need_kb(count / 2)) as f64 / (count as f64).sqrt();
        let for_few_kb = percent(kb, FIRST_MARGIN_PERCENT) / (count * count) as u64;
        let margin_kb = (spread_kb as u64).min(kb).max(for_few_kb);
        with_least_margin(kb).max(kb.saturating_add(margin_kb).saturating_add(EXTRA_KB))
    }

    /// 0 with no samples.
    pub fn size_for_all(&self) -> u64 {
        self.all.last().map_or(0, |it| self.with_margin(it.need_kb))
    }
}
