//! Wakes the monitor when the step's counters may have risen.

use nix::poll::PollFlags;
use nix::sys::eventfd::EventFd;
use oomparse::cgroup::Version;
use oomwatch::cgroups::StepCgroups;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;

#[derive(Debug)]
pub enum Notifier {
    /// Fires when an OOM condition begins, so a little before the kill, and never for the node's.
    V1(EventFd),
    /// Fires for any of the cgroup's memory events, most of which are not kills.
    V2(File),
}

impl Notifier {
    pub fn open(StepCgroups { hierarchy, step, .. }: &StepCgroups) -> io::Result<Self> {
        match hierarchy.version {
            Version::V1 => hierarchy.oom_event(step).map(Self::V1),
            Version::V2 => File::open(hierarchy.counter_file(step)).map(Self::V2),
        }
    }

    pub fn interest(&self) -> (BorrowedFd<'_>, PollFlags) {
        match self {
            Self::V1(event) => (event.as_fd(), PollFlags::POLLIN),
            Self::V2(file) => (file.as_fd(), PollFlags::POLLPRI),
        }
    }

    /// Forgets what has fired so far. Fails once a v2 cgroup is gone, which would fire for ever.
    pub fn reset(&self) -> io::Result<()> {
        match self {
            Self::V1(event) => event.read().map(drop).or(Ok(())),
            Self::V2(file) => file.read_at(&mut [0; 512], 0).map(drop),
        }
    }
}
