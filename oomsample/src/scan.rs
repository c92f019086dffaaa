//! Reads the step's processes.
//!
//! Each such read holds the process's memory. If the kernel kills the process meanwhile, that memory
//! stays charged, and it kills another. So a scan stops as soon as the job comes near a limit.

use crate::files::{ProcessFiles, SMALLEST_FILE_KB};
use crate::filling::{NOISE_KB, Probe};
use crate::gauge::Reading;
use crate::node::{Node, Sizes};
use crate::pid_counter::PidCounter;
use crate::table::{Process, Shared, lock};
use oomreport::Memory;
use std::cmp::Reverse;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// The job's headroom is read again after so long.
const HEADROOM_PACE: Duration = Duration::from_millis(1);
/// An `exec` changes no pid. So each scan reads the names of so many known processes again.
const RECHECKS: usize = 32;
/// A program that has run for so long seldom becomes another. A shell can at any time.
const YOUNG: Duration = Duration::from_secs(20);
/// Each scan looks into the mappings of so many processes, those that have grown most. A mere roll call takes one.
const PROBES: usize = 8;
/// When the table is full, each scan holds so many of the other processes against it, in turn.
const CANDIDATES: usize = 256;
/// A survey of the files reads every process. With more than so many, only some scans make one.
const SURVEYED_PER_SCAN: usize = 6;
const SMALLEST_MAPPING_KB: u64 = 8 << 10;

/// The most that a cgroup may hold during a scan.
#[derive(Debug)]
pub struct Bound {
    pub cgroup: Vec<u8>,
    pub kb: u64,
    /// What the kernel could drop when the scan began.
    pub cached_kb: u64,
}

pub struct ProcessScan<N: Node> {
    pub node: Arc<N>,
    pub bounds: Vec<Bound>,
    /// Otherwise it is only a roll call.
    pub reads_sizes: bool,
    /// The job's, when the scan began.
    pub reading: Reading,
    pub is_roll_call: bool,
    /// The reading is not only that of our processes.
    pub shares_its_cgroup: bool,
    pub age_ms: u64,
}

/// The job is near a limit, or this thread has been given up.
struct Stopped;

struct Reader<'a, N: Node> {
    scan: &'a ProcessScan<N>,
    node: &'a N,
    shared: &'a Mutex<Shared<N>>,
    checked_at: Option<Instant>,
    /// What each process has gained since it was last read.
    grown: Vec<(Reverse<u64>, u32)>,
}

impl<N: Node> ProcessScan<N> {
    pub fn run(&self, shared: &Mutex<Shared<N>>) {
        let _ =
            Reader { scan: self, node: &self.node, shared, checked_at: None, grown: Vec::new() }
                .read_all();
    }

    fn has_headroom(&self) -> bool {
        self.bounds.iter().all(|&Bound { ref cgroup, kb, cached_kb }| {
            let usage_kb = self.node.usage_kb(cgroup).unwrap_or(u64::MAX);
            // Cached files give way without a change in the usage, and the statistics can be stale.
            let most_kb = |memory| Memory { usage_kb: Some(usage_kb), ..memory }.most_held_kb();
            let holds_less = || self.node.stats(cgroup).is_some_and(|it| most_kb(it.memory) < kb);
            usage_kb < kb || (usage_kb.saturating_sub(cached_kb) < kb && holds_less())
        })
    }
}

