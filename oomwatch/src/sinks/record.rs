//! Gets records to their file through a thread, since a disk may never answer.

use super::record_file;
use crate::log;
use crate::threads::{WithoutThread, Worker};
use serde::{Deserialize, Serialize};

use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

/// Per step and node, so that a job cannot fill the disk.
const MAX_RECORDS: u64 = 20_000;
/// What may wait for a slow disk.
const MAX_WAITING_BYTES: usize = 16 << 20;
/// So many records that cannot be written go to slurmd's log in their place.
const MAX_SALVAGED: usize = 8;
/// Of the records that are not yet written, the checkpoint has the first ones.
const MAX_CHECKPOINT_BYTES: usize = 64 << 10;

/// Records that are written together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Batch {
    lines: Vec<u8>,
    /// The first of them as slurmd's log may have them: with no command, and short.
    salvage: Vec<u8>,
    /// A monitor that was killed may have written some of them.
    may_be_written: bool,
}

#[derive(Debug)]
pub struct Recorder {
    path: PathBuf,
    count: u64,
    waiting: Batch,
    /// What the worker is writing.
    in_flight: Batch,
    worker: Worker<Option<std::io::Error>>,
    lost: usize,
    salvaged: usize,
}

impl Recorder {
    pub fn new(path: PathBuf) -> Self {
        let worker = Worker::new("oom-record");
        let (waiting, in_flight) = Default::default();
        Self { path, count: 0, waiting, in_flight, worker, lost: 0, salvaged: 0 }
    }

    /// `write` appends a line, and `write_public` the same without command lines.
    pub fn add(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>),
        write_public: impl FnOnce(&mut Vec<u8>),
    ) {
        self.count += 1;
        if self.count == MAX_RECORDS + 1 {
            log::info(&format!("this step has had {MAX_RECORDS} kills; no more are recorded"));
        }
        if self.count <= MAX_RECORDS && self.waiting.lines.len() < MAX_WAITING_BYTES {
            write(&mut self.waiting.lines);
            if lines(&self.waiting.salvage).count() < MAX_SALVAGED - self.salvaged {
                write_public(&mut self.waiting.salvage);
            }
        } else {
            self.lost += 1;
        }
    }

    /// Starts to write what waits, unless the last write is still going on.
    pub fn advance(&mut self, fallback: WithoutThread) {
        self.collect();
        if !self.worker.is_busy() && !self.waiting.lines.is_empty() {
            let (path, batch) = (self.path.clone(), self.waiting.clone());
            if self.worker.start(move || write(&path, &batch).err(), fallback) {
                self.in_flight = std::mem::take(&mut self.waiting);
            }
            self.collect();
        }
    }

    /// While a write is going on, this becomes readable when `advance` has more to do.
    pub fn completion_fd(&self) -> Option<BorrowedFd<'_>> {
        self.worker.completion_fd()
    }

    fn collect(&mut self) {
        let error = self.worker.take_result().flatten();
        if !self.worker.is_busy() {
            let batch = std::mem::take(&mut self.in_flight);
            if let Some(error) = error {
                self.salvage(&batch, &error.to_string());
            }
        }
    }

    pub fn has_unwritten(&self) -> bool {
        !self.in_flight.lines.is_empty() || !self.waiting.lines.is_empty()
    }

    pub(super) fn unwritten(&self) -> Batch {
        let mut unwritten = Batch { may_be_written: true, ..Batch::default() };
        for batch in [&self.in_flight, &self.waiting] {
            for line in lines(&batch.lines) {
                if unwritten.lines.len() >= MAX_CHECKPOINT_BYTES {
                    break;
                }
                unwritten.lines.extend(line);
            }
            unwritten.salvage.extend(&batch.salvage);
        }
        unwritten
    }

    pub(super) fn resume(&mut self, count: u64, unwritten: Batch) {
        self.count = count;
        if !unwritten.lines.is_empty() {
            self.waiting = unwritten;
        }
    }

    fn salvage(&mut self, batch: &Batch, reason: &str) {
        self.lost += lines(&batch.lines).count();
        for line in lines(&batch.salvage).take(MAX_SALVAGED - self.salvaged) {
            let line = String::from_utf8_lossy(line.trim_ascii_end());
            self.salvaged += 1;
            log::info(&format!("cannot append to {}: {reason}: {line}", self.path.display()));
        }
    }

    /// A write that is still going on is left behind.
    pub fn close(mut self) {
        self.collect();
        if self.worker.is_busy() {
            log::info(&format!("{} does not answer; records may be lost", self.path.display()));
        }
        let waiting = std::mem::take(&mut self.waiting);
        self.salvage(&waiting, "the step has ended");
        if self.lost > 0 {
            log::info(&format!(
                "{} records were not written to {}",
                self.lost,
                self.path.display()
            ));
        }
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

fn write(path: &Path, batch: &Batch) -> std::io::Result<()> {
    record_file::append(path, &batch.lines, batch.may_be_written)
}
