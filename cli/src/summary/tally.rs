//! Counts kills and jobs by some keys. A row is small, since there can be one for each job.

use crate::args::By;
use crate::users;
use indexmap::{IndexMap, IndexSet};
use jiff::Timestamp;
use oomreport::{Cause, Record};
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Number(u32),
    /// Its place in `Tally::texts`.
    Text(u32),
    Unknown,
}

/// In the order of `Tally::by`.
type Key = [Part; 5];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value<'a> {
    Number(u32),
    Element { array: u32, index: u32, job: u32 },
    Text(&'a str),
    Unknown,
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// In the order of `Cause::ALL`.
    by_cause: [u32; 6],
    /// Without kills whose job is not known.
    pub jobs: u32,
    pub largest_rss_kb: Option<u64>,
    pub last: Option<Timestamp>,
}

pub struct Row<'a> {
    pub values: Vec<(By, Value<'a>)>,
    pub counts: Counts,
    /// The largest limit that was met, and the size that was suggested then.
    pub request: Option<(u64, u64)>,
}

pub struct Tally {
    pub by: Vec<By>,
    rows: IndexMap<Key, Counts>,
    texts: IndexSet<String>,
    /// Each row's place, with each of its jobs.
    jobs: HashSet<(u32, Part)>,
    /// For rows by job: an element's array and index. Only a record has those, so the key stays the plain id.
    elements: HashMap<u32, (u32, u32)>,
    requests: Option<HashMap<Key, (u64, u64)>>,
}

impl By {
    pub fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Job => "job",
            Self::Program => "program",
            Self::Node => "node",
            Self::Cause => "cause",
        }
    }

    pub fn label(self, value: Value<'_>) -> Option<String> {
        match value {
            Value::Number(uid) if self == Self::User => Some(users::name_or_uid(uid)),
            Value::Element { array, index, .. } => Some(format!("{array}_{index}")),
            Value::Number(number) => Some(number.to_string()),
            Value::Text(text) => Some(text.into()),
            Value::Unknown => None,
        }
    }
}

impl Counts {
    pub fn kills(&self) -> u64 {
        self.by_cause.iter().copied().map(u64::from).sum()
    }

    /// The most frequent first.
    pub fn causes(&self) -> Vec<(Cause, u32)> {
        let mut causes =
            Vec::from_iter(Cause::ALL.into_iter().zip(self.by_cause).filter(|it| it.1 > 0));
        causes.sort_by_key(|&(_, kills)| Reverse(kills));
        causes
    }
}

impl Row<'_> {
    pub fn labels(&self) -> impl Iterator<Item = String> {
        self.values.iter().map(|&(by, value)| by.label(value).unwrap_or("(unknown)".into()))
    }
}

impl Tally {
    pub fn new(by: &[By]) -> Self {
        let by = Vec::from_iter(IndexSet::<_>::from_iter(by.iter().copied()));
        Self {
            by,
            rows: IndexMap::new(),
            texts: IndexSet::new(),
            jobs: HashSet::new(),
            elements: HashMap::new(),
            requests: None,
        }
    }

    pub fn with_requests(self) -> Self {
        Self { requests: Some(HashMap::new()), ..self }
    }

    fn part(&mut self, by: By, record: &Record) -> Part {
        let (number, text) = match by {
            By::User => (record.uid, None),
            By::Job => (record.job, record.sluid.as_deref()),
            By::Program => (None, record.comm.as_deref()),
            By::Node => (None, record.node.as_deref()),
            By::Cause => (None, Some(record.cause.word())),
        };
        let mut place = |text: &str| {
            self.texts.get_index_of(text).unwrap_or_else(|| self.texts.insert_full(text.into()).0)
        };
        number
            .map(Part::Number)
            .or_else(|| Some(Part::Text(place(text?) as u32)))
            .unwrap_or(Part::Unknown)
    }

    pub fn add(&mut self, record: &Record) {
        let key = std::array::from_fn(|at| {
            self.by.get(at).copied().map_or(Part::Unknown, |by| self.part(by, record))
        });
        let job = self.part(By::Job, record);
        if self.by.contains(&By::Job) {
            self.elements.extend(record.job.zip(record.array_job.zip(record.array_task)));
        }
        if let Some((requests, request)) =
            self.requests.as_mut().zip(record.limit_kb.zip(record.suggested_mem_kb))
        {
            requests
                .entry(key)
                .and_modify(|largest| *largest = request.max(*largest))
                .or_insert(request);
        }
        let row = self.rows.entry(key);
        let place = row.index() as u32;
        let counts = row.or_default();
        if job != Part::Unknown {
            let is_new = if self.by.contains(&By::Job) {
                counts.jobs == 0
            } else {
                self.jobs.insert((place, job))
            };
            counts.jobs += u32::from(is_new);
        }
        let cause = Cause::ALL.iter().position(|&cause| cause == record.cause).unwrap_or_default();
        counts.by_cause[cause] = counts.by_cause[cause].saturating_add(1);
        counts.largest_rss_kb = counts.largest_rss_kb.max(record.rss_kb);
        counts.last = counts.last.max(record.time);
    }

    fn value(texts: &IndexSet<String>, part: Part) -> Value<'_> {
        match part {
            Part::Number(number) => Value::Number(number),
            Part::Text(place) => Value::Text(&texts[place as usize]),
            Part::Unknown => Value::Unknown,
        }
    }

    /// Puts the most kills first. Nothing may be added after it.
    pub fn sorted(mut self) -> Self {
        let rank = |key: &Key, counts: &Counts| {
            (Reverse(counts.kills()), key.map(|it| Self::value(&self.texts, it)))
        };
        self.rows.sort_unstable_by(|a, its, b, others| rank(a, its).cmp(&rank(b, others)));
        self
    }

    pub fn rows(&self) -> impl ExactSizeIterator<Item = Row<'_>> + Clone {
        self.rows.iter().map(|(key, &counts)| {
            let value = |(&by, &part)| match part {
                Part::Number(job) if by == By::Job => (
                    by,
                    self.elements.get(&job).map_or(Value::Number(job), |&(array, index)| {
                        Value::Element { array, index, job }
                    }),
                ),
                _ => (by, Self::value(&self.texts, part)),
            };
            let request = self.requests.as_ref().and_then(|requests| requests.get(key).copied());
            Row { values: self.by.iter().zip(key).map(value).collect(), counts, request }
        })
    }
}
