//! Writes that may never return, and panics, kept from disturbing anything else.

use crate::lock::try_lock;
use crate::{fault, log, wait};
use nix::poll::PollFlags;
use nix::sys::signal::{SigSet, SigmaskHow};
use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, Once};
use std::thread::{self, JoinHandle};
use std::time::Instant;

const STACK_BYTES: usize = 256 << 10;

/// Runs `work`, and returns whether it got to its end without a panic.
pub fn survive(work: impl FnOnce()) -> bool {
    // The default hook writes to the user's stderr. In slurmstepd, only our copy of std is affected.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        panic::set_hook(Box::new(|panic| {
            log::info(&format!("internal error: {}", panic.to_string().replace('\n', " ")));
        }));
    });
    panic::catch_unwind(AssertUnwindSafe(work)).is_ok()
}

/// A thread or process that `work` starts has them blocked too.
pub fn with_signals_blocked<T>(work: impl FnOnce() -> T) -> io::Result<T> {
    let before = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let result = work();
    // It cannot fail with a mask that the kernel gave us.
    let _ = before.thread_set_mask();
    Ok(result)
}

/// What becomes of a job for which no thread can start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WithoutThread {
    /// For the monitor, which the hooks kill if that blocks.
    RunHere,
    GiveUp,
}

/// Does one job at a time, each in a thread that ends with it.
#[derive(Debug)]
pub struct Worker<T> {
    name: &'static str,
    state: State<T>,
}

#[derive(Debug)]
enum State<T> {
    Idle,
    /// The thread holds the pipe's other end until its job is done.
    Busy(JoinHandle<Option<T>>, PipeReader),
    Done(Option<T>),
}

impl<T: Send + 'static> Worker<T> {
    pub fn new(name: &'static str) -> Self {
        Self { name, state: State::Idle }
    }

    /// Until the result has been taken.
    pub fn is_busy(&self) -> bool {
        !matches!(self.state, State::Idle)
    }

    /// Becomes readable when the job is done.
    pub fn completion_fd(&self) -> Option<BorrowedFd<'_>> {
        match &self.state {
            State::Busy(_, signal) => Some(signal.as_fd()),
            _ => None,
        }
    }

    /// Returns false if it has given up.
    pub fn start(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
        fallback: WithoutThread,
    ) -> bool {
        let job = Arc::new(Mutex::new(Some(job)));
        let run = move || try_lock(&job)?.take().map(|job| job());
        self.state = self.spawn(run.clone()).unwrap_or_else(|error| {
            log::info(&format!("cannot start a thread: {error}"));
            match fallback {
                WithoutThread::RunHere => State::Done(run()),
                WithoutThread::GiveUp => State::Idle,
            }
        });
        self.is_busy()
    }

    /// The thread has every signal blocked, so that slurmstepd's own threads get them all.
    fn spawn(&self, run: impl FnOnce() -> Option<T> + Send + 'static) -> io::Result<State<T>> {
        if fault::is_set("no-thread") {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        let (signal, held) = io::pipe()?;
        let builder = thread::Builder::new().name(self.name.into()).stack_size(STACK_BYTES);
        let run_and_signal = move || {
            let _held = held;
            run()
        };
        Ok(State::Busy(with_signals_blocked(|| builder.spawn(run_and_signal))??, signal))
    }

    /// `None` while the job goes on, if there is none, or if it panicked.
    pub fn take_result(&mut self) -> Option<T> {
        let is_done =
            |signal| wait::until([(signal, PollFlags::POLLIN)], Some(Instant::now())).any();
        if self.completion_fd().is_some_and(|signal| !is_done(signal)) {
            return None;
        }
        match std::mem::replace(&mut self.state, State::Idle) {
            State::Idle => None,
            State::Busy(thread, _) => thread.join().ok().flatten(),
            State::Done(result) => result,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use nix::sys::signal::Signal;

    #[test]
    fn a_worker_blocks_signals_and_leaves_its_owners_mask_alone() {
        let is_blocked = || SigSet::thread_get_mask().unwrap().contains(Signal::SIGTERM);
        let mut worker = Worker::new("test");
        worker.start(is_blocked, WithoutThread::GiveUp);
        wait::until([(worker.completion_fd().unwrap(), PollFlags::POLLIN)], None);
        assert_eq!((worker.take_result(), is_blocked()), (Some(true), false));
    }
}
