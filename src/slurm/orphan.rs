//! Starts a program that is no child of slurmstepd.
//!
//! slurmstepd reaps any child. After one that is no task it sleeps for 100 ms, and under
//! `--wait-for-children` it prints an error for the user.

use nix::errno::Errno;
use nix::spawn::PosixSpawnFileActions;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;
use oomwatch::threads::with_signals_blocked;
use std::ffi::{CString, c_char, c_int, c_void};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;
use std::{io, ptr};

/// Only its pages in use are charged to the job, so it is never zeroed.
#[repr(align(16))]
struct Stack(#[expect(dead_code)] [u8; 64 << 10]);

pub struct Orphan {
    pub pid: u32,
    /// A new one.
    pub group: Pid,
}

/// All that the process in between needs. It shares our memory, so it must not allocate: if it were killed
/// with the allocator's lock, slurmstepd would hang.
struct Plan {
    arguments: [*const c_char; 5],
    descriptors: PosixSpawnFileActions,
    pid: libc::pid_t,
}

/// The program gets `input` as its standard input, and no output.
pub fn start(program: &Path, arguments: [String; 3], input: OwnedFd) -> io::Result<Orphan> {
    let program = CString::new(program.as_os_str().as_encoded_bytes())?;
    let [first, second, third] = arguments.map(CString::new);
    let words = [program, first?, second?, third?];
    let null = File::options().write(true).open("/dev/null")?;
    let mut descriptors = PosixSpawnFileActions::init()?;
    descriptors.add_dup2(input.as_raw_fd(), libc::STDIN_FILENO)?;
    descriptors.add_dup2(null.as_raw_fd(), libc::STDOUT_FILENO)?;
    descriptors.add_dup2(libc::STDOUT_FILENO, libc::STDERR_FILENO)?;
    let arguments = std::array::from_fn(|at| words.get(at).map_or(ptr::null(), |it| it.as_ptr()));
    let mut plan = Plan { arguments, descriptors, pid: 0 };

    // A fork would copy slurmstepd's page tables, at the job's cost.
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    let mut stack = Box::<Stack>::new_uninit();
    let top = stack.as_mut_ptr().wrapping_add(1).cast();
    let (group, end) = with_signals_blocked(|| {
        // SAFETY: this thread stands still until the new process has ended. That one needs only a few
        // KiB of its stack, and runs none of Slurm's signal handlers.
        let pid = unsafe { libc::clone(spawn_and_exit, top, flags, (&raw mut plan).cast()) };
        Errno::result(pid).map(Pid::from_raw).map(|pid| (pid, waitpid(pid, None)))
    })??;
    match end {
        Ok(WaitStatus::Exited(_, errno @ 1..)) => Err(Errno::from_raw(errno).into()),
        // After any other failure, the program's socket closes.
        _ => Ok(Orphan { pid: plan.pid.cast_unsigned(), group }),
    }
}

unsafe extern "C" {
    static environ: *const *mut c_char;
}

extern "C" fn spawn_and_exit(plan: *mut c_void) -> c_int {
    // SAFETY: `start` lends the plan until this process has ended. Its list of arguments ends with null, and
    // `PosixSpawnFileActions` is a transparent wrapper. glibc's `posix_spawn` does not use the allocator.
    unsafe {
        let Plan { arguments, descriptors, pid } = &mut *plan.cast::<Plan>();
        if libc::setpgid(0, 0) != 0 {
            return Errno::last_raw();
        }
        let descriptors = ptr::from_ref(descriptors).cast();
        libc::posix_spawn(
            pid,
            arguments[0],
            descriptors,
            ptr::null(),
            arguments.as_ptr().cast(),
            environ,
        )
    }
}
