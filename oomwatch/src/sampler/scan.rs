//! Reads the step's processes from `/proc`.
//!
//! Each such read holds the process's memory. If the kernel kills the process meanwhile, that memory
//! stays charged, and it kills another. So a scan stops as soon as the job comes near a limit.

use super::command::Command;
use super::pid_counter::PidCounter;
use super::process::{Process, Sizes, Stat};
use super::table::{Shared, lock};
use crate::cgroups::Hierarchy;
use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;
use nix::unistd::{SysconfVar, sysconf};
use std::cmp::Reverse;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const MAX_CMDLINE_BYTES: usize = 32 << 10;
const MAX_ENVIRON_BYTES: usize = 128 << 10;
const MAX_LINE_BYTES: usize = 2048;
/// The job's headroom is read again after so long.
const CHECK_PACE: Duration = Duration::from_millis(1);

/// The most that a cgroup may hold during a scan.
#[derive(Debug)]
pub struct Bound {
    pub cgroup: Vec<u8>,
    pub kb: u64,
    /// What the kernel could drop when the scan began.
    pub cached_kb: u64,
}

#[derive(Debug)]
pub struct Scan {
    pub hierarchy: Hierarchy,
    pub step: Vec<u8>,
    pub bounds: Vec<Bound>,
    pub stepd_pid: u32,
}

/// The job is near a limit, or this thread has been given up.
struct Stopped;

struct Reader<'a> {
    scan: &'a Scan,
    shared: &'a Mutex<Shared>,
    checked_at: Option<Instant>,
    page_kb: u64,
    tick: Duration,
}

impl Scan {
    pub fn run(&self, shared: &Mutex<Shared>) {
        let setting = |name| sysconf(name).ok().flatten().and_then(|it| u32::try_from(it).ok());
        let page_kb = u64::from(setting(SysconfVar::PAGE_SIZE).unwrap_or(4096) / 1024);
        let tick = Duration::from_secs(1) / setting(SysconfVar::CLK_TCK).unwrap_or(100).max(1);
        let _ = Reader { scan: self, shared, checked_at: None, page_kb, tick }.read_all();
    }

    fn has_headroom(&self) -> bool {
        self.bounds.iter().all(|&Bound { ref cgroup, kb, cached_kb }| {
            // Cached files give way without a change in the usage, and the statistics can be stale.
            let holds_less = || self.hierarchy.stats(cgroup).is_ok_and(|stats| stats.held_kb < kb);
            let usage_kb = self.hierarchy.usage_kb(cgroup).unwrap_or(u64::MAX);
            usage_kb < kb || (usage_kb.saturating_sub(cached_kb) < kb && holds_less())
        })
    }
}

