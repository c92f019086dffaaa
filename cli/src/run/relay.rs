//! Passes a signal on to the command, unless that has got it already.
//!
//! Slurm, a terminal and `kill -- -GROUP` signal every process, while `kill PID` reaches only us. The signal
//! itself does not show which it was. So an idle process stands beside the command: if that has the signal too,
//! the command has had it.

use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, Pid, fork};
use std::io::{self, PipeReader, PipeWriter, Read, Write};

/// A sender that signals each process by itself has reached the relay by then.
const PATIENCE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 50_000_000 };

pub struct Relay {
    pub pid: Pid,
    /// Takes the command's pid, and then signals' numbers.
    orders: PipeWriter,
}

impl Relay {
    /// Call it with the signals blocked, and before any thread starts.
    #[allow(unsafe_code)]
    pub fn start() -> io::Result<Self> {
        let (reader, orders) = io::pipe()?;
        // SAFETY: this process has one thread.
        match unsafe { fork() }? {
            ForkResult::Parent { child } => Ok(Self { pid: child, orders }),
            ForkResult::Child => {
                drop(orders);
                serve(reader);
                // SAFETY: it ends the process, with none of the parent's cleanup.
                unsafe { libc::_exit(0) }
            }
        }
    }

    pub fn tell(&self, number: i32) {
        let _ = (&self.orders).write_all(&number.to_ne_bytes());
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, None);
    }
}

#[allow(unsafe_code)]
fn serve(mut orders: PipeReader) {
    // `pkill oom-detect` is meant for us alone, and so must miss the relay.
    let _ = nix::sys::prctl::set_name(c"oom-relay");
    let mut next = || {
        let mut bytes = [0; 4];
        orders.read_exact(&mut bytes).ok().map(|()| i32::from_ne_bytes(bytes))
    };
    let Some(command) = next() else { return };
    while let Some(signal) = next() {
        let mut set = *SigSet::empty().as_ref();
        // SAFETY: the set and the time outlive the calls. nix has no names for real-time signals.
        unsafe {
            libc::sigaddset(&raw mut set, signal);
            if libc::sigtimedwait(&raw const set, std::ptr::null_mut(), &PATIENCE) != signal {
                libc::kill(command, signal);
            }
        }
    }
    // Only SIGKILL ends us without a word, and that was meant for the command.
    let _ = kill(Pid::from_raw(command), Signal::SIGKILL);
}
