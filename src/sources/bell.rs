//! Wakes the watcher when the step's counters may have risen. Only needed without `/dev/kmsg`.

use super::cgroup::Tree;
use nix::poll::PollFlags;
use nix::sys::eventfd::{EfdFlags, EventFd};
use oomparse::cgroup::Version;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::FileExt;

#[derive(Debug)]
pub enum Bell {
    /// Rings when an OOM condition begins, so a little before the kill, and never for the node's.
    V1(EventFd),
    /// Rings for any of the cgroup's memory events, most of which are not kills.
    V2(File),
}

impl Bell {
    pub fn hang(tree: &Tree, step: &[u8]) -> io::Result<Self> {
        let file = File::open(tree.counter_file(step))?;
        if tree.version == Version::V2 {
            let bell = Self::V2(file);
            return bell.silence().map(|()| bell);
        }
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let request = format!("{} {}", event.as_raw_fd(), file.as_raw_fd());
        let control = tree.file(step, "cgroup.event_control");
        OpenOptions::new().write(true).open(control)?.write_all(request.as_bytes())?;
        Ok(Self::V1(event))
    }

    pub fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        match self {
            Self::V1(event) => (event.as_fd(), PollFlags::POLLIN),
            Self::V2(file) => (file.as_fd(), PollFlags::POLLPRI),
        }
    }

    /// Fails once a v2 cgroup is gone, after which the bell would ring for ever.
    pub fn silence(&self) -> io::Result<()> {
        match self {
            Self::V1(event) => event.read().map(drop).or(Ok(())),
            Self::V2(file) => file.read_at(&mut [0; 512], 0).map(drop),
        }
    }
}
