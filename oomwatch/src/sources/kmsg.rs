//! The kernel's log, which the whole node shares.

use super::clock::{LogClock, Now};
use super::details::Details;
use oomparse::{Assembler, Kill, KmsgRecord, Message, Stamp};
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

/// The kernel refuses a read that cannot take a whole record.
pub const RECORD_BYTES: usize = 8192;
/// Only a victim's own row is looked up, and it is among the largest.
const TABLE_ROWS: usize = 512;
const LONGEST_START: Duration = Duration::from_secs(10);

// A flood of other messages is first read in batches, and then only in part.
const WINDOW: Duration = Duration::from_millis(100);
const BATCHED_NOISE: u32 = 200;
const BATCH_PAUSE: Duration = Duration::from_millis(5);
const MAX_NOISE: u32 = 2000;
/// These bound one read, so that hooks get their answer under any flood.
const MAX_RECORDS: u32 = 20_000;
const MAX_KILLS: usize = 64;

/// A place in the log, from which it can be read.
#[derive(Debug)]
pub struct Position {
    pub file: File,
    /// No unread record is older.
    pub since: Instant,
}

impl Position {
    pub fn at_the_end() -> io::Result<Self> {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = OpenOptions::new().read(true).custom_flags(flags).open("/dev/kmsg")?;
        let mut position = Self { file, since: Instant::now() };
        position.move_to_the_end().map(|()| position)
    }

    /// The plugin opened it in init, a moment before the monitor started.
    pub fn handed_over(log: OwnedFd) -> Self {
        let now = Instant::now();
        Self { file: log.into(), since: now.checked_sub(LONGEST_START).unwrap_or(now) }
    }

    pub fn move_to_the_end(&mut self) -> io::Result<()> {
        self.since = Instant::now();
        self.file.seek(SeekFrom::End(0)).map(drop)
    }
}

/// What to wait for before the log is read again.
pub enum Interest<'a> {
    Readable(BorrowedFd<'a>),
    /// It is flooded, so not before then.
    Time(Instant),
}

/// A `Killed process` line with its report, copied out of the parser's buffers.
#[derive(Debug)]
pub(crate) struct LoggedVictim {
    pub pid: u32,
    pub tgid: Option<u32>,
    pub uid: Option<u32>,
    pub cgroup: Option<Vec<u8>>,
    /// The cgroup that `memory.oom.group` emptied.
    pub group: Option<Vec<u8>>,
    pub is_repeat: bool,
    pub chosen_at: Option<Instant>,
    pub details: Details,
    stamp_us: u64,
}

/// The line with which the kernel begins to empty a cgroup under `memory.oom.group`. No rate limit drops it.
#[derive(Debug)]
pub(crate) struct GroupLine {
    pub cgroup: Vec<u8>,
    /// So many of the batch's entries came before it.
    pub place: usize,
    /// The line before it was a kill's, and so that of the cgroup's first victim.
    pub follows_a_kill: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub entries: Vec<LoggedVictim>,
    pub groups: Vec<GroupLine>,
    /// Records were overwritten before they were read.
    pub has_gap: bool,
    /// The log has more.
    pub is_partial: bool,
}

impl Batch {
    pub fn has_news(&self) -> bool {
        !self.entries.is_empty() || !self.groups.is_empty() || self.has_gap
    }
}

#[derive(Debug)]
pub struct Kmsg {
    position: Position,
    assembler: Assembler,
    clock: LogClock,
    pub next_sequence: Option<u64>,
    /// Records were skipped on purpose, so the next one shows no gap.
    has_skipped: bool,
    /// When the latest line that names a victim's cgroup was read.
    chosen_at: Option<Instant>,
    /// Whether the OOM killer's latest line was a kill's.
    is_after_a_kill: bool,
    window_end: Instant,
    noise: u32,
}

impl Kmsg {
    pub fn new(position: Position) -> Self {
        Self {
            position,
            assembler: Assembler::new().row_limit(TABLE_ROWS),
            clock: LogClock::default(),
            next_sequence: None,
            has_skipped: false,
            chosen_at: None,
            // After a handover, the monitor may have read that line.
            is_after_a_kill: true,
            window_end: Instant::now(),
            noise: 0,
        }
    }

