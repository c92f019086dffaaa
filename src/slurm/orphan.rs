//! Starts a program that is no child of slurmstepd.
//!
//! slurmstepd reaps any child. After one that is no task it sleeps for 100 ms, and under
//! `--wait-for-children` it prints an error for the user.

use nix::errno::Errno;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Pid, setpgid};
use oomwatch::threads::with_signals_blocked;
use std::ffi::{c_int, c_void};
use std::io;
use std::process::Command;

/// Only its pages in use are charged to the job, so it is never zeroed.
#[repr(align(16))]
struct Stack(#[expect(dead_code)] [u8; 64 << 10]);

/// Returns its process group, which is a new one.
pub fn start(mut command: Command) -> io::Result<Pid> {
    // A fork would copy slurmstepd's page tables, at the job's cost.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    let mut stack = Box::<Stack>::new_uninit();
    let top = stack.as_mut_ptr().wrapping_add(1).cast();
    let (group, end) = with_signals_blocked(|| {
        // SAFETY: this thread stands still until the new process has ended. That one needs only a few
        // KiB of its stack, and runs none of Slurm's signal handlers.
        let pid = unsafe { libc::clone(spawn_and_exit, top, flags, (&raw mut command).cast()) };
        Errno::result(pid).map(Pid::from_raw).map(|pid| (pid, waitpid(pid, None)))
    })??;
    match end {
        Ok(WaitStatus::Exited(_, errno @ 1..)) => Err(Errno::from_raw(errno).into()),
        // After any other failure, the program's socket closes.
        _ => Ok(group),
    }
}

extern "C" fn spawn_and_exit(command: *mut c_void) -> c_int {
    // SAFETY: `start` lends it until this process has ended.
    let command = unsafe { &mut *command.cast::<Command>() };
    let own = Pid::from_raw(0);
    let spawned = setpgid(own, own).map_err(io::Error::from).and_then(|()| command.spawn());
    spawned.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EINVAL), |_| 0)
}
