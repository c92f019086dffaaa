//! The circumstances of a kill. The fields are the keys of the record's `facts`.

use crate::growth::Growth;
use crate::memory::Memory;
use crate::record::{Record, of_any_release};
use oomparse::Name;
use serde::{Deserialize, Serialize};

/// A victim's record, with the circumstances that only its report tells.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Victim {
    pub record: Record,
    pub facts: Facts,
}

/// Whatever was not measured is left out.
#[serde_with::apply(
    Option => #[serde(skip_serializing_if = "Option::is_none")],
    bool => #[serde(skip_serializing_if = "std::ops::Not::not")],
    Vec => #[serde(skip_serializing_if = "Vec::is_empty")],
)]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// The cgroup whose limit was met.
    pub limit_cgroup: Option<String>,
    /// What that cgroup held.
    #[serde(flatten)]
    pub memory: Memory,
    /// Its programs, largest first.
    pub consumers: Vec<Consumer>,
    /// The limit of the job's cgroup.
    pub job_limit_kb: Option<u64>,
    /// The memory that Slurm set aside for the job on this node.
    pub allocated_kb: Option<u64>,
    /// What it was at the step's start, if it has been lowered since.
    pub lowered_from_kb: Option<u64>,
    /// The option that it was asked for with.
    #[serde(deserialize_with = "of_any_release")]
    pub option: Option<MemoryOption>,
    /// The job may have been given another memory option than `option`, or another value.
    pub option_is_unsure: bool,
    /// How often the job had been requeued before this run, if it had been.
    pub restarts: Option<u32>,
    /// The job's place in a heterogeneous job.
    pub component: Option<u32>,
    /// The most that Slurm or the site gives a job on this node.
    pub ceiling_kb: Option<u64>,
    /// What the job held on this node just after the kill, without caches.
    pub job_held_kb: Option<u64>,
    /// The most that the job has held on this node, with caches.
    pub job_peak_kb: Option<u64>,
    /// The node's host memory.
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
    /// The whole step ends with this kill.
    pub ends_step: bool,
    pub reservation: Option<Reservation>,
    #[serde(deserialize_with = "of_any_release")]
    pub growth: Option<Growth>,
    /// The victim's interpreter and script, such as `python3 fit.py`. It can hold secrets.
    pub script: Option<String>,
    /// The victim's `-Xmx`, if it was a JVM.
    pub java_heap_kb: Option<u64>,
    /// Options of the victim and its ancestors that set their memory or threads, such as `sort -S`.
    pub tunables: Vec<String>,
    /// The files that the step mapped, or read again and again.
    pub files_kb: Option<u64>,
    /// How long the job could still have run.
    pub time_left_s: Option<u64>,
    /// The address of the site's own page.
    pub help: Option<String>,
    /// The job is `oom-detect doctor --try`.
    pub is_trial: bool,
    /// The rows of the kernel's table. They are not stored: `consumers` sums them up.
    #[serde_with(skip_apply)]
    #[serde(skip)]
    pub processes: Vec<Process>,
    /// The step runs on with nobody at a terminal. It is not stored, since it holds only at that moment.
    #[serde_with(skip_apply)]
    #[serde(skip)]
    pub may_hang: bool,
}

/// One process at the moment of the kill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Process {
    /// Its process id, not a thread's.
    pub pid: u32,
    pub name: Name,
    pub total_vm_kb: u64,
    pub rss_kb: u64,
    /// The same, without files and shared memory, where the kernel says.
    pub anon_kb: Option<u64>,
}

/// The processes of one name and script.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Consumer {
    /// Their name, as it is shown.
    pub name: String,
    /// Their interpreter and script, where that is known. It can hold secrets.
    pub script: Option<String>,
    pub processes: u32,
    /// The sum of their resident memory, in which a shared page counts once for each.
    pub rss_kb: u64,
    /// The same, without files and shared memory, where the kernel says.
    pub anon_kb: Option<u64>,
    /// The resident memory of the one that started the others, and so is no worker itself.
    pub parent_kb: Option<u64>,
}

/// A `memory.oom.group` kill.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    /// The victim that the kernel chose.
    pub first_pid: Option<u32>,
}

/// What the victim and other processes had yet to fill of their allocations.
#[serde_with::apply(bool => #[serde(skip_serializing_if = "std::ops::Not::not")])]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reservation {
    /// Of all of them together.
    pub unfilled_kb: u64,
    /// How many have a notable part in that.
    pub processes: u32,
    /// Without this it is mere address space, as stored records can have it, and counts for nothing.
    pub was_seen_filling: bool,
    /// The kernel joins mappings that touch, so part of this one may never be meant for use.
    pub may_include_idle: bool,
}

/// How a job asked for its memory, with the value in MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemoryOption {
    #[serde(rename = "per_node_mb")]
    PerNode(u64),
    #[serde(rename = "per_cpu_mb")]
    PerCpu(u64),
    #[serde(rename = "per_gpu_mb")]
    PerGpu(u64),
}

impl MemoryOption {
    pub fn flag(self) -> &'static str {
        match self {
            Self::PerNode(_) => "--mem",
            Self::PerCpu(_) => "--mem-per-cpu",
            Self::PerGpu(_) => "--mem-per-gpu",
        }
    }

    pub fn mb(self) -> u64 {
        let (Self::PerNode(mb) | Self::PerCpu(mb) | Self::PerGpu(mb)) = self;
        mb
    }

    /// The same option with another value.
    pub fn with_mb(self, mb: u64) -> Self {
        match self {
            Self::PerNode(_) => Self::PerNode(mb),
            Self::PerCpu(_) => Self::PerCpu(mb),
            Self::PerGpu(_) => Self::PerGpu(mb),
        }
    }
}

/// As it is typed, such as `--mem=300M`.
impl std::fmt::Display for MemoryOption {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}={}", self.flag(), crate::size::exact(self.mb().saturating_mul(1024)))
    }
}

impl From<Record> for Victim {
    fn from(record: Record) -> Self {
        Self { record, facts: Facts::default() }
    }
}

impl Victim {
    /// A copy that others than the job's user may see.
    pub fn without_commands(&self) -> Self {
        let mut public = self.clone();
        public.record.command = None;
        public.facts.script = None;
        public.facts.consumers.iter_mut().for_each(|consumer| consumer.script = None);
        public
    }
}
