//! Lets a hook wake a monitor that is leaving its socket unread for a moment.

use nix::sys::eventfd::{EfdFlags, EventFd};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

#[derive(Debug)]
pub struct Doorbell(OwnedFd);

impl Doorbell {
    pub fn create() -> nix::Result<Self> {
        EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)
            .map(|it| Self(it.into()))
    }

    /// Makes it readable. A ring that fails only costs time: the monitor soon reads the socket anyway.
    pub fn ring(&self) {
        let _ = nix::unistd::write(&self.0, &1u64.to_ne_bytes());
    }

    pub fn reset(&self) {
        let _ = nix::unistd::read(&self.0, &mut [0; 8]);
    }
}

impl From<OwnedFd> for Doorbell {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl AsFd for Doorbell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
