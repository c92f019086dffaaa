//! The processes that could be the victim. A thread reads them, since such a read can hang.

use super::Process;
use super::pid_counter::PidCounter;
use super::scan::Scan;
use crate::threads::{WithoutThread, Worker};
use nix::fcntl::AtFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::fstatat;
use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MAX_PROCESSES: u64 = 1024;
/// For all that the monitor opens besides.
const SPARE_DESCRIPTORS: u64 = 64;
/// A read that takes longer is left behind with its thread. That happens at most so many times.
const STUCK: Duration = Duration::from_secs(1);
const MAX_STUCK: usize = 4;

/// Its lock is never held during a read.
#[derive(Debug, Default)]
pub struct Shared {
    pub processes: BTreeMap<u32, Process>,
    pub capacity: usize,
    /// The process that is being read, and since when.
    pub reading: Option<(u32, Instant)>,
    /// Those whose read has hung.
    pub stuck: Vec<u32>,
    /// From the start of the latest scan.
    pub counter: Option<(Instant, PidCounter)>,
}

pub fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Debug)]
pub struct Table {
    shared: Arc<Mutex<Shared>>,
    worker: Worker<()>,
}

fn worker() -> Worker<()> {
    Worker::new("oom-sample")
}

impl Table {
    pub fn new() -> Self {
        // Each process takes a descriptor.
        let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or_default();
        let wanted = (MAX_PROCESSES + SPARE_DESCRIPTORS).min(hard).max(soft);
        let descriptors =
            setrlimit(Resource::RLIMIT_NOFILE, wanted, hard).map_or(soft, |()| wanted);
        let capacity = descriptors.saturating_sub(SPARE_DESCRIPTORS).min(MAX_PROCESSES) as usize;
        Self {
            shared: Arc::new(Mutex::new(Shared { capacity, ..Shared::default() })),
            worker: worker(),
        }
    }

    pub fn is_busy(&mut self) -> bool {
        self.worker.take_result();
        self.worker.is_busy()
    }

    pub fn start(&mut self, scan: Scan) {
        let shared = self.shared.clone();
        self.worker.start(move || scan.run(&shared), WithoutThread::GiveUp);
    }

    pub fn abandon_a_stuck_scan(&mut self, now: Instant) {
        let mut shared = lock(&self.shared);
        if shared.stuck.len() < MAX_STUCK
            && let Some((pid, _)) = shared.reading.take_if(|(_, since)| now > *since + STUCK)
        {
            shared.stuck.push(pid);
            self.worker = worker();
        }
    }

    pub fn remembered(&self) -> Remembered<'_> {
        Remembered { shared: lock(&self.shared), counter: OnceCell::new() }
    }
}

pub struct Remembered<'a> {
    shared: MutexGuard<'a, Shared>,
    counter: OnceCell<Option<PidCounter>>,
}

impl Remembered<'_> {
    /// The process that last had this pid, if it is surely the remembered one and still had that name.
    ///
    /// `was_a_task` says that the pid was a task's, which Slurm had not reaped.
    pub fn get(&self, pid: u32, name: &str, was_a_task: bool) -> Option<&Process> {
        let process = self.shared.processes.get(&pid)?;
        let is_same = || was_a_task || self.keeps_its_pid(pid, process);
        (process.stat.name.to_string() == name && is_same()).then_some(process)
    }

    fn keeps_its_pid(&self, pid: u32, process: &Process) -> bool {
        // Looking a file up does not touch the process's memory.
        let is_still_there = fstatat(&*process.folder, "cgroup", AtFlags::empty()).is_ok();
        is_still_there || {
            let counters = process.counter.zip(self.counter_now());
            counters.is_some_and(|(then, now)| then.has_not_reached(pid, now))
        }
    }

    /// As they were at the latest scan.
    pub fn all(&self) -> impl Iterator<Item = (u32, &Process)> {
        self.shared.processes.iter().map(|(&pid, process)| (pid, process))
    }

    /// Whether a process that is not remembered has surely started after this time.
    pub fn is_newer(&self, pid: u32, time: Instant) -> bool {
        let counters = self.shared.counter.zip(self.counter_now());
        counters.is_some_and(|((at, then), now)| at >= time && then.has_passed(pid, now))
    }

    fn counter_now(&self) -> Option<PidCounter> {
        *self.counter.get_or_init(PidCounter::at_the_end)
    }
}