impl Reader<'_> {
    fn read_all(&mut self) -> Result<(), Stopped> {
        let mut pids = self.scan.hierarchy.processes(&self.scan.step);
        let counter = PidCounter::at_the_start();
        let (capacity, stuck) = {
            let mut shared = lock(self.shared);
            shared.counter = counter.map(|counter| (Instant::now(), counter));
            (shared.capacity, shared.stuck.clone())
        };
        pids.retain(|pid| *pid != self.scan.stepd_pid && !stuck.contains(pid));
        if pids.len() > capacity {
            pids = self.largest(&pids, capacity)?;
        }
        pids.sort_unstable();
        lock(self.shared).processes.retain(|pid, _| pids.binary_search(pid).is_ok());
        for pid in pids {
            self.read_process(pid, counter)?;
        }
        Ok(())
    }

    fn largest(&mut self, pids: &[u32], count: usize) -> Result<Vec<u32>, Stopped> {
        let mut sized = Vec::new();
        for &pid in pids {
            let Some(folder) = open_folder(pid) else { continue };
            sized.extend(self.sizes(pid, &folder)?.map(|sizes| (Reverse(sizes.anon_kb), pid)));
        }
        sized.sort_unstable();
        Ok(sized.into_iter().take(count).map(|(_, pid)| pid).collect())
    }

    fn read_process(&mut self, pid: u32, counter: Option<PidCounter>) -> Result<(), Stopped> {
        let known = lock(self.shared).processes.get(&pid).map(|it| (it.folder.clone(), it.stat));
        let (mut found, mut is_new) = (None, true);
        if let Some((folder, before)) = known
            && let Some(stat) = self.stat(pid, &folder)?
        {
            is_new = (stat.name, stat.arguments) != (before.name, before.arguments);
            found = Some((folder, stat));
        } else if let Some(folder) = open_folder(pid).filter(|_| self.is_in_the_step(pid)) {
            found = self.stat(pid, &folder)?.map(|stat| (Arc::new(folder), stat));
        }
        let Some((folder, stat)) = found else { return Ok(()) };
        let Some(sizes) = self.sizes(pid, &folder)? else { return Ok(()) };
        if is_new {
            let command = self.command(pid, &folder)?;
            // In the middle of an exec, the name and the arguments do not belong together.
            let again = self.stat(pid, &folder)?.map(|it| (it.name, it.arguments));
            if again != Some((stat.name, stat.arguments)) {
                return Ok(());
            }
            lock(self.shared).processes.insert(pid, Process::new(folder, stat, command));
        }
        if let Some(process) = lock(self.shared).processes.get_mut(&pid) {
            process.stat = stat;
            process.counter = counter;
            process.add_sizes(sizes);
        }
        Ok(())
    }

    /// Its pid may have gone to another user's process since it was listed.
    fn is_in_the_step(&self, pid: u32) -> bool {
        let cgroup = crate::cgroups::of_process(pid);
        cgroup.is_ok_and(|(_, path)| oomparse::cgroup::is_within(&path, &self.scan.step))
    }

    fn stat(&mut self, pid: u32, folder: &OwnedFd) -> Result<Option<Stat>, Stopped> {
        Ok(Stat::parse(&self.read(pid, folder, "stat", MAX_LINE_BYTES)?, self.tick))
    }

    fn sizes(&mut self, pid: u32, folder: &OwnedFd) -> Result<Option<Sizes>, Stopped> {
        Ok(Sizes::parse(&self.read(pid, folder, "statm", MAX_LINE_BYTES)?, self.page_kb))
    }

    fn command(&mut self, pid: u32, folder: &OwnedFd) -> Result<Option<Command>, Stopped> {
        let cmdline = self.read(pid, folder, "cmdline", MAX_CMDLINE_BYTES)?;
        let environ = self.read(pid, folder, "environ", MAX_ENVIRON_BYTES)?;
        Ok(Command::parse(&cmdline, cmdline.len() == MAX_CMDLINE_BYTES, &environ))
    }

    /// A file that cannot be read is empty.
    fn read(
        &mut self,
        pid: u32,
        folder: &OwnedFd,
        name: &str,
        most: usize,
    ) -> Result<Vec<u8>, Stopped> {
        if self.checked_at.is_none_or(|at| at.elapsed() > CHECK_PACE) {
            if !self.scan.has_headroom() {
                return Err(Stopped);
            }
            self.checked_at = Some(Instant::now());
        }
        lock(self.shared).reading = Some((pid, Instant::now()));
        let mut bytes = Vec::with_capacity(MAX_LINE_BYTES);
        let file = openat(folder, name, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty());
        if file
            .is_ok_and(|file| File::from(file).take(most as u64).read_to_end(&mut bytes).is_err())
        {
            bytes.clear();
        }
        let mut shared = lock(self.shared);
        if shared.stuck.contains(&pid) {
            return Err(Stopped);
        }
        shared.reading = None;
        Ok(bytes)
    }
}

fn open_folder(pid: u32) -> Option<OwnedFd> {
    File::open(format!("/proc/{pid}")).ok().map(OwnedFd::from)
}
