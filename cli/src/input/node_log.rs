//! This node's own log: the kernel's ring buffer, as far as it reaches now.

use crate::terminal::warn;
use nix::fcntl::OFlag;
use std::fs::{File, OpenOptions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsFd;

use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;

pub const KMSG: &str = "/dev/kmsg";

pub fn open_kmsg(root: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(root.join("dev/kmsg"))
}

pub(super) fn warn_of_a_pipe() {
    let stdin = io::stdin().as_fd().try_clone_to_owned().and_then(|fd| File::from(fd).metadata());
    if stdin.is_ok_and(|stdin| stdin.file_type().is_fifo()) {
        warn("reading this node's log; to read standard input, give - as the file");
    }
}

pub(super) fn open() -> io::Result<impl Read> {
    let file = open_kmsg(Path::new("/")).map_err(|error| {
        io::Error::other(format!(
            "{KMSG}: {error}. That needs root. For your own job, run oom-detect job ID, or give its output as FILE"
        ))
    })?;
    Ok(RingBuffer(file))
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
