//! `--oom-size`: a job gets the memory that its earlier runs needed. The rule itself is in `oomreport::learning`.
//!
//! Nothing here needs root, so `oom-detect run` and `oom-detect size` use it too.

mod array;
mod history;
mod input;
mod job;
mod key;
mod series;
pub mod submission;

pub use history::{History, state_folder};
pub use input::input_kb;
pub use job::{JobEnd, SizedJob, measured};
pub use key::Key;
pub use series::Series;

use std::io;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

/// Work on files that may never answer. Its thread is left behind then.
pub struct Errand<T>(Receiver<io::Result<T>>);

impl<T: Send + 'static> Errand<T> {
    pub fn start(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Self {
        let (sender, receiver) = mpsc::channel();
        let _ = std::thread::Builder::new().spawn(move || sender.send(work()));
        Self(receiver)
    }

    /// After a timeout, it can be waited for again.
    pub fn wait(&self, limit: Duration) -> io::Result<T> {
        self.0.recv_timeout(limit).unwrap_or_else(|_| {
            Err(io::Error::new(io::ErrorKind::TimedOut, "its disk does not answer"))
        })
    }
}
