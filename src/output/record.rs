//! Gets records to their file through a thread of its own, since a disk may never answer.

use super::record_file;
use crate::slurm::log;
use crate::threads::{self, lock};
use oomreport::Record;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

/// Per step and node, so that a job cannot fill the disk.
const MAX_RECORDS: u64 = 20_000;
/// What may wait for a slow disk.
const MAX_QUEUE_BYTES: usize = 8 << 20;
/// So many records that cannot be written go to slurmd's log in their place.
const MAX_SALVAGED: usize = 8;

#[derive(Debug, Default)]
struct Queue {
    lines: String,
    closing: bool,
    closed: bool,
    lost: usize,
}

#[derive(Debug)]
struct Shared {
    path: PathBuf,
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Debug)]
pub struct Recorder {
    shared: Arc<Shared>,
    count: u64,
    thread: Option<JoinHandle<()>>,
    may_spawn: bool,
}

impl Recorder {
    pub fn new(path: PathBuf) -> Self {
        let shared = Arc::new(Shared { path, queue: Mutex::default(), changed: Condvar::new() });
        Self { shared, count: 0, thread: None, may_spawn: true }
    }

    pub fn start_no_thread(&mut self) {
        self.may_spawn = false;
    }

    pub fn add(&mut self, record: &Record) {
        self.count += 1;
        if self.count == MAX_RECORDS + 1 {
            log::info(&format!("this step has had {MAX_RECORDS} kills; no more are recorded"));
        }
        let mut queue = lock(&self.shared.queue);
        match self.count <= MAX_RECORDS && queue.lines.len() < MAX_QUEUE_BYTES {
            true => record.write_json(&mut queue.lines),
            false => queue.lost += 1,
        }
    }

    /// Without a thread the records wait, for the next call or the end of the step.
    pub fn send(&mut self) {
        if lock(&self.shared.queue).lines.is_empty() {
            return;
        }
        if self.thread.is_none() && self.may_spawn {
            let shared = self.shared.clone();
            self.thread = threads::spawn("oom-record", move || shared.serve()).ok();
        }
        self.shared.changed.notify_all();
    }

    /// Waits up to `limit` for the last records, and then leaves the thread behind.
    pub fn close(mut self, limit: Duration) {
        self.may_spawn = true;
        self.send();
        if self.thread.is_none() && self.count > 0 {
            self.shared.write();
        }
        let Shared { path, queue, changed } = &*self.shared;
        let mut state = lock(queue);
        if let Some(thread) = self.thread {
            state.closing = true;
            changed.notify_all();
            let waited = changed.wait_timeout_while(state, limit, |state| !state.closed);
            let is_closed = waited.is_ok_and(|(state, _)| state.closed);
            match is_closed {
                true => drop(thread.join()),
                false => {
                    log::info(&format!("{} does not answer; records may be lost", path.display()))
                }
            }
            state = lock(queue);
        }
        let lost = state.lost;
        drop(state);
        if lost > 0 {
            log::info(&format!("{lost} records were not written to {}", path.display()));
        }
    }
}

impl Shared {
    fn serve(&self) {
        loop {
            let is_idle = |queue: &mut Queue| queue.lines.is_empty() && !queue.closing;
            let waited = self.changed.wait_while(lock(&self.queue), is_idle);
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            if queue.lines.is_empty() {
                queue.closed = true;
                return self.changed.notify_all();
            }
            drop(queue);
            threads::survive(|| self.write());
        }
    }

    fn write(&self) {
        let lines = std::mem::take(&mut lock(&self.queue).lines);
        let Err(error) = record_file::append(&self.path, lines.as_bytes()) else { return };
        let mut queue = lock(&self.queue);
        let salvage = MAX_SALVAGED.saturating_sub(queue.lost);
        queue.lost += lines.lines().count();
        drop(queue);
        for line in lines.lines().take(salvage) {
            log::info(&format!("cannot append to {}: {error}: {line}", self.path.display()));
        }
    }
}
