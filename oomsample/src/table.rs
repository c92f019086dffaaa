//! The processes that could be the victim. A thread reads them, since such a read can hang.

use crate::cmdline::Command;
use crate::files::{FilesInUse, ProcessFiles};
use crate::filling::Probe;
use crate::node::{Node, Sizes, Stat};
use crate::pid_counter::PidCounter;
use crate::scan_thread::ScanThread;
use crate::workload::{Workload, WorkloadWatch};
use oomparse::Name;
use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A read that takes longer is left behind with its thread. That happens at most so many times.
const STUCK: Duration = Duration::from_secs(1);
const MAX_STUCK: usize = 4;
const MAX_TUNABLES: usize = 4;
const MAX_NAMES: usize = 256;
const MAX_GENERATIONS: usize = 16;

#[derive(Debug)]
pub struct Process {
    pub stat: Stat,
    pub command: Option<Command>,
    /// It has had a child with its own name, as the parent of a pool has.
    pub has_forked_its_like: bool,
    pub(crate) sizes: Sizes,
    pub(crate) files: ProcessFiles,
    pub(crate) probe: Option<Box<Probe>>,
    /// From a moment before it was last seen alive.
    pub(crate) counter: Option<PidCounter>,
    /// When its name and its handlers were last read.
    pub(crate) checked_at: Instant,
}

impl Process {
    /// At its latest sample.
    pub fn anon_kb(&self) -> u64 {
        self.sizes.anon_kb
    }
}

/// Its lock is never held during a read.
pub struct Shared<N: Node> {
    pub processes: BTreeMap<u32, (Arc<N::Handle>, Process)>,
    pub capacity: usize,
    /// The step had more processes than that at the latest listing.
    pub has_overflowed: bool,
    /// The last of the others whose size was read.
    pub last_candidate: u32,
    /// The process that is being read, and since when.
    pub reading: Option<(u32, Instant)>,
    /// Those whose read has hung.
    pub stuck: Vec<u32>,
    /// From the start of the latest listing that was read to its end.
    pub counter: Option<(Instant, PidCounter)>,
    /// The programs of which a process has ended.
    pub ended: HashSet<Name>,
    pub files: FilesInUse,
    /// For how many processes a survey of the files may read. Each scan adds to it.
    pub survey_credit: usize,
    pub watch: WorkloadWatch,
}

impl<N: Node> Shared<N> {
    pub fn forget(&mut self, mut is_gone: impl FnMut(u32) -> bool) {
        let ended = &mut self.ended;
        self.processes.retain(|&pid, (_, process)| {
            let is_gone = is_gone(pid);
            if is_gone && ended.len() < MAX_NAMES {
                ended.insert(process.stat.name);
            }
            !is_gone
        });
    }
}

pub fn lock<N: Node>(shared: &Mutex<Shared<N>>) -> MutexGuard<'_, Shared<N>> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Table<N: Node> {
    shared: Arc<Mutex<Shared<N>>>,
    thread: Option<ScanThread>,
}

impl<N: Node> Table<N> {
    pub fn new(capacity: usize) -> Self {
        let (processes, stuck, ended) = Default::default();
        let shared = Shared {
            processes,
            capacity,
            has_overflowed: false,
            last_candidate: 0,
            reading: None,
            stuck,
            counter: None,
            ended,
            files: FilesInUse::default(),
            survey_credit: 0,
            watch: WorkloadWatch::default(),
        };
        Self { shared: Arc::new(Mutex::new(shared)), thread: None }
    }

    pub fn is_busy(&self) -> bool {
        self.thread.as_ref().is_some_and(ScanThread::is_busy)
    }

    pub fn start(&mut self, scan: impl FnOnce(&Mutex<Shared<N>>) + Send + 'static) {
        let shared = self.shared.clone();
        if N::SCANS_IN_A_THREAD {
            self.thread = self.thread.take().or_else(ScanThread::spawn);
            if let Some(thread) = &self.thread {
                thread.start(Box::new(move || scan(&shared)));
            }
        } else {
            scan(&shared);
        }
    }

