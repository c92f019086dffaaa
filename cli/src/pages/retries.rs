//! What became of the jobs that ran again with more memory. Such a job has runs with several limits under one id.

use super::charts::{Bar, bars};
use crate::terminal::counted;
use maud::{Markup, html};
use oomreport::{Cause, PeakRecord, Victim};
use std::collections::HashMap;

/// Of a run's nodes, the worst end counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Unknown,
    Succeeded,
    Failed,
    Killed,
}

const ENDS: [(End, &str); 4] = [
    (End::Succeeded, "Succeeded with more memory"),
    (End::Killed, "Ran out of memory again"),
    (End::Failed, "Failed for another reason"),
    (End::Unknown, "Ended in a way that is not known"),
];

/// A run, in the order of the runs: how often the job had been requeued, its limit and its end.
type Run = (u32, u64, End);

#[derive(Default)]
pub struct Retries {
    /// Each job's first and last run.
    jobs: HashMap<u32, (Run, Run)>,
    has_peaks: bool,
}

impl Retries {
    fn add(&mut self, job: u32, run: Run) {
        let (first, last) = self.jobs.entry(job).or_insert((run, run));
        (*first, *last) = (run.min(*first), run.max(*last));
    }

    pub fn add_kill(&mut self, Victim { record, facts }: &Victim) {
        let limit_kb =
            facts.job_limit_kb.or(record.limit_kb.filter(|_| record.cause == Cause::JobLimit));
        if let Some((job, limit_kb)) = record.job.zip(limit_kb) {
            self.add(job, (facts.restarts.unwrap_or(0), limit_kb, End::Killed));
        }
    }

    pub fn add_peak(&mut self, peak: &PeakRecord) {
        self.has_peaks = true;
        let end = match peak.succeeded {
            _ if peak.kills > Some(0) => End::Killed,
            Some(true) => End::Succeeded,
            Some(false) => End::Failed,
            None => End::Unknown,
        };
        let restarts = peak.restarts.unwrap_or(0);
        if let Some(limit_kb) = peak.limit_kb.filter(|_| restarts > 0 || end > End::Succeeded) {
            self.add(peak.job, (restarts, limit_kb, end));
        }
    }

    pub fn section(&self) -> Markup {
        let has_grown = |&&((before, old_kb, _), (after, new_kb, _)): &&(Run, Run)| {
            after > before && new_kb > old_kb
        };
        let with_end = |end| {
            self.jobs.values().filter(has_grown).filter(|(_, last)| last.2 == end).count() as u64
        };
        let ends =
            ENDS.iter().map(|&(end, label)| (label, with_end(end))).filter(|&(_, jobs)| jobs > 0);
        let ends = Vec::from_iter(
            ends.map(|(label, jobs)| Bar::new(label, jobs as f64, counted(jobs, "job"))),
        );
        html! {
            section {
                h2 { "Jobs that were retried" }
                p.place { "Jobs that ran again with more memory, by how their last run ended." }
                @if ends.is_empty() { p { "The input shows none." } } @else { (bars(&ends)) }
                @if !self.has_peaks { p { "A run that succeeds leaves no kill. To see those too, also give the files of peaks=." } }
            }
        }
    }
}
