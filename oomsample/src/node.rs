//! All that the sampler asks of the machine.

use crate::alerts::Marks;
use crate::cgroups::HostMemory;
use crate::cmdline::Command;
use crate::pid_counter::PidCounter;
use oomparse::Name;
use oomreport::Memory;
use std::time::{Duration, Instant};

pub trait Node: Send + Sync + 'static {
    /// It never leads to a later process with the same pid.
    type Handle: Send + Sync;
    /// A read of a real process can hang.
    const SCANS_IN_A_THREAD: bool;

    fn now(&self) -> Instant;
    /// The same on the clock of a process's start.
    fn since_boot(&self, time: Instant) -> Option<Duration>;
    /// What this process has used.
    fn cpu_time(&self) -> Duration;
    fn host_memory(&self) -> Option<HostMemory>;

    // The cgroups' files are safe to read at any time.

    /// The job's, and then those in it that have a lower limit.
    fn limited_cgroups(&self) -> Vec<Vec<u8>>;
    fn usage_kb(&self, cgroup: &[u8]) -> Option<u64>;
    fn limits(&self, cgroup: &[u8]) -> Limits;
    /// They can be 2 s old, until `refresh_stats`.
    fn stats(&self, cgroup: &[u8]) -> Option<Stats>;
    fn refresh_stats(&self, cgroup: &[u8]);
    /// A counter of `memory.events`, which is never old.
    fn events(&self, cgroup: &[u8], key: &str) -> Option<u64>;
    /// For how long some of its processes have waited for memory.
    fn stalled(&self, cgroup: &[u8]) -> Option<Duration>;
    /// The job's highest usage: since the last call where the kernel can reset that, and else ever.
    fn take_peak_kb(&self) -> Option<u64>;
    fn locking(&self) -> Option<Locking>;
    fn kills(&self) -> Option<u64>;
    fn marks(&self) -> &dyn Marks;

    // These touch no process's memory either.

    fn most_processes(&self) -> usize;
    /// The user's processes in the step.
    fn pids(&self) -> Vec<u32>;
    fn last_pid(&self) -> Option<u64>;
    fn forks(&self) -> Option<u64>;
    /// `None` if the pid has gone to a process outside the step.
    fn open(&self, pid: u32) -> Option<Self::Handle>;
    fn is_alive(&self, process: &Self::Handle) -> bool;
    /// With those of the children that it has waited for.
    fn transfers(&self, process: &Self::Handle) -> Option<Transfers>;
    /// Those of the process that waits for the tasks.
    fn transfers_of_ended_tasks(&self) -> Option<Transfers>;
    /// Those that it can read, of at least that size, outside shared memory.
    fn open_files(&self, process: &Self::Handle, least_kb: u64) -> Vec<DataFile>;

    // These keep a dying process's memory alive. Only `scan` calls them.

    fn stat(&self, process: &Self::Handle) -> Option<Stat>;
    fn sizes(&self, process: &Self::Handle) -> Option<Sizes>;
    fn command(&self, process: &Self::Handle) -> Option<Command>;
    /// Its private mappings of at least that size that are filled in part.
    fn partly_filled(&self, process: &Self::Handle, least_kb: u64) -> Vec<Mapping>;
    /// The resident pages of the files that it maps, without locked ones.
    fn resident_files_kb(&self, process: &Self::Handle) -> Option<u64>;
    /// How much it maps of each file that is no code, if that is at least so much.
    fn mapped_files(&self, process: &Self::Handle, least_kb: u64) -> Vec<DataFile>;

    /// The two orders of reading keep a fork in between from looking like a full cycle of pids.
    fn pid_counter_at_the_start(&self) -> Option<PidCounter> {
        let last_pid = self.last_pid()?;
        Some(PidCounter { last_pid, forks: self.forks()? })
    }

    fn pid_counter_at_the_end(&self) -> Option<PidCounter> {
        let forks = self.forks()?;
        Some(PidCounter { forks, last_pid: self.last_pid()? })
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub max_kb: Option<u64>,
    /// Above this, v2 slows its processes down.
    pub high_kb: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    /// Without the usage.
    pub memory: Memory,
    pub mapped_kb: u64,
    pub activity: Activity,
    /// Before Linux 6.13, hugetlb pages can be charged and have no key. Then this is what the whole node has in use.
    pub unlisted_hugetlb_kb: u64,
}

/// Sums since the cgroup was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// The most that its page faults can have brought in.
    pub faulted_kb: Option<u64>,
    /// What the kernel has taken from it to make room.
    pub reclaimed_kb: Option<u64>,
    /// Faults that waited for a disk.
    pub major_faults: u64,
    /// Pages that were read again soon after the kernel had dropped them.
    pub refaults: Option<u64>,
    /// Their size.
    pub refaulted_kb: u64,
}

/// What `mlock` has done on the whole node since its boot. The kernel has no such sums for a cgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Locking {
    pub locked_kb: u64,
    pub unlocked_kb: u64,
}

/// The line of `/proc/PID/stat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub name: Name,
    pub parent: u32,
    /// Since the node's boot.
    pub started: Duration,
    /// A bit for each signal that it has a handler for, from signal 1.
    pub caught: u64,
    /// Its own page faults, and those of the children that it has waited for.
    pub faults: u64,
    pub faults_of_children: u64,
    /// Where its arguments lie, which changes with nearly every `exec`.
    pub arguments: (u64, u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub total_vm_kb: u64,
    pub anon_kb: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub address: u64,
    pub size_kb: u64,
    /// From its start.
    pub filled_kb: u64,
    /// Otherwise it may be several that the kernel has joined.
    pub is_one_allocation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DataFile {
    pub inode: u64,
    pub kb: u64,
}

/// What a process has moved with `read` and `write`, also through pipes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfers {
    pub read_kb: u64,
    pub written_kb: u64,
    pub from_disk_kb: u64,
}
