//! One write of the user's lines. It can block for ever, so it has a thread of its own.

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::PollFlags;
use oomwatch::checkpoint::BegunLines;
use oomwatch::{fault, wait};
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

/// How far the writes have got.
#[derive(Debug)]
pub struct Writer {
    begun: BegunLines,
    is_writing: AtomicBool,
}

impl Writer {
    pub fn new(begun: BegunLines) -> Self {
        Self { begun, is_writing: AtomicBool::new(false) }
    }

    pub fn begun_lines(&self) -> u64 {
        self.begun.count()
    }

    /// Whether it is inside a write, where only the stderr itself can hold it up for long.
    pub fn is_writing(&self) -> bool {
        self.is_writing.load(Ordering::SeqCst)
    }

    /// After an error the remaining lines count as begun, since nobody else could write them either.
    pub fn write(&self, target: &OwnedFd, lines: &[String]) -> io::Result<()> {
        while fault::is_set("late-writer") {
            std::thread::park();
        }
        let end = self.begun.count() + lines.len() as u64;
        self.write_in_pieces(target, lines).inspect_err(|_| self.begun.set(end))
    }

    fn write_in_pieces(&self, target: &OwnedFd, mut lines: &[String]) -> io::Result<()> {
        let mut file = open(target)?;
        while !lines.is_empty() {
            let (piece, rest) = lines.split_at(lines_in_a_piece(lines));
            let text = piece.concat();
            let begun = self.begun.count() + piece.len() as u64;
            // Nothing that takes time may come between these and the write.
            self.begun.set(begun);
            self.is_writing.store(true, Ordering::SeqCst);
            let written = write_all(&mut file, text.as_bytes());
            self.is_writing.store(false, Ordering::SeqCst);
            written?;
            lines = rest;
        }
        Ok(())
    }
}

/// Up to `PIPE_BUF`, a task's own output cannot land inside a write.
fn lines_in_a_piece(lines: &[String]) -> usize {
    let mut bytes = 0;
    let fitting = lines.iter().take_while(|line| {
        bytes += line.len();
        bytes <= libc::PIPE_BUF
    });
    fitting.count().max(1)
}

/// A pipe or a terminal comes as a mere path, and is open only during a write.
pub fn open(target: &OwnedFd) -> io::Result<File> {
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
