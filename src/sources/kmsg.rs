//! The kernel's log, which the whole node shares.

use oomparse::{Assembler, Kill, KmsgRecord, Message, Stamp};
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The kernel refuses a read that cannot take a whole record.
const RECORD_BYTES: usize = 8192;
/// Only a victim's own row is looked up, and it is among the largest.
const TABLE_ROWS: usize = 128;

// A flood of other messages is first read in batches, and then only in part.
const WINDOW: Duration = Duration::from_millis(100);
const BATCHED_NOISE: u32 = 200;
const BATCH_PAUSE: Duration = Duration::from_millis(5);
const MAX_NOISE: u32 = 2000;
/// Bounds one drain, so that hooks get their answer under any flood.
const MAX_RECORDS: u32 = 20_000;
const MAX_KILLS: u32 = 64;

pub enum News<'a> {
    Kill(&'a Kill<'a>),
    /// A report is about to be taken in. Nothing has been allocated so far.
    Report,
    /// Records were overwritten before they were read.
    Gap,
}

#[derive(Debug)]
pub struct Kmsg {
    file: Arc<File>,
    buffer: Box<[u8]>,
    assembler: Assembler,
    next_sequence: Option<u64>,
    window_end: Instant,
    noise: u32,
}

impl Kmsg {
    /// Starts at the end of the log.
    pub fn open() -> io::Result<Self> {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let mut file = OpenOptions::new().read(true).custom_flags(flags).open("/dev/kmsg")?;
        file.seek(SeekFrom::End(0))?;
        Ok(Self {
            file: Arc::new(file),
            // Not zeros, for which no pages need exist until a kill has to pay for them.
            buffer: vec![b' '; RECORD_BYTES].into(),
            assembler: Assembler::new().row_limit(TABLE_ROWS),
            next_sequence: None,
            window_end: Instant::now(),
            noise: 0,
        })
    }

    /// The file to poll, or else when to come back.
    pub fn interest(&self, now: Instant) -> Result<Arc<File>, Instant> {
        match self.noise {
            _ if now >= self.window_end => Ok(self.file.clone()),
            ..BATCHED_NOISE => Ok(self.file.clone()),
            MAX_NOISE.. => Err(self.window_end),
            _ => Err(now + BATCH_PAUSE),
        }
    }

    /// Reads what has come, and returns whether that was all. An error is final.
    pub fn drain(&mut self, urgent: bool, mut tell: impl FnMut(News<'_>)) -> io::Result<bool> {
        let now = Instant::now();
        if now >= self.window_end {
            (self.window_end, self.noise) = (now + WINDOW, 0);
        }
        let (mut kills, mut has_report) = (0, false);
        for _ in 0..MAX_RECORDS {
            if kills >= MAX_KILLS || (self.noise >= MAX_NOISE && !urgent) {
                break;
            }
            let record = match (&*self.file).read(&mut self.buffer) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(length) => KmsgRecord::parse(&self.buffer[..length]),
                Err(error) => match error.kind() {
                    ErrorKind::WouldBlock => return Ok(true),
                    ErrorKind::Interrupted => continue,
                    ErrorKind::BrokenPipe => None,
                    _ => return Err(error),
                },
            };
            let expected = std::mem::replace(
                &mut self.next_sequence,
                record.map(|it| it.sequence.wrapping_add(1)),
            );
            if record.is_none_or(|record| expected.is_some_and(|next| next != record.sequence)) {
                self.assembler.finish(|_| {});
                tell(News::Gap);
            }
            let kernels = record.filter(KmsgRecord::is_from_kernel);
            let Some((record, message)) =
                kernels.and_then(|it| Some((it, Message::parse(it.text)?)))
            else {
                self.noise = self.noise.saturating_add(1);
                continue;
            };
            if !std::mem::replace(&mut has_report, true) {
                tell(News::Report);
            }
            self.assembler.push(message, Stamp::new(None, Some(record.uptime_us)), |kill| {
                // A process that was chosen while it was exiting anyway is not killed.
                if kill.confirmed {
                    kills += 1;
                    tell(News::Kill(kill));
                }
            });
        }
        Ok(false)
    }
}
