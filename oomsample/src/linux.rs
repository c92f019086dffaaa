//! The real machine, as the sampler sees it.

use crate::alerts::Marks;
use crate::cgroups::{self, Hierarchy, HostMemory, Members, meminfo_kb};
use crate::cmdline::Command;
use crate::node::{
    Activity, DataFile, Limits, Locking, Mapping, Node, Sizes, Stat, Stats, Transfers,
};
use crate::peak_counter::PeakCounter;
use crate::procfs::ProcFolder;
use nix::sys::resource::{Resource, getrlimit};
use nix::time::{ClockId, clock_gettime};
use oomparse::cgroup::{self, Version, counter};
use oomreport::Memory;

use std::collections::BTreeSet;
use std::fs;
use std::iter::successors;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

const MAX_PROCESSES: u64 = 1024;
const MAX_GENERATIONS: usize = 64;
const HUGE_PAGES: &str = "/sys/kernel/mm/transparent_hugepage";
const VMSTAT: &str = "/proc/vmstat";

/// What a front end wants to have watched.
pub struct Scope {
    pub hierarchy: Hierarchy,
    /// The cgroup whose peak counts.
    pub job: Vec<u8>,
    /// The limits on the way from there down to this one count too.
    pub leaf: Vec<u8>,
    /// The cgroup whose processes are read.
    pub step: Vec<u8>,
    /// The process that waits for the tasks. It is none of them.
    pub reaper: u32,
    /// A process of the front end's own.
    pub helper: Option<u32>,
    /// The cgroup has unrelated work too, so only the reaper's descendants are read.
    pub has_only_descendants: bool,
    pub marks: Box<dyn Marks>,
}

pub struct LinuxNode {
    scope: Scope,
    reaper: Option<ProcFolder>,
    /// The listed processes that are known to be none of its descendants.
    strangers: Mutex<BTreeSet<u32>>,
    /// Not on v1, where a reset would spoil other readers' figure.
    peak_counter: Option<Mutex<PeakCounter>>,
    /// The size of a transparent huge page, if the peak is wanted. 0 if they are off.
    huge_page_kb: Option<u64>,
    charges_hugetlb: OnceLock<bool>,
}

fn page_kb() -> u64 {
    rustix::param::page_size() as u64 / 1024
}

fn huge_page_kb() -> u64 {
    let text = |name| fs::read(format!("{HUGE_PAGES}/{name}")).unwrap_or_default();
    let is_off = text("enabled").ends_with(b"[never]\n");
    cgroup::value(&text("hpage_pmd_size")).filter(|_| !is_off).unwrap_or(0) / 1024
}

impl LinuxNode {
    pub fn new(scope: Scope, wants_peak: bool) -> Self {
        let open = || PeakCounter::open(&scope.hierarchy.file(&scope.job, "memory.peak"));
        let peak_counter = (wants_peak && scope.hierarchy.version == Version::V2)
            .then(open)
            .flatten()
            .map(Mutex::new);
        Self {
            reaper: ProcFolder::open(scope.reaper),
            strangers: Mutex::default(),
            scope,
            peak_counter,
            huge_page_kb: wants_peak.then(huge_page_kb),
            charges_hugetlb: OnceLock::new(),
        }
    }

    /// Whether a process is below the reaper, and none of the front end's.
    pub fn is_a_descendant(&self, pid: u32) -> bool {
        let parent = |&pid: &u32| Some(ProcFolder::open(pid)?.stat()?.parent);
        let mut above = successors(parent(&pid), parent).take(MAX_GENERATIONS);
        Some(pid) != self.scope.helper && above.any(|it| it == self.scope.reaper)
    }

    fn files(&self) -> &Hierarchy {
        &self.scope.hierarchy
    }

    fn activity(&self, stats: &[u8]) -> Activity {
        let count = |v1, v2| counter(stats, self.files().either(v1, v2));
        // v1 does not count a cgroup's huge pages, and the node's count includes them.
        let huge_faults = || {
            counter(stats, "thp_fault_alloc")
                .or_else(|| counter(&fs::read(VMSTAT).ok()?, "thp_fault_alloc"))
        };
        let huge_kb = self
            .huge_page_kb
            .and_then(|kb| if kb == 0 { Some(0) } else { Some(kb * huge_faults()?) });
        let refaults = ["workingset_refault_file", "workingset_refault_anon", "workingset_refault"];
        let prefix = self.files().either("total_", "");
        let refaults = refaults.iter().filter_map(|key| counter(stats, &[prefix, key].concat()));
        let refaults = refaults.reduce(|a, b| a + b);
        Activity {
            faulted_kb: count("total_pgfault", "pgfault")
                .zip(huge_kb)
                .map(|(faults, kb)| faults * page_kb() + kb),
            reclaimed_kb: counter(stats, "pgsteal").map(|pages| pages * page_kb()),
            major_faults: count("total_pgmajfault", "pgmajfault").unwrap_or(0),
            refaults,
            refaulted_kb: refaults.unwrap_or(0) * page_kb(),
        }
    }

    fn unlisted_hugetlb_kb(&self) -> Option<u64> {
        let is_charged = || {
            self.files().version == Version::V2
                && Hierarchy::has_mount_option("memory_hugetlb_accounting")
        };
        self.charges_hugetlb.get_or_init(is_charged).then(|| meminfo_kb("Hugetlb")).flatten()
    }
}

