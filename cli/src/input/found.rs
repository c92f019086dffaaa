//! What an input has yielded.

use super::duplicates::Origin;
use crate::filter::Subject;
use crate::node::NodeView;
use crate::terminal::local_time;
use crate::users;
use oomreport::{PeakRecord, Victim};

/// How much of each kill's report is worth the time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    Victim,
    /// With the statistics and the programs of the task table.
    Facts,
    /// With what filled a whole node.
    Report,
}

pub enum Item<'a> {
    Kill(Found<'a>),
    /// The kernel has stopped, at that place and time. The text says what is known of it.
    Panic(Found<'a>, String),
    Peak(PeakRecord),
}

pub struct Found<'a> {
    pub victim: Victim,
    /// The best guess at its time, also where the record must say null.
    pub when: Option<jiff::Timestamp>,
    /// The clock as the log has it, where that is not a whole date.
    pub(super) partial_time: Option<String>,
    /// The line that it was stored as, which may have keys of a later release.
    pub stored: Option<&'a [u8]>,
    pub node: Option<Box<NodeView>>,
    pub(super) origin: Origin,
}

impl Found<'_> {
    pub(super) fn new(victim: Victim, origin: Origin) -> Self {
        Self {
            when: victim.record.time,
            victim,
            partial_time: None,
            stored: None,
            node: None,
            origin,
        }
    }

    pub(super) fn subject(&self) -> Subject<'_> {
        let record = &self.victim.record;
        Subject {
            job: record.job,
            element: record.array_job.zip(record.array_task),
            sluid: record.sluid.as_deref(),
            step: record.step.as_deref(),
            uid: record.uid,
            node: record.node.as_deref(),
            cause: Some(record.cause),
            when: self.when,
        }
    }

    /// What a user at the job would know anyway: when, where and whose.
    pub fn heading(&self) -> String {
        let record = &self.victim.record;
        let parts = [
            self.partial_time.clone().or(self.when.map(|when| local_time(when, "%F %T %Z"))),
            record.node.clone(),
            record.job_name().map(|job| format!("job {job}")),
            record.uid.map(users::describe),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}
