//! How far the monitor has got, so that the hooks can go on from there if it dies.
//!
//! The monitor saves it before anything goes out. So no kill is reported twice.

use crate::protocol::{Wire, wire_struct};
use crate::{attribution, sinks};
use nix::sys::memfd::{MFdFlags, memfd_create};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;

/// The file starts with the offset and the length of the latest checkpoint.
const HEADER_BYTES: usize = 16;

#[derive(Debug, Default)]
pub struct Checkpoint {
    /// The first record of the kernel's log that has not been read.
    pub next_sequence: Option<u64>,
    /// The lines of `/proc/oomkilled` that have been read, by their hashes.
    pub listed: Vec<(u64, u32)>,
    pub attribution: attribution::Progress,
    pub sinks: sinks::Progress,
}
wire_struct!(Checkpoint { next_sequence, listed, attribution, sinks });

/// A file in memory that both processes have open. Its pages are charged to the monitor.
#[derive(Debug)]
pub struct CheckpointFile {
    file: File,
    latest: std::ops::Range<u64>,
}

impl CheckpointFile {
    pub fn create() -> nix::Result<Self> {
        memfd_create(c"oom-detect-checkpoint", MFdFlags::MFD_CLOEXEC).map(Self::from)
    }

    /// The header changes last, and in one piece. So a death at any moment leaves a whole checkpoint.
    pub fn save(&mut self, checkpoint: &Checkpoint) -> io::Result<()> {
        let bytes = checkpoint.encode();
        let (front, length) = (HEADER_BYTES as u64, bytes.len() as u64);
        let fits_in_front = front + length <= self.latest.start;
        let start = if fits_in_front { front } else { self.latest.end.max(front) };
        self.file.write_all_at(&bytes, start)?;
        self.file.write_all_at(&(start, length).encode(), 0)?;
        self.latest = start..start + length;
        Ok(())
    }

    /// `None` if none was saved.
    pub fn load(&self) -> Option<Checkpoint> {
        let mut header = [0; HEADER_BYTES];
        self.file.read_exact_at(&mut header, 0).ok()?;
        let (start, length) = <(u64, u64)>::decode(&header)?;
        let mut bytes = vec![0; length.min(self.file.metadata().ok()?.len()).try_into().ok()?];
        self.file.read_exact_at(&mut bytes, start).ok()?;
        Checkpoint::decode(&bytes)
    }
}

impl From<OwnedFd> for CheckpointFile {
    fn from(file: OwnedFd) -> Self {
        Self { file: file.into(), latest: 0..0 }
    }
}

impl AsFd for CheckpointFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