    pub fn interest(&self, now: Instant) -> Interest<'_> {
        if now >= self.window_end || self.noise < BATCHED_NOISE {
            Interest::Readable(self.position.file.as_fd())
        } else if self.noise < MAX_NOISE {
            Interest::Time(now + BATCH_PAUSE)
        } else {
            Interest::Time(self.window_end)
        }
    }

    /// Goes on from a later position, and leaves the old one in its place.
    pub fn skip_to(&mut self, later: &mut Position) {
        std::mem::swap(&mut self.position, later);
        self.assembler.finish(|_| {});
        self.has_skipped = true;
    }

    /// Reads what has come. `is_urgent` reads on through a flood. An error is final.
    pub(crate) fn read(&mut self, is_urgent: bool) -> io::Result<Batch> {
        let began = Instant::now();
        if began >= self.window_end {
            self.window_end = began + WINDOW;
            self.noise = 0;
        }
        let mut buffer = [0; RECORD_BYTES];
        let mut batch = Batch { is_partial: true, ..Batch::default() };
        let mut latest_stamp = None;
        for _ in 0..MAX_RECORDS {
            if batch.entries.len() >= MAX_KILLS || (self.noise >= MAX_NOISE && !is_urgent) {
                break;
            }
            let record = match self.position.file.read(&mut buffer) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(length) => KmsgRecord::parse(&buffer[..length]),
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock => {
                        batch.is_partial = false;
                        break;
                    }
                    ErrorKind::Interrupted => continue,
                    // The next record's number tells whether anything unread was overwritten.
                    ErrorKind::BrokenPipe if self.next_sequence.is_some() && !self.has_skipped => {
                        continue;
                    }
                    ErrorKind::BrokenPipe => None,
                    _ => return Err(error),
                },
            };
            match record {
                Some(record) => {
                    latest_stamp = Some(record.uptime_us);
                    self.take(record, began, &mut batch);
                }
                None => self.note_gap(&mut batch),
            }
        }

        let now = Now::read();
        if let Some(stamp) = latest_stamp {
            self.clock.observe(stamp, now);
        }
        for entry in &mut batch.entries {
            entry.details.killed_at =
                self.clock.instant_of(entry.stamp_us, self.position.since, now);
        }
        if !batch.is_partial {
            self.position.since = began;
        }
        Ok(batch)
    }

    fn note_gap(&mut self, batch: &mut Batch) {
        self.assembler.finish(|_| {});
        self.is_after_a_kill = false;
        batch.has_gap = true;
    }

    fn take(&mut self, record: KmsgRecord<'_>, now: Instant, batch: &mut Batch) {
        match self.next_sequence {
            // After a handover: the monitor has dealt with it.
            Some(next) if record.sequence < next => return,
            Some(next) if record.sequence > next && !self.has_skipped => self.note_gap(batch),
            _ => {}
        }
        self.has_skipped = false;
        self.next_sequence = Some(record.sequence.saturating_add(1));
        let message = if record.is_from_kernel() { Message::parse(record.text) } else { None };
        let Some(message) = message else {
            self.noise = self.noise.saturating_add(1);
            return;
        };
        if matches!(message, Message::Summary(_) | Message::TaskIn { .. }) {
            self.chosen_at = Some(now);
        }
        let follows_a_kill =
            std::mem::replace(&mut self.is_after_a_kill, matches!(message, Message::Killed(_)));
        if let Message::Group { cgroup, .. } = message {
            let place = batch.entries.len();
            batch.groups.push(GroupLine { cgroup: cgroup.into(), place, follows_a_kill });
        }
        let chosen_at = self.chosen_at;
        self.assembler.push(message, Stamp::new(None, Some(record.uptime_us)), |kill| {
            // A process that was chosen while it was exiting anyway is not killed.
            if kill.confirmed {
                batch.entries.push(LoggedVictim::new(kill, chosen_at, now));
            }
        });
    }
}

impl LoggedVictim {
    pub fn new(kill: &Kill<'_>, chosen_at: Option<Instant>, now: Instant) -> Self {
        Self {
            pid: kill.pid,
            tgid: kill.tgid,
            uid: kill.uid,
            cgroup: kill.cgroup.map(Vec::from),
            group: kill.group.map(|group| group.cgroup.into()),
            is_repeat: kill.repeated,
            chosen_at: kill.cgroup.and(chosen_at),
            details: Details::from_log(kill, now),
            stamp_us: kill.stamp.uptime_us.unwrap_or(0),
        }
    }
}
