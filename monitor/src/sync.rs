//! A hook's sync request, from its arrival until it can be answered.
//!
//! Every limit here counts from the arrival, and is well within the hook's own patience. Only a monitor
//! that is too slow to begin its write lets that run out, so that the hook takes over and writes the lines.

use crate::stderr::{Stderr, Urgency};
use oomwatch::pipeline::{Pipeline, Reason};
use oomwatch::protocol::SyncKind;
use std::time::{Duration, Instant};

/// A scan's answer waits so long for a write that has begun, so that our lines come before Slurm's.
const BRIEF_WRITE: Duration = Duration::from_millis(100);
/// For lines of the log that are on their way, and for headroom.
const DECIDE_LIMIT: Duration = Duration::from_millis(300);
/// For the user's stderr, and for the record's file.
const WRITE_LIMIT: Duration = Duration::from_millis(650);
/// Nothing signals that the writer has begun.
const WRITER_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Deciding,
    Writing,
}

#[derive(Debug)]
pub struct SyncRequest {
    /// `None` if slurmstepd is gone, and nobody waits for an answer.
    pub number: Option<u64>,
    pub kind: SyncKind,
    arrived: Instant,
    phase: Phase,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Done,
    /// Until then at the latest.
    Pending(Instant),
}

impl SyncRequest {
    pub fn new(number: Option<u64>, kind: SyncKind, pipeline: &mut Pipeline) -> Self {
        pipeline.request_scan(kind.into());
        Self { number, kind, arrived: Instant::now(), phase: Phase::Deciding }
    }

    pub fn urgency(&self) -> Urgency {
        if self.kind >= SyncKind::Flush && self.arrived.elapsed() >= DECIDE_LIMIT {
            Urgency::Now
        } else {
            Urgency::Prompt
        }
    }

    /// Has the pipeline decide what is open, and give up its last lines. Call it after a scan.
    pub fn conclude(&mut self, pipeline: &mut Pipeline) {
        if self.kind == SyncKind::Scan {
            return;
        }
        if self.phase == Phase::Deciding {
            if pipeline.is_decided() {
                self.phase = Phase::Writing;
            } else if self.arrived.elapsed() >= DECIDE_LIMIT {
                pipeline.request_scan(Reason::LastChance);
                self.phase = Phase::Writing;
            }
        }
        if self.phase == Phase::Writing && pipeline.requested_scan().is_none() {
            let sinks = &mut pipeline.sinks;
            sinks.user.sum_up();
            if let Some(devices) = &mut sinks.devices
                && devices.last_chance().is_some_and(|last| last <= Instant::now())
                && let Some(line) = devices.hang_up()
            {
                sinks.user.add_line(line);
            }
        }
    }

    pub fn status(&self, pipeline: &Pipeline, stderr: &Stderr, awaits_a_line: bool) -> Status {
        let now = Instant::now();
        if pipeline.requested_scan().is_some() {
            return Status::Pending(now);
        }
        if self.kind == SyncKind::Scan {
            let limit = stderr.busy_since().map(|since| since + BRIEF_WRITE);
            return limit.filter(|&limit| limit > now).map_or(Status::Done, Status::Pending);
        }
        let sinks = &pipeline.sinks;
        let last_chance = sinks.devices.as_ref().and_then(|devices| devices.last_chance());
        let is_recording = sinks.recorder.as_ref().is_some_and(|it| it.busy_signal().is_some());
        let has_work = last_chance.is_some()
            || (awaits_a_line && self.kind == SyncKind::Flush)
            || sinks.user.has_lines()
            || stderr.busy_since().is_some()
            || (is_recording && self.kind == SyncKind::Stop);
        let (decide_limit, write_limit) = (self.arrived + DECIDE_LIMIT, self.arrived + WRITE_LIMIT);
        if self.phase == Phase::Deciding {
            Status::Pending(decide_limit)
        } else if has_work && now < write_limit {
            let next = [Some(decide_limit).filter(|&limit| limit > now), last_chance];
            Status::Pending(next.into_iter().flatten().fold(write_limit, Instant::min))
        } else if stderr.is_behind(pipeline) {
            Status::Pending(now + WRITER_PAUSE)
        } else {
            Status::Done
        }
    }
}
