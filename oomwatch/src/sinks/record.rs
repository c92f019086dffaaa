//! Gets records to their file through a thread, since a disk may never answer.

use super::record_file;
use crate::log;
use crate::protocol::wire_struct;
use crate::threads::{WithoutThread, Worker};
use oomreport::Victim;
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
#[derive(Clone, Debug, Default)]
pub(super) struct Batch {
    lines: String,
    /// The first of them as slurmd's log may have them: with no command, and short.
    salvage: String,
    /// A monitor that was killed may have written some of them.
    may_be_written: bool,
}
wire_struct!(Batch { lines, salvage, may_be_written });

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
    pub(super) fn new(path: PathBuf) -> Self {
        let worker = Worker::new("oom-record");
        let (waiting, in_flight) = Default::default();
        Self { path, count: 0, waiting, in_flight, worker, lost: 0, salvaged: 0 }
    }

    pub(super) fn add(&mut self, victim: &Victim) {
        self.count += 1;
        if self.count == MAX_RECORDS + 1 {
            log::info(&format!("this step has had {MAX_RECORDS} kills; no more are recorded"));
        }
        if self.count <= MAX_RECORDS && self.waiting.lines.len() < MAX_WAITING_BYTES {
            victim.write_json(&mut self.waiting.lines);
            if self.waiting.salvage.lines().count() < MAX_SALVAGED - self.salvaged {
                victim.without_commands().record.write_json(&mut self.waiting.salvage);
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
    pub fn busy_signal(&self) -> Option<BorrowedFd<'_>> {
        self.worker.busy_signal()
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
            for line in batch.lines.split_inclusive('\n') {
                if unwritten.lines.len() >= MAX_CHECKPOINT_BYTES {
                    break;
                }
                unwritten.lines += line;
            }
            unwritten.salvage += &batch.salvage;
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
        self.lost += batch.lines.lines().count();
        for line in batch.salvage.lines().take(MAX_SALVAGED - self.salvaged) {
            self.salvaged += 1;
            log::info(&format!("cannot append to {}: {reason}: {line}", self.path.display()));
        }
    }

    /// A write that is still going on is left behind.
    pub(super) fn close(mut self) {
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

fn write(path: &Path, batch: &Batch) -> std::io::Result<()> {
    record_file::append(path, batch.lines.as_bytes(), batch.may_be_written)
}
