use crate::{Cause, Record};
use oomparse::{Kill, Printable, Scope, Stats};
use std::cmp::Reverse;

/// A victim's record, with the circumstances that only its report tells.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Victim {
    pub record: Record,
    pub facts: Facts,
}

/// The circumstances of a kill. Leave out whatever was not measured.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Facts {
    /// The cgroup whose limit was met.
    pub limit_cgroup: Option<String>,
    /// What that cgroup held.
    pub usage_kb: Option<u64>,
    /// Its processes' private memory.
    pub anon_kb: Option<u64>,
    /// Its cached files, with its shared memory.
    pub file_kb: Option<u64>,
    /// Its shared memory and tmpfs files.
    pub shmem_kb: Option<u64>,
    /// Its kernel memory.
    pub kernel_kb: Option<u64>,
    /// Its programs, largest first.
    pub consumers: Vec<Consumer>,
    /// The limit of the job's cgroup.
    pub job_limit_kb: Option<u64>,
    /// The memory that Slurm set aside for the job on this node.
    pub allocated_kb: Option<u64>,
    /// The option that it was asked for with.
    pub option: Option<MemoryOption>,
    /// What the job held on this node just after the kill, without caches.
    pub job_held_kb: Option<u64>,
    /// The most that the job has held on this node.
    pub job_peak_kb: Option<u64>,
    /// The node's memory.
    pub node_kb: Option<u64>,
    /// The NUMA nodes that ran out, as a list such as `0-1`.
    pub memory_nodes: Option<String>,
    /// Set if `memory.oom.group` took it along with another victim.
    pub group: Option<Group>,
    /// Only counters saw it, under `memory.oom.group`, so it stands for one victim or more.
    pub uncounted: bool,
    /// The log shows that the kernel chose it, but not the kill itself.
    pub unconfirmed: bool,
    /// Someone asked for the kill, with SysRq-f.
    pub manual: bool,
    /// No cgroup's limit was met, whatever else is unknown.
    pub not_a_limit: bool,
    /// The step has GPUs.
    pub has_gpus: bool,
}

/// The processes of one name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Consumer {
    /// Their name, as it is shown.
    pub name: String,
    /// How many there are.
    pub processes: u32,
    /// The sum of their resident memory, in which a shared page counts once for each.
    pub rss_kb: u64,
    /// The same, without files and shared memory, where the kernel says.
    pub anon_kb: Option<u64>,
}

/// A `memory.oom.group` kill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    /// The victim that the kernel chose.
    pub first_pid: Option<u32>,
}

/// How a job asked for its memory, with the value in MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryOption {
    /// `--mem`
    PerNode(u64),
    /// `--mem-per-cpu`
    PerCpu(u64),
    /// `--mem-per-gpu`
    PerGpu(u64),
}

impl From<Record> for Victim {
    fn from(record: Record) -> Self {
        Self { record, facts: Facts::default() }
    }
}

impl Victim {
    /// What the kernel's log alone says. The caller knows the clock, and so adds the time.
    pub fn from_kill(kill: &Kill<'_>) -> Self {
        let record = Record::from_kill(kill);
        let shown = |raw| Printable::new(raw).to_string();
        let mut facts = Facts {
            limit_cgroup: kill.limit_cgroup.map(shown),
            node_kb: kill.ram_pages.zip(kill.page_kb).map(|(pages, kb)| pages.saturating_mul(kb)),
            memory_nodes: kill.memory_nodes.map(shown),
            group: kill.group.map(|group| Group { first_pid: group.first_pid }),
            unconfirmed: !kill.confirmed,
            manual: kill.scope == Scope::Manual,
            not_a_limit: kill.scope == Scope::NodeOrNuma,
            ..Facts::default()
        };
        // A table of the node, or of a cgroup above the job, shows other people's processes.
        let is_own = record.cause.is_slurms_limit()
            || (record.cause == Cause::CgroupLimit && record.step.is_none());
        if is_own {
            facts.usage_kb = kill.usage_kb;
            facts.anon_kb = kill.stats.and_then(Stats::anon_kb);
            facts.file_kb = kill.stats.and_then(Stats::file_kb);
            facts.shmem_kb = kill.stats.and_then(Stats::shmem_kb);
            facts.kernel_kb = kill.stats.and_then(Stats::kernel_kb);
            facts.consumers = consumers(kill).unwrap_or_default();
        }
        Self { record, facts }
    }
}

fn consumers(kill: &Kill<'_>) -> Option<Vec<Consumer>> {
    let (table, page_kb) = kill.table.zip(kill.page_kb)?;
    let mut programs: Vec<_> = table.programs().iter().collect();
    programs.retain(|program| program.uid != 0 || program.name.as_bytes() != b"slurmstepd");
    programs.sort_by_key(|program| Reverse(program.rss_pages));
    let consumers = programs.iter().map(|program| Consumer {
        name: program.name.to_string(),
        processes: program.processes,
        rss_kb: program.rss_pages.saturating_mul(page_kb),
        anon_kb: program.anon_pages.map(|pages| pages.saturating_mul(page_kb)),
    });
    Some(consumers.collect())
}
