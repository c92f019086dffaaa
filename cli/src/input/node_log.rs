//! This node's own log: the kernel's ring buffer, as far as it reaches now.

use super::{Bytes, Clock, Source};
use crate::terminal::{shown, warn};
use nix::fcntl::OFlag;
use nix::time::{ClockId, clock_gettime};
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

pub const KMSG: &str = "/dev/kmsg";

pub fn open_kmsg(root: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(root.join("dev/kmsg"))
}

pub(super) fn open() -> io::Result<Source> {
    let stdin = io::stdin().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    if stdin.is_ok_and(|stdin| stdin.file_type().is_fifo()) {
        warn("reading this node's log; to read standard input, give - as the file");
    }
    let file = open_kmsg(Path::new("/")).map_err(|error| {
        io::Error::other(format!(
            "{KMSG}: {error}; run as root, or use journalctl _TRANSPORT=kernel | oom-detect explain -"
        ))
    })?;
    Ok(Source {
        bytes: Bytes::Stream(Box::new(RingBuffer(file))),
        clock: Clock::since_boot(clock_gettime(ClockId::CLOCK_MONOTONIC)?.into()),
        node: nix::unistd::gethostname().ok().map(|name| shown(name.as_bytes())),
        size: None,
    })
}

struct RingBuffer(File);

impl Read for RingBuffer {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            // The oldest records were overwritten meanwhile. The next read goes on after them.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                Err(ErrorKind::Interrupted.into())
            }
            read => read,
        }
    }
}
