//! Owns each of the user's lines from "queued" to "written", and picks a moment that cannot cost the job a process.
//!
//! A line in a pipe wakes slurmstepd's I/O thread, which allocates inside the job's limit. If it does so while
//! a victim's memory is still being freed, the kernel kills another.

use crate::prefix::Prefix;
use crate::writer::Writer;
use oomreport::Line;
use oomwatch::cgroups::Headroom;
use oomwatch::checkpoint::BegunLines;
use oomwatch::sinks::LineQueue;
use oomwatch::threads::{WithoutThread, Worker};
use oomwatch::{log, wait};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Lines are gathered for so long between two writes.
const WRITE_PACE: Duration = Duration::from_millis(250);
/// A job that has had no kill for so long is not in a storm.
const CALM: Duration = Duration::from_secs(1);
/// A job can stay nearly full, as with files in tmpfs. So long after its last kill, a write needs no headroom.
const FULL_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Normal,
    /// A task has ended, so slurmstepd is at work anyway, and its own message follows.
    Prompt,
    /// The stderr is about to close.
    Now,
}

#[derive(Debug)]
pub struct Outbox {
    pub prefix: Prefix,
    target: Option<Arc<OwnedFd>>,
    /// What goes to a file does not pass through slurmstepd.
    is_file: bool,
    queued: LineQueue,
    /// Lines that the writer has, and that slurmd's log has not.
    in_flight: Vec<Line>,
    /// How many lines came before those.
    lines_before: u64,
    is_saved: bool,
    worker: Worker<io::Result<()>>,
    writer: Arc<Writer>,
    /// With its number of lines.
    last_write: Option<(Instant, usize)>,
    last_kill: Option<Instant>,
    is_storm: bool,
    next_try: Option<Instant>,
}

impl Outbox {
    pub fn new(prefix: Prefix, begun: BegunLines) -> Self {
        Self {
            prefix,
            target: None,
            is_file: false,
            queued: LineQueue::default(),
            in_flight: Vec::new(),
            lines_before: 0,
            is_saved: true,
            worker: Worker::new("oom-stderr"),
            writer: Arc::new(Writer::new(begun)),
            last_write: None,
            last_kill: None,
            is_storm: false,
            next_try: None,
        }
    }

    pub fn set_target(&mut self, target: OwnedFd) {
        self.is_file = nix::sys::stat::fstat(&target)
            .is_ok_and(|it| it.st_mode & libc::S_IFMT == libc::S_IFREG);
        self.target = Some(Arc::new(target));
    }

    pub fn target(&self) -> Option<BorrowedFd<'_>> {
        self.target.as_deref().map(AsFd::as_fd)
    }

    pub fn add(&mut self, lines: impl IntoIterator<Item = Line>) {
        self.queued.extend(lines.into_iter().inspect(|_| self.is_saved = false));
    }

    pub fn note_kill(&mut self, now: Instant) {
        self.is_storm = self.last_kill.replace(now).is_some_and(|last| now < last + CALM);
    }

    /// Whether a line has come that no checkpoint has. Such a line must not be written yet.
    pub fn needs_a_checkpoint(&self) -> bool {
        !self.is_saved
    }

    /// The lines whose write may not have begun, and how many came before them.
    pub fn for_the_checkpoint(&mut self) -> (Vec<Line>, u64) {
        self.is_saved = true;
        // A hook's lines also go to slurmd's log.
        (
            self.in_flight.iter().chain(self.queued.iter()).map(Line::public).collect(),
            self.lines_before,
        )
    }

    /// Starts a write, if now is the time for it.
    pub fn advance(&mut self, urgency: Urgency, headroom: impl FnOnce() -> Headroom) {
        if let Some(Err(error)) = self.worker.take_result() {
            log::verbose(&format!("cannot write to the user's stderr: {error}"));
        }
        self.copy_to_the_log(self.begun_in_flight());
        self.next_try = None;
        if self.worker.is_busy() || self.queued.is_empty() {
            return;
        }
        self.next_try = self.postponed_until(urgency, headroom);
        if self.next_try.is_none() {
            self.write();
        }
    }

    fn postponed_until(
        &self,
        urgency: Urgency,
        headroom: impl FnOnce() -> Headroom,
    ) -> Option<Instant> {
        let now = Instant::now();
        let paced = self.last_write.map(|(last, _)| last + WRITE_PACE).filter(|&next| next > now);
        if urgency == Urgency::Normal && paced.is_some() {
            return paced;
        }
        let last_kill = self.last_kill.filter(|_| urgency != Urgency::Now && !self.is_file)?;
        let needed = match (now - last_kill, urgency) {
            (calm, _) if calm >= FULL_PATIENCE => return None,
            (calm, _) if calm >= CALM => Headroom::Scarce,
            (_, Urgency::Prompt) => Headroom::Ample,
            // The job can fill up again before slurmstepd has passed a line on.
            _ if self.is_storm => return Some(last_kill + CALM),
            _ => Headroom::Plenty,
        };
        (headroom() < needed).then(|| now + wait::pause_after(now - last_kill))
    }

    fn write(&mut self) {
        self.in_flight.extend(std::iter::from_fn(|| self.queued.pop()));
        let Some(target) = self.target.clone() else {
            return self.copy_to_the_log(self.in_flight.len());
        };
        let text = |line: &Line| {
            let prefix = if line.fixed { self.prefix.now() } else { String::new() };
            format!("{prefix}{}\n", line.text)
        };
        let (lines, writer) =
            (Vec::from_iter(self.in_flight.iter().map(text)), self.writer.clone());
        self.last_write = Some((Instant::now(), lines.len()));
        self.worker.start(move || writer.write(&target, &lines), WithoutThread::RunHere);
    }

    fn begun_in_flight(&self) -> usize {
        let begun = usize::try_from(self.writer.begun_lines().saturating_sub(self.lines_before));
        begun.unwrap_or(usize::MAX).min(self.in_flight.len())
    }

    /// Only lines whose write has begun: a hook that takes over writes and logs the others.
    fn copy_to_the_log(&mut self, count: usize) {
        for line in self.in_flight.drain(..count) {
            log::copy(&format!(
                "{}{}",
                if line.fixed { "error: " } else { "" },
                line.public().text
            ));
        }
        self.lines_before += count as u64;
    }

    pub fn completion_fd(&self) -> Option<BorrowedFd<'_>> {
        self.worker.completion_fd()
    }

    /// When the write that is going on began.
    pub fn busy_since(&self) -> Option<Instant> {
        self.completion_fd().and(self.last_write).map(|(since, _)| since)
    }

    pub fn is_idle(&self) -> bool {
        self.queued.is_empty() && self.busy_since().is_none()
    }

    /// Whether lines wait for our own threads, and not for the stderr to take them.
    pub fn is_behind(&self) -> bool {
        (self.begun_in_flight() < self.in_flight.len() || !self.queued.is_empty())
            && !self.writer.is_writing()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.next_try
    }

    pub fn close(&mut self) {
        self.copy_to_the_log(self.in_flight.len());
        self.queued.close(self.completion_fd().and(self.last_write).map_or(0, |(_, count)| count));
    }
}
