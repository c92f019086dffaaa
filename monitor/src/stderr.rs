//! Writes the user's lines, at a moment when that cannot cost the job a process.
//!
//! A line wakes slurmstepd's I/O thread, which allocates inside the job's limit. If it does so while
//! a victim's memory is still being freed, the kernel kills another.

use crate::prefix::Prefix;
use crate::writer::Writer;
use oomreport::Line;
use oomwatch::cgroups::Headroom;
use oomwatch::checkpoint::{BegunLines, Outgoing};
use oomwatch::log;
use oomwatch::pipeline::Pipeline;
use oomwatch::threads::{WithoutThread, Worker};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// In a storm, lines are gathered for so long between two writes.
const WRITE_PACE: Duration = Duration::from_millis(250);
/// A job can stay nearly full, as with files in tmpfs, or seem full of page cache. So after these
/// times a write settles for less headroom, and then for none.
const AMPLE_PATIENCE: Duration = Duration::from_secs(1);
const SCARCE_PATIENCE: Duration = Duration::from_secs(3);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Normal,
    /// A hook waits, and Slurm's own message follows.
    Prompt,
    /// The stderr is about to close.
    Now,
}

#[derive(Debug)]
pub struct Stderr {
    target: Option<Arc<OwnedFd>>,
    pub prefix: Prefix,
    worker: Worker<io::Result<()>>,
    writer: Arc<Writer>,
    outgoing: Outgoing,
    lines_in_flight: usize,
    last_write: Option<Instant>,
    /// Since when lines have waited for headroom.
    waiting_since: Option<Instant>,
    retry_at: Option<Instant>,
}

impl Stderr {
    pub fn new(prefix: Prefix, begun: BegunLines) -> Self {
        Self {
            target: None,
            prefix,
            worker: Worker::new("oom-stderr"),
            writer: Arc::new(Writer::new(begun)),
            outgoing: Outgoing::default(),
            lines_in_flight: 0,
            last_write: None,
            waiting_since: None,
            retry_at: None,
        }
    }

    pub fn set_target(&mut self, target: OwnedFd) {
        self.target = Some(Arc::new(target));
    }

    pub fn target(&self) -> Option<BorrowedFd<'_>> {
        self.target.as_deref().map(AsFd::as_fd)
    }

    pub fn busy_signal(&self) -> Option<BorrowedFd<'_>> {
        self.worker.busy_signal()
    }

    /// When the write that is going on began.
    pub fn busy_since(&self) -> Option<Instant> {
        self.last_write.filter(|_| self.busy_signal().is_some())
    }

    pub fn outgoing(&self) -> Outgoing {
        self.outgoing.clone()
    }

    /// Whether lines wait for our own threads, and not for the stderr to take them.
    pub fn is_behind(&self, pipeline: &Pipeline) -> bool {
        let has_unbegun =
            self.outgoing.begun(self.writer.begun_lines()) < self.outgoing.lines.len();
        (has_unbegun || pipeline.sinks.user.has_lines()) && !self.writer.is_writing()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Makes the user's lines outgoing, if now is the time to `write` them. Returns whether it is.
    pub fn take_due_lines(&mut self, pipeline: &mut Pipeline, urgency: Urgency) -> bool {
        if let Some(Err(error)) = self.worker.take_result() {
            log::verbose(&format!("cannot write to the user's stderr: {error}"));
        }
        let begun = self.writer.begun_lines();
        let is_busy = self.worker.is_busy();
        let settled = if is_busy { self.outgoing.begun(begun) } else { self.outgoing.lines.len() };
        self.log_lines(settled);
        self.outgoing.lines_before = begun;
        self.retry_at = None;
        if is_busy || !pipeline.sinks.user.has_lines() {
            return false;
        }
        self.retry_at = self.reason_to_wait(pipeline, urgency);
        if self.retry_at.is_some() {
            return false;
        }
        self.waiting_since = None;
        self.outgoing.lines.extend(std::iter::from_fn(|| pipeline.sinks.user.next_line()));
        self.lines_in_flight = self.outgoing.lines.len();
        true
    }

    /// Returns when to ask again.
    fn reason_to_wait(&mut self, pipeline: &Pipeline, urgency: Urgency) -> Option<Instant> {
        let now = Instant::now();
        let paced = self.last_write.map(|last| last + WRITE_PACE).filter(|&next| next > now);
        match urgency {
            Urgency::Now => return None,
            Urgency::Normal if paced.is_some() => return paced,
            Urgency::Normal | Urgency::Prompt => {}
        }
        let waited = now - *self.waiting_since.get_or_insert(now);
        let needed = if waited < AMPLE_PATIENCE { Headroom::Ample } else { Headroom::Scarce };
        let must_wait = waited < SCARCE_PATIENCE && pipeline.headroom() < needed;
        must_wait.then(|| now + (waited / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE))
    }

    /// Call it when the checkpoint has the outgoing lines.
    pub fn write(&mut self) {
        let Some(target) = self.target.clone() else { return };
        let text = |line: &Line| {
            let prefix = if line.fixed { self.prefix.now() } else { String::new() };
            format!("{prefix}{}\n", line.text)
        };
        let lines: Vec<_> = self.outgoing.lines.iter().map(text).collect();
        let writer = self.writer.clone();
        self.last_write = Some(Instant::now());
        self.worker.start(move || writer.write(&target, &lines), WithoutThread::RunHere);
    }

    /// Copies outgoing lines to slurmd's log, and forgets them. A hook logs those that it writes itself.
    fn log_lines(&mut self, count: usize) {
        for line in self.outgoing.lines.drain(..count) {
            let level = if line.fixed { "error: " } else { "" };
            log::copy(&format!("{level}{}", line.public_text()));
        }
    }

    /// Returns how many lines may not have arrived.
    pub fn close(&mut self) -> usize {
        self.log_lines(self.outgoing.lines.len());
        self.busy_since().map_or(0, |_| self.lines_in_flight)
    }
}