impl Node for LinuxNode {
    type Handle = ProcFolder;
    const SCANS_IN_A_THREAD: bool = true;

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn since_boot(&self, time: Instant) -> Option<Duration> {
        Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?).checked_sub(time.elapsed())
    }

    fn cpu_time(&self) -> Duration {
        clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map_or(Duration::ZERO, Duration::from)
    }

    fn host_memory(&self) -> Option<HostMemory> {
        HostMemory::read()
    }

    fn limited_cgroups(&self) -> Vec<Vec<u8>> {
        self.files().limited(&self.scope.job, &self.scope.leaf).into_iter().map(Vec::from).collect()
    }

    fn usage_kb(&self, cgroup: &[u8]) -> Option<u64> {
        self.files().usage_kb(cgroup).ok()
    }

    fn limits(&self, cgroup: &[u8]) -> Limits {
        let [max_kb, high_kb] =
            [self.files().limit(cgroup), self.files().high(cgroup)].map(|it| it.ok()?.kb());
        Limits { max_kb, high_kb }
    }

    fn stats(&self, cgroup: &[u8]) -> Option<Stats> {
        let read = |text: &[u8]| Stats {
            memory: Memory::from_stats(cgroup::counters(text)),
            mapped_kb: counter(text, self.files().either("total_mapped_file", "file_mapped"))
                .unwrap_or(0)
                / 1024,
            activity: self.activity(text),
            unlisted_hugetlb_kb: counter(text, "hugetlb")
                .is_none()
                .then(|| self.unlisted_hugetlb_kb())
                .flatten()
                .unwrap_or(0),
        };
        let mut stats = self.files().stats(cgroup, read).ok()?;
        if self.files().version == Version::V2 {
            stats.memory.swap_kb = self
                .files()
                .number(cgroup, "memory.swap.current")
                .ok()
                .map(|bytes| bytes / 1024)
                .filter(|&kb| kb > 0);
        }
        Some(stats)
    }

    fn refresh_stats(&self, cgroup: &[u8]) {
        self.files().refresh_stats_below(cgroup);
    }

    fn events(&self, cgroup: &[u8], key: &str) -> Option<u64> {
        self.files().keyed(cgroup, "memory.events", key).ok()
    }

    fn stalled(&self, cgroup: &[u8]) -> Option<Duration> {
        let pressure = fs::read_to_string(self.files().file(cgroup, "memory.pressure")).ok()?;
        pressure.lines().next()?.rsplit_once("total=")?.1.parse().ok().map(Duration::from_micros)
    }

    fn take_peak_kb(&self) -> Option<u64> {
        match &self.peak_counter {
            Some(counter) => counter.lock().ok()?.take_kb(),
            None => self.files().peak_kb(&self.scope.job).ok(),
        }
    }

    fn locking(&self) -> Option<Locking> {
        let text = fs::read(VMSTAT).ok()?;
        let kb = |name| Some(counter(&text, &format!("unevictable_pgs_{name}"))? * page_kb());
        Some(Locking {
            locked_kb: kb("mlocked")?,
            unlocked_kb: kb("munlocked")? + kb("cleared")? + kb("stranded")?,
        })
    }

    fn kills(&self) -> Option<u64> {
        self.files().kills(&self.scope.job).ok()
    }

    fn marks(&self) -> &dyn Marks {
        &*self.scope.marks
    }

    /// Each takes a descriptor, and half of those are left for the rest.
    fn most_processes(&self) -> usize {
        getrlimit(Resource::RLIMIT_NOFILE)
            .map_or(0, |(descriptors, _)| descriptors / 2)
            .min(MAX_PROCESSES) as usize
    }

    fn pids(&self) -> Vec<u32> {
        let mut pids = self.files().members(&self.scope.step, Members::Processes);
        pids.retain(|&pid| pid != self.scope.reaper && Some(pid) != self.scope.helper);
        if self.scope.has_only_descendants
            && let Ok(mut strangers) = self.strangers.lock()
        {
            let is_a_stranger = |pid: &u32| strangers.contains(pid) || !self.is_a_descendant(*pid);
            *strangers = pids.extract_if(.., |pid| is_a_stranger(pid)).collect();
        }
        pids
    }

    fn last_pid(&self) -> Option<u64> {
        fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse().ok()
    }

    fn forks(&self) -> Option<u64> {
        counter(&fs::read("/proc/stat").ok()?, "processes")
    }

    fn open(&self, pid: u32) -> Option<ProcFolder> {
        let is_in_the_step = || {
            cgroups::of_process(pid)
                .is_ok_and(|(_, path)| cgroup::is_within(&path, &self.scope.step))
        };
        ProcFolder::open(pid).filter(|_| is_in_the_step())
    }

    fn is_alive(&self, process: &ProcFolder) -> bool {
        process.is_alive()
    }

    fn transfers(&self, process: &ProcFolder) -> Option<Transfers> {
        process.transfers()
    }

    fn transfers_of_ended_tasks(&self) -> Option<Transfers> {
        let reaper = self.reaper.as_ref()?;
        // Our own samples are reads too.
        if self.scope.reaper == std::process::id() {
            reaper.transfers_of_children()
        } else {
            reaper.transfers()
        }
    }

    fn open_files(&self, process: &ProcFolder, least_kb: u64) -> Vec<DataFile> {
        process.open_files(least_kb)
    }

    fn resident_files_kb(&self, process: &ProcFolder) -> Option<u64> {
        process.resident_files_kb()
    }

    fn mapped_files(&self, process: &ProcFolder, least_kb: u64) -> Vec<DataFile> {
        process.mapped_files(least_kb)
    }

    fn stat(&self, process: &ProcFolder) -> Option<Stat> {
        process.stat()
    }

    fn sizes(&self, process: &ProcFolder) -> Option<Sizes> {
        process.sizes()
    }

    fn command(&self, process: &ProcFolder) -> Option<Command> {
        process.command()
    }

    fn partly_filled(&self, process: &ProcFolder, least_kb: u64) -> Vec<Mapping> {
        process.partly_filled(least_kb)
    }
}
