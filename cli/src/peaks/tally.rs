//! Sums up requests and peaks by some keys.

use crate::args::PeaksBy;
use crate::recent::Recent;
use crate::terminal::shown;
use crate::users;
use foldhash::fast::RandomState;
use indexmap::{IndexMap, IndexSet};
use oomreport::{Need, PeakRecord};
use std::io::Write;

const KB_SECONDS_PER_GIB_HOUR: f64 = (1 << 20) as f64 * 3600.0;
/// Of each run outside Slurm.
const NO_JOB: usize = 0;
const IDS_TOGETHER: usize = 32;
/// Between the values of a row's keys. No UTF-8 text has it.
const SEPARATOR: u8 = 0xff;

/// A line counts for as long as its job ran on that node.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub jobs: u64,
    seconds: f64,
    /// In kB-seconds. A job can hold more than it asked for, so the third is not the difference.
    asked: f64,
    held: f64,
    unused: f64,
    pub largest_peak_kb: u64,
    need: Need,
}

pub struct Row {
    pub keys: Vec<(PeaksBy, Option<String>)>,
    pub sums: Sums,
}

pub struct Tally {
    pub by: Vec<PeaksBy>,
    rows: IndexMap<Box<[u8]>, Sums, RandomState>,
    /// A job has a line for each node and run. This has the row that it was last counted in, from 1, for ids side by side.
    counted_in: Recent<[u32; IDS_TOGETHER]>,
    key: Vec<u8>,
}

impl PeaksBy {
    pub fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Account => "account",
            Self::Partition => "partition",
            Self::Name => "name",
            Self::Job => "job",
            Self::Node => "node",
        }
    }

    fn append_value(self, peak: &PeakRecord, key: &mut Vec<u8>) {
        let mut text =
            |text: &Option<String>| key.write_all(text.as_deref().unwrap_or_default().as_bytes());
        // Writing to a `Vec` cannot fail.
        let _ = match (self, peak.array_job.zip(peak.array_task)) {
            (Self::User, _) => write!(key, "{}", peak.uid),
            (Self::Job, Some((array, index))) => write!(key, "{array}_{index}"),
            (Self::Job, None) => write!(key, "{}", peak.job),
            (Self::Node, _) => write!(key, "{}", peak.node),
            (Self::Account, _) => text(&peak.account),
            (Self::Partition, _) => text(&peak.partition),
            (Self::Name, _) => text(&peak.name),
        };
    }
}

impl Sums {
    pub fn of(peak: &PeakRecord) -> Self {
        let seconds = peak.run_time_s.unwrap_or(0).max(1) as f64;
        let asked_kb =
            peak.allocated_kb.filter(|&kb| kb > 0).or(peak.limit_kb).unwrap_or(peak.peak_kb);
        Self {
            jobs: 0,
            seconds,
            asked: asked_kb as f64 * seconds,
            held: peak.peak_kb as f64 * seconds,
            unused: asked_kb.saturating_sub(peak.peak_kb) as f64 * seconds,
            largest_peak_kb: peak.peak_kb,
            need: peak.evidence().into(),
        }
    }

    fn add(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.seconds += other.seconds;
        self.asked += other.asked;
        self.held += other.held;
        self.unused += other.unused;
        self.largest_peak_kb = self.largest_peak_kb.max(other.largest_peak_kb);
        self.need = self.need.and(other.need);
    }

    /// What was asked for, held at the peak, and left unused.
    pub fn gib_hours(&self) -> [f64; 3] {
        [self.asked, self.held, self.unused].map(|it| it / KB_SECONDS_PER_GIB_HOUR)
    }

    /// Of the request and of the peak, on one node.
    pub fn means_kb(&self) -> [u64; 2] {
        [self.asked, self.held].map(|it| (it / self.seconds).round() as u64)
    }

    pub fn used_percent(&self) -> f64 {
        if self.asked > 0.0 { 100.0 * (self.asked - self.unused) / self.asked } else { 100.0 }
    }

    /// A size per node that all of its jobs would have fitted into.
    pub fn enough_kb(&self) -> Option<u64> {
        self.need.size_per_node().filter(|it| it.is_enough).map(|it| it.total_kb)
    }
}

impl Row {
    pub fn uid(&self) -> Option<u32> {
        self.keys.iter().find(|(by, _)| *by == PeaksBy::User)?.1.as_ref()?.parse().ok()
    }

    pub fn labels(&self) -> impl Iterator<Item = (&'static str, Option<String>)> {
        self.keys.iter().map(|(by, value)| {
            (
                by.word(),
                if *by == PeaksBy::User {
                    self.uid().map(users::name_or_uid)
                } else {
                    value.clone()
                },
            )
        })
    }

    pub fn cells(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.labels().map(|(key, label)| (key, label.unwrap_or("(unknown)".into())))
    }
}

impl Tally {
    pub fn new(by: &[PeaksBy]) -> Self {
        let by = Vec::from_iter(IndexSet::<_>::from_iter(by.iter().copied()));
        Self { by, rows: IndexMap::default(), counted_in: Recent::new(110_000), key: Vec::new() }
    }

    pub fn add(&mut self, peak: &PeakRecord) {
        self.key.clear();
        for by in &self.by {
            by.append_value(peak, &mut self.key);
            self.key.push(SEPARATOR);
        }
        let place = self
            .rows
            .get_index_of(&self.key[..])
            .unwrap_or_else(|| self.rows.insert_full(self.key[..].into(), Sums::default()).0);
        let node = self.by.contains(&PeaksBy::Node).then_some(&peak.node);
        let (job, row) = (peak.job as usize, place as u32 + 1);
        let counted_in = &mut self.counted_in.entry((node, job / IDS_TOGETHER))[job % IDS_TOGETHER];
        let jobs = u64::from(std::mem::replace(counted_in, row) != row || job == NO_JOB);
        self.rows[place].add(Sums { jobs, ..Sums::of(peak) });
    }

    /// Puts the most unused memory first. Nothing may be added after it.
    pub fn sorted(mut self) -> Self {
        self.rows.sort_unstable_by(|a, its, b, others| {
            others.unused.total_cmp(&its.unused).then(a.cmp(b))
        });
        self
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row> + Clone {
        self.rows.iter().map(|(key, &sums)| {
            let values = key
                .split(|&byte| byte == SEPARATOR)
                .map(|value| (!value.is_empty()).then(|| shown(value)));
            Row { keys: self.by.iter().copied().zip(values).collect(), sums }
        })
    }
}

pub fn gib_hours(amount: f64) -> String {
    format!("{amount:.0$}", [100.0, 1.0, 0.1].iter().filter(|&&from| amount < from).count())
}