impl<N: Node> Reader<'_, N> {
    fn read_all(&mut self) -> Result<(), Stopped> {
        let began = self.node.now();
        self.call_the_roll(began)?;
        let known = Vec::from_iter(
            lock(self.shared)
                .processes
                .iter()
                .filter(|(_, (_, it))| it.checked_at < began)
                .map(|(&pid, _)| pid),
        );
        if self.scan.reads_sizes {
            known.iter().try_for_each(|&pid| self.read_sizes(pid))?;
            let Shared { processes, watch, .. } = &mut *lock(self.shared);
            let all =
                processes.values().map(|(_, it)| (it, processes.contains_key(&it.stat.parent)));
            let job_kb = match self.scan.shares_its_cgroup {
                true => processes.values().map(|(_, it)| it.sizes.anon_kb).sum(),
                false => self.scan.reading.memory.need_kb(),
            };
            watch.add(all, job_kb, self.scan.age_ms);
        }
        self.probe_the_growing()?;
        self.due_for_a_recheck(began).into_iter().try_for_each(|pid| self.recheck(pid))?;
        if self.scan.is_roll_call { self.survey_the_files() } else { Ok(()) }
    }

    /// It takes all processes at once, since what one writes to a pipe must cancel what another reads.
    fn survey_the_files(&mut self) -> Result<(), Stopped> {
        let pids = {
            let mut shared = lock(self.shared);
            shared.survey_credit += SURVEYED_PER_SCAN;
            let Some(left) = shared.survey_credit.checked_sub(shared.processes.len()) else {
                return Ok(());
            };
            shared.survey_credit = left.min(8 * SURVEYED_PER_SCAN);
            Vec::from_iter(shared.processes.keys().copied())
        };
        let mut all = self.node.transfers_of_ended_tasks().unwrap_or_default();
        for pid in pids {
            let known = lock(self.shared)
                .processes
                .get(&pid)
                .map(|(handle, it)| (handle.clone(), it.files.clone()));
            let Some((handle, mut files)) = known else { continue };
            let transfers = self.read(pid, |node| node.transfers(&handle))?.unwrap_or_default();
            all = all.and(transfers);
            let open_files = |node: &N| node.open_files(&handle, SMALLEST_FILE_KB);
            if files.needs_a_list_of_open_files(transfers) {
                files.note_open_files(self.read(pid, open_files)?, transfers);
            }
            files.resident_kb =
                self.read(pid, |node| node.resident_files_kb(&handle))?.unwrap_or(0);
            if files.needs_a_list_of_mappings(self.scan.reading.is_near_a_limit()) {
                let mapped = self.read(pid, |node| node.mapped_files(&handle, SMALLEST_FILE_KB))?;
                let open = if mapped.is_empty() { Vec::new() } else { self.read(pid, open_files)? };
                files.note_mappings(mapped, &open);
            }
            self.update(pid, |process| process.files = files);
        }
        let Shared { processes, files, has_overflowed, .. } = &mut *lock(self.shared);
        files.add_processes(processes.values().map(|(_, it)| &it.files));
        if !*has_overflowed && !self.scan.shares_its_cgroup {
            files.add_transfers(all, &self.scan.reading);
        }
        Ok(())
    }

    /// Forgets the processes that have ended, and reads the new ones.
    fn call_the_roll(&mut self, now: Instant) -> Result<(), Stopped> {
        let (last, capacity, has_overflowed) = {
            let shared = lock(self.shared);
            (shared.counter.map(|(_, it)| it), shared.capacity, shared.has_overflowed)
        };
        // Of too many processes the largest are kept, and that takes their sizes.
        if has_overflowed && !self.scan.reads_sizes {
            return Ok(());
        }
        if !has_overflowed && last.is_some_and(|it| Some(it.last_pid) == self.node.last_pid()) {
            lock(self.shared).counter = last.map(|it| (now, it));
            return Ok(());
        }
        let counter = self.node.pid_counter_at_the_start();
        let mut pids = self.node.pids();
        pids.sort_unstable();
        lock(self.shared).has_overflowed = pids.len() > capacity;
        self.forget_the_ended(&pids, counter);
        {
            let shared = lock(self.shared);
            pids.retain(|pid| !shared.processes.contains_key(pid) && !shared.stuck.contains(pid));
        }
        let room = capacity.saturating_sub(lock(self.shared).processes.len());
        if pids.len() > room && self.scan.reads_sizes {
            let next = pids.partition_point(|&pid| pid <= lock(self.shared).last_candidate);
            pids.rotate_left(next);
            pids.truncate(room.max(CANDIDATES));
            lock(self.shared).last_candidate = pids[pids.len() - 1];
            pids = self.make_room_for_the_largest(&pids, capacity)?;
        } else {
            pids.truncate(room);
        }
        let mut is_whole = true;
        for pid in pids {
            let Some(handle) = self.node.open(pid) else { continue };
            is_whole &= self.read_in_full(pid, Arc::new(handle), counter)?;
        }
        lock(self.shared).counter = counter.filter(|_| is_whole).map(|it| (now, it));
        Ok(())
    }

    fn forget_the_ended(&self, listed: &[u32], counter: Option<PidCounter>) {
        let mut shared = lock(self.shared);
        shared.forget(|pid| listed.binary_search(&pid).is_err());
        shared.processes.retain(|&pid, (handle, process)| {
            let then = std::mem::replace(&mut process.counter, counter);
            then.zip(counter).is_some_and(|(then, now)| then.has_not_reached(pid, now))
                || self.node.is_alive(handle)
        });
    }

    /// Returns those of `new` that are among the largest, and forgets the known ones that are not.
    fn make_room_for_the_largest(
        &mut self,
        new: &[u32],
        capacity: usize,
    ) -> Result<Vec<u32>, Stopped> {
        let mut sized = Vec::from_iter(
            lock(self.shared)
                .processes
                .iter()
                .map(|(&pid, (_, it))| (Reverse(it.sizes.anon_kb), false, pid)),
        );
        for &pid in new {
            let Some(handle) = self.node.open(pid) else { continue };
            sized.extend(
                self.read(pid, |node| node.sizes(&handle))?
                    .map(|it| (Reverse(it.anon_kb), true, pid)),
            );
        }
        sized.sort_unstable();
        let mut shared = lock(self.shared);
        for (_, _, pid) in sized.drain(capacity.min(sized.len())..) {
            shared.processes.remove(&pid);
        }
        Ok(sized.into_iter().filter_map(|(_, is_new, pid)| is_new.then_some(pid)).collect())
    }

    /// Returns false if it must be tried again.
    fn read_in_full(
        &mut self,
        pid: u32,
        handle: Arc<N::Handle>,
        counter: Option<PidCounter>,
    ) -> Result<bool, Stopped> {
        let Some(stat) = self.read(pid, |node| node.stat(&handle))? else { return Ok(true) };
        let Some(sizes) = self.read(pid, |node| node.sizes(&handle))? else { return Ok(true) };
        let command = self.read(pid, |node| node.command(&handle))?;
        // In the middle of an exec, the name and the arguments do not belong together.
        let again = self.read(pid, |node| node.stat(&handle))?;
        if again.map(|it| (it.name, it.arguments)) != Some((stat.name, stat.arguments)) {
            return Ok(false);
        }
        let mut shared = lock(self.shared);
        if let Some((_, parent)) = shared.processes.get_mut(&stat.parent) {
            parent.has_forked_its_like |= parent.stat.name == stat.name;
        }
        let checked_at = self.node.now();
        let process = Process {
            stat,
            command,
            has_forked_its_like: false,
            sizes,
            files: ProcessFiles::default(),
            probe: None,
            counter,
            checked_at,
        };
        shared.processes.insert(pid, (handle, process));
        self.grown.push((Reverse(sizes.anon_kb), pid));
        Ok(true)
    }

    fn known(&self, pid: u32) -> Option<(Arc<N::Handle>, Sizes)> {
        lock(self.shared)
            .processes
            .get(&pid)
            .map(|(handle, process)| (handle.clone(), process.sizes))
    }

    fn update(&self, pid: u32, change: impl FnOnce(&mut Process)) {
        if let Some((_, process)) = lock(self.shared).processes.get_mut(&pid) {
            change(process);
        }
    }

    fn read_sizes(&mut self, pid: u32) -> Result<(), Stopped> {
        let Some((handle, before)) = self.known(pid) else { return Ok(()) };
        let Some(sizes) = self.read(pid, |node| node.sizes(&handle))? else { return Ok(()) };
        self.update(pid, |process| process.sizes = sizes);
        self.grown.push((Reverse(sizes.anon_kb.saturating_sub(before.anon_kb)), pid));
        Ok(())
    }

    fn probe_the_growing(&mut self) -> Result<(), Stopped> {
        let mut grown = std::mem::take(&mut self.grown);
        grown.retain(|&(Reverse(kb), _)| kb >= NOISE_KB);
        grown.sort_unstable();
        for (_, pid) in grown.into_iter().take(if self.scan.reads_sizes { PROBES } else { 1 }) {
            // It may have grown by an exec.
            self.recheck(pid)?;
            let Some((handle, _)) = self.known(pid) else { continue };
            let mappings =
                self.read(pid, |node| node.partly_filled(&handle, SMALLEST_MAPPING_KB))?;
            let Some(sizes) = self.read(pid, |node| node.sizes(&handle))? else { continue };
            self.update(pid, |it| {
                it.probe = Some(Box::new(Probe::new(
                    mappings,
                    sizes,
                    self.node.now(),
                    it.probe.as_deref(),
                )))
            });
        }
        Ok(())
    }

    /// Those that may well exec come first, and of those the ones that have waited longest.
    fn due_for_a_recheck(&self, began: Instant) -> Vec<u32> {
        let since_boot = self.node.since_boot(began).unwrap_or_default();
        let shared = lock(self.shared);
        let may_exec = |it: &Process| {
            it.command.as_ref().is_none_or(|it| it.is_shell) || since_boot < it.stat.started + YOUNG
        };
        let is_due = |it: &Process| {
            it.checked_at < began && (shared.processes.len() <= RECHECKS || may_exec(it))
        };
        let all = shared.processes.iter().filter(|(_, (_, it))| is_due(it));
        let mut due = Vec::from_iter(all.map(|(&pid, (_, it))| (it.checked_at, pid)));
        due.sort_unstable();
        due.into_iter().take(RECHECKS).map(|(_, pid)| pid).collect()
    }

    fn recheck(&mut self, pid: u32) -> Result<(), Stopped> {
        let known = lock(self.shared)
            .processes
            .get(&pid)
            .map(|(handle, it)| (handle.clone(), it.stat, it.counter));
        let Some((handle, before, counter)) = known else { return Ok(()) };
        match self.read(pid, |node| node.stat(&handle))? {
            Some(stat) if (stat.name, stat.arguments) == (before.name, before.arguments) => {
                self.update(pid, |it| (it.stat, it.checked_at) = (stat, self.node.now()));
            }
            Some(_) => _ = self.read_in_full(pid, handle, counter)?,
            // It may be a victim whose line has not been read yet. The next roll call forgets it.
            None => self.update(pid, |it| it.checked_at = self.node.now()),
        }
        Ok(())
    }

    fn read<T>(&mut self, pid: u32, read: impl FnOnce(&N) -> T) -> Result<T, Stopped> {
        let now = self.node.now();
        if self.checked_at.is_none_or(|at| now > at + HEADROOM_PACE) {
            if !self.scan.has_headroom() {
                return Err(Stopped);
            }
            self.checked_at = Some(self.node.now());
        }
        lock(self.shared).reading = Some((pid, now));
        let value = read(self.node);
        let mut shared = lock(self.shared);
        if shared.stuck.contains(&pid) {
            return Err(Stopped);
        }
        shared.reading = None;
        Ok(value)
    }
}
