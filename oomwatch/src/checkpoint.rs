//! How far the monitor has got, so that the hooks can go on from there if it dies.
//!
//! The monitor saves it before anything goes out. So no kill is reported twice. The user's lines stay in it
//! until their write begins, so a monitor that is killed earlier loses none.

use crate::scanner::ScanProgress;
use crate::sinks::SinkProgress;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::mman::{MapFlags, ProtFlags, mmap};
use oomreport::Line;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io;
use std::num::NonZeroUsize;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};

/// The file starts with the offset and the length of the latest checkpoint, and the count of begun lines.
const HEADER_BYTES: usize = 24;
const BEGUN_LINES_OFFSET: usize = 16;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub scanner: ScanProgress,
    pub sinks: SinkProgress,
    /// The user's lines whose write may not have begun, without command lines.
    pub lines: Vec<Line>,
    /// How many lines came before those.
    pub lines_before: u64,
}

/// Counts the user's lines whose write has begun. The thread that writes them keeps it.
///
/// It is mapped from the file, because a thread can lose the processor in any system call. One that is
/// killed between its count and its write loses those lines.
#[derive(Debug)]
pub struct BegunLines(&'static AtomicU64);

impl BegunLines {
    pub fn count(&self) -> u64 {
        u64::from_le(self.0.load(Ordering::SeqCst))
    }

    pub fn set(&self, count: u64) {
        self.0.store(count.to_le(), Ordering::SeqCst);
    }
}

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
        let bytes = postcard::to_allocvec(checkpoint).map_err(io::Error::other)?;
        let (front, length) = (HEADER_BYTES as u64, bytes.len() as u64);
        let fits_in_front = front + length <= self.latest.start;
        let start = if fits_in_front { front } else { self.latest.end.max(front) };
        self.file.write_all_at(&bytes, start)?;
        self.file.write_all_at([start, length].map(u64::to_le_bytes).as_flattened(), 0)?;
        self.latest = start..start + length;
        Ok(())
    }

    #[allow(unsafe_code)]
    pub fn begun_lines(&self) -> io::Result<BegunLines> {
        const LENGTH: NonZeroUsize = NonZeroUsize::new(HEADER_BYTES).unwrap();
        self.file.set_len(self.latest.end.max(HEADER_BYTES as u64))?;
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: the mapping is new and never unmapped, and the file never gets shorter than its header.
        // The count is aligned, and nothing else writes it.
        let count = unsafe {
            let header = mmap(None, LENGTH, access, MapFlags::MAP_SHARED, &self.file, 0)?;
            AtomicU64::from_ptr(header.byte_add(BEGUN_LINES_OFFSET).cast().as_ptr())
        };
        Ok(BegunLines(count))
    }

    /// `None` if none was saved. Its lines are those whose write has not begun.
    pub fn load(&self) -> Option<Checkpoint> {
        let mut header = [[0; 8]; HEADER_BYTES / 8];
        self.file.read_exact_at(header.as_flattened_mut(), 0).ok()?;
        let [start, length, begun] = header.map(u64::from_le_bytes);
        let mut bytes = vec![0; length.min(self.file.metadata().ok()?.len()).try_into().ok()?];
        self.file.read_exact_at(&mut bytes, start).ok()?;
        let mut checkpoint: Checkpoint = postcard::from_bytes(&bytes).ok()?;
        let begun = usize::try_from(begun.saturating_sub(checkpoint.lines_before)).ok()?;
        checkpoint.lines.drain(..begun.min(checkpoint.lines.len()));
        Some(checkpoint)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_lines_whose_write_has_not_begun_are_loaded() {
        let mut file = CheckpointFile::create().unwrap();
        let count = file.begun_lines().unwrap();
        assert!(file.load().is_none());
        let lines = ["a", "b", "c"].map(Line::note).into();
        file.save(&Checkpoint { lines, lines_before: 5, ..Checkpoint::default() }).unwrap();
        for (begun, left) in [(5, "abc"), (7, "c"), (8, ""), (20, "")] {
            count.set(begun);
            let lines = file.load().unwrap().lines;
            assert_eq!(
                lines.iter().map(|line| &line.text[Line::PREFIX.len()..]).collect::<String>(),
                left
            );
        }
    }
}