    pub fn abandon_a_stuck_scan(&mut self, now: Instant) {
        let mut shared = lock(&self.shared);
        if shared.stuck.len() < MAX_STUCK
            && let Some((pid, _)) = shared.reading.take_if(|(_, since)| now > *since + STUCK)
        {
            shared.stuck.push(pid);
            self.thread = None;
        }
    }

    pub fn with_files<T>(&self, work: impl FnOnce(&mut FilesInUse) -> T) -> T {
        work(&mut lock(&self.shared).files)
    }

    pub fn workload(&self) -> Workload {
        let shared = lock(&self.shared);
        Workload { files_kb: shared.files.most_kb, ..shared.watch.workload.clone() }
    }

    pub fn remembered<'a>(&'a self, node: &'a N) -> Remembered<'a, N> {
        Remembered { node, shared: lock(&self.shared), counter: OnceCell::new() }
    }
}

pub struct Remembered<'a, N: Node> {
    pub(crate) node: &'a N,
    shared: MutexGuard<'a, Shared<N>>,
    counter: OnceCell<Option<PidCounter>>,
}

impl<N: Node> Remembered<'_, N> {
    /// The process that last had this pid, if it is surely the remembered one and still had that name.
    ///
    /// `was_a_task` says that the pid was a task's, which Slurm had not reaped.
    pub fn get(&self, pid: u32, name: &str, was_a_task: bool) -> Option<&Process> {
        let (handle, process) = self.shared.processes.get(&pid)?;
        let is_unreached = || {
            process
                .counter
                .zip(self.counter_now())
                .is_some_and(|(then, now)| then.has_not_reached(pid, now))
        };
        let is_same = || was_a_task || self.node.is_alive(handle) || is_unreached();
        (process.stat.name.to_string() == name && is_same()).then_some(process)
    }

    /// As they were at the latest scan.
    pub fn all(&self) -> impl Iterator<Item = (u32, &Process)> {
        self.shared.processes.iter().map(|(&pid, (_, process))| (pid, process))
    }

    pub(crate) fn handle(&self, pid: u32) -> Option<&N::Handle> {
        self.shared.processes.get(&pid).map(|(handle, _)| &**handle)
    }

    /// The options of a process and of those above it that set their memory or threads.
    pub(crate) fn tunables(&self, process: &Process) -> Vec<String> {
        let commands = self.lineage(process).filter_map(|it| it.command.as_ref());
        let mut all =
            Vec::from_iter(commands.flat_map(|it| it.tunables.clone()).take(MAX_TUNABLES));
        all.dedup();
        all
    }

    pub(crate) fn files(&self) -> &FilesInUse {
        &self.shared.files
    }

    /// A process and those above it in the step, as they were at the latest scan.
    pub fn lineage<'p>(&'p self, process: &'p Process) -> impl Iterator<Item = &'p Process> {
        let parent = |child: &&'p Process| {
            let (_, parent) = self.shared.processes.get(&child.stat.parent)?;
            (parent.stat.started <= child.stat.started).then_some(parent)
        };
        std::iter::successors(Some(process), parent).take(MAX_GENERATIONS)
    }

    /// Whether a process that is not remembered has surely started after this time.
    pub(crate) fn is_newer(&self, pid: u32, time: Instant) -> bool {
        let counters = self.shared.counter.zip(self.counter_now());
        counters.is_some_and(|((at, then), now)| at >= time && then.has_passed(pid, now))
    }

    /// Whether no process of this name is known to have ended.
    pub(crate) fn has_only_gained(&self, name: Name) -> bool {
        self.shared.ended.len() < MAX_NAMES && !self.shared.ended.contains(&name)
    }

    fn counter_now(&self) -> Option<PidCounter> {
        *self.counter.get_or_init(|| self.node.pid_counter_at_the_end())
    }
}
