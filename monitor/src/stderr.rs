//! Writes the user's lines, at a moment when that cannot cost the job a process.
//!
//! A line wakes slurmstepd's I/O thread, which allocates inside the job's limit. If it does so while
//! a victim's memory is still being freed, the kernel kills another.

use crate::prefix::Prefix;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::PollFlags;
use oomwatch::cgroups::Headroom;
use oomwatch::pipeline::Pipeline;
use oomwatch::threads::{WithoutThread, Worker};
use oomwatch::{log, wait};
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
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
    lines_in_flight: usize,
    last_write: Option<Instant>,
    /// Since when lines have waited for headroom.
    waiting_since: Option<Instant>,
    retry_at: Option<Instant>,
}

impl Stderr {
    pub fn new(prefix: Prefix) -> Self {
        Self {
            target: None,
            prefix,
            worker: Worker::new("oom-stderr"),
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

    pub fn lines_in_flight(&self) -> usize {
        self.busy_since().map_or(0, |_| self.lines_in_flight)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    /// Takes the user's lines, if now is the time to `write` them.
    pub fn take_due_lines(&mut self, pipeline: &mut Pipeline, urgency: Urgency) -> Vec<String> {
        if let Some(Err(error)) = self.worker.take_result() {
            log::verbose(&format!("cannot write to the user's stderr: {error}"));
        }
        self.retry_at = None;
        if self.worker.is_busy() || !pipeline.sinks.user.has_lines() {
            return Vec::new();
        }
        self.retry_at = self.reason_to_wait(pipeline, urgency);
        if self.retry_at.is_some() {
            return Vec::new();
        }
        self.waiting_since = None;
        let mut lines = Vec::new();
        while let Some(line) = pipeline.sinks.user.next_line() {
            if line.fixed {
                log::copy(&format!("error: {}", line.text));
                lines.push(format!("{}{}\n", self.prefix.now(), line.text));
            } else {
                log::copy(line.public_text());
                lines.push(line.text + "\n");
            }
        }
        lines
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

    pub fn write(&mut self, lines: Vec<String>) {
        let Some(target) = self.target.clone() else { return };
        self.last_write = Some(Instant::now());
        self.lines_in_flight = lines.len();
        self.worker.start(move || write_lines(&target, &lines), WithoutThread::RunHere);
    }
}

/// It can block for ever.
fn write_lines(target: &OwnedFd, lines: &[String]) -> io::Result<()> {
    let mut file = open(target)?;
    // Up to this size, a task's own output cannot land inside a write.
    let mut piece = String::new();
    for line in lines {
        if piece.len() + line.len() > libc::PIPE_BUF {
            write_all(&mut file, std::mem::take(&mut piece).as_bytes())?;
        }
        piece += line;
    }
    write_all(&mut file, piece.as_bytes())
}

/// A pipe or a terminal comes as a mere path, and is open only during a write.
fn open(target: &OwnedFd) -> io::Result<File> {
    if OFlag::from_bits_truncate(fcntl(target, FcntlArg::F_GETFL)?).contains(OFlag::O_PATH) {
        let path = format!("/proc/self/fd/{}", target.as_raw_fd());
        OpenOptions::new().write(true).custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK).open(path)
    } else {
        target.try_clone().map(File::from)
    }
}

/// A descriptor that is shared with the task has whatever flags the task gave it.
fn write_all(file: &mut File, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match file.write(bytes) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(length) => bytes = &bytes[length..],
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                wait::until([(file.as_fd(), PollFlags::POLLOUT)], None);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
