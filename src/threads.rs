//! Threads and panics that cannot disturb slurmstepd.

use crate::fault;
use crate::slurm::log;
use nix::sys::signal::{SigSet, SigmaskHow};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};
use std::{io, thread};

const STACK_BYTES: usize = 256 << 10;

/// Runs `work`, and returns whether it got to its end without a panic.
pub fn survive(work: impl FnOnce()) -> bool {
    // The default hook writes to the user's stderr. Only this library's copy of std is affected.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        panic::set_hook(Box::new(|panic| {
            log::info(&format!("internal error: {}", panic.to_string().replace('\n', " ")));
        }));
    });
    panic::catch_unwind(AssertUnwindSafe(work)).is_ok()
}

/// Starts a thread with every signal blocked, so that slurmstepd's own threads get them all.
pub fn spawn(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<thread::JoinHandle<()>> {
    if fault::is_set("no-thread") {
        return Err(io::ErrorKind::WouldBlock.into());
    }
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work);
    before.thread_set_mask()?;
    thread
}

/// Locks also after a panic: every state here stays usable, and a report is worth more than none.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
