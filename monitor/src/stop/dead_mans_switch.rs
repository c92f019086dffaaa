//! Has the kernel kill the tasks if the monitor dies, so that no step stays suspended.
//!
//! A pipe's end can signal a process when the other end closes. The monitor has both ends of one pipe for each
//! task, so whichever its death closes first, that task gets SIGKILL. The task's exit hook then ends the rest.

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// The same on every architecture but PA-RISC. The crate libc lacks it.
const F_SETSIG: libc::c_int = 10;

pub struct DeadMansSwitch(Vec<OwnedFd>);

impl DeadMansSwitch {
    /// The kernel remembers each process itself, so a pid that is used again gets no signal.
    #[allow(unsafe_code)]
    pub fn new(tasks: impl Iterator<Item = u32>) -> io::Result<Self> {
        let mut ends = Vec::new();
        for pid in tasks {
            let (reader, writer) = io::pipe()?;
            for end in [OwnedFd::from(reader), writer.into()] {
                // SAFETY: both commands take a number, and the descriptor is open.
                unsafe {
                    Errno::result(libc::fcntl(end.as_raw_fd(), libc::F_SETOWN, pid.cast_signed()))?;
                    Errno::result(libc::fcntl(end.as_raw_fd(), F_SETSIG, libc::SIGKILL))?;
                }
                ends.push(end);
            }
        }
        Ok(Self(ends))
    }

    /// Until then, the monitor's death does nothing to the step. Returns whether it has worked.
    pub fn arm(&self) -> bool {
        self.0.iter().all(|end| fcntl(end, FcntlArg::F_SETFL(OFlag::O_ASYNC)).is_ok())
    }
}
