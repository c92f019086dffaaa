//! Starts a program that is no child of slurmstepd.
//!
//! slurmstepd reaps any child. After one that is no task it sleeps for 100 ms, and under
//! `--wait-for-children` it prints an error for the user.

use nix::errno::Errno;
use nix::sched::{CloneFlags, clone};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Pid, setpgid};
use oomwatch::threads::with_signals_blocked;
use std::io;
use std::process::Command;

const STACK_BYTES: usize = 64 << 10;

/// Returns its process group, which is a new one.
pub fn start(mut command: Command) -> io::Result<Pid> {
    let spawn_and_exit = Box::new(|| {
        let own = Pid::from_raw(0);
        let spawned = setpgid(own, own).map_err(io::Error::from).and_then(|()| command.spawn());
        spawned.map_or_else(|error| error.raw_os_error().unwrap_or(libc::EINVAL) as isize, |_| 0)
    });
    // A fork would copy slurmstepd's page tables, at the job's cost.
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    let mut stack = vec![0; STACK_BYTES];
    let ended = with_signals_blocked(|| {
        // SAFETY: this thread stands still until the new process has ended. That needs only a few KiB
        // of its stack, and runs none of Slurm's signal handlers.
        let parent = unsafe { clone(spawn_and_exit, &mut stack, flags, Some(libc::SIGCHLD)) }?;
        nix::Result::Ok((parent, waitpid(parent, None)))
    })??;
    match ended {
        (_, Ok(WaitStatus::Exited(_, errno @ 1..))) => Err(Errno::from_raw(errno).into()),
        // After any other failure, the program's socket closes.
        (group, _) => Ok(group),
    }
}
