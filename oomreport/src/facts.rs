use crate::{Cause, Growth, Record, Reservation};
use oomparse::{Kill, Name, Printable, Scope, Stats};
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
    /// The rows of the kernel's table. They are not stored: `consumers` and `reservation` sum them up.
    pub processes: Vec<Process>,
    /// What the victim and its like had reserved and would have filled.
    pub reservation: Option<Reservation>,
    /// How the memory grew.
    pub growth: Option<Growth>,
    /// The victim's interpreter and script, such as `python3 fit.py`. It can hold secrets.
    pub script: Option<String>,
    /// The victim's `-Xmx`, if it was a JVM.
    pub java_heap_kb: Option<u64>,
    /// How long the job could still have run.
    pub time_left_s: Option<u64>,
    /// The most that Slurm or the site gives a job on this node.
    pub ceiling_kb: Option<u64>,
    /// The job may have been given another memory option than `option`, or another value.
    pub option_is_unsure: bool,
    /// The job's place in a heterogeneous job.
    pub component: Option<u32>,
    /// The whole step ends with this kill.
    pub ends_step: bool,
    /// The address of the site's own page.
    pub help: Option<String>,
}

/// One process at the moment of the kill.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Process {
    /// Its process id, not a thread's.
    pub pid: u32,
    /// Its name.
    pub name: Name,
    /// Its address space.
    pub total_vm_kb: u64,
    /// Its resident memory.
    pub rss_kb: u64,
    /// The same, without files and shared memory, where the kernel says.
    pub anon_kb: Option<u64>,
    /// What is left of an allocation that it was seen to fill.
    pub unfilled_kb: u64,
}

/// The processes of one name and script.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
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
    /// Their interpreter and script, where that is known. It can hold secrets.
    pub script: Option<String>,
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
            facts.processes = processes(kill).unwrap_or_default();
        }
        let mut victim = Self { record, facts };
        victim.facts.reservation = Reservation::by_address_space(&victim);
        victim.update_suggestion();
        victim
    }

    /// A copy that others than the job's user may see.
    pub fn without_commands(&self) -> Self {
        let mut public = self.clone();
        public.record.command = None;
        public.facts.script = None;
        public.facts.consumers.iter_mut().for_each(|consumer| consumer.script = None);
        public
    }
}

fn is_slurmstepd(uid: u32, name: Name) -> bool {
    uid == 0 && name.as_bytes() == b"slurmstepd"
}

fn processes(kill: &Kill<'_>) -> Option<Vec<Process>> {
    let (table, page_kb) = kill.table.zip(kill.page_kb)?;
    let rows = table.rows().iter().filter(|row| !is_slurmstepd(row.uid, row.name));
    let processes = rows.map(|row| Process {
        pid: row.tgid,
        name: row.name,
        total_vm_kb: row.total_vm_pages.saturating_mul(page_kb),
        rss_kb: row.rss_pages.saturating_mul(page_kb),
        anon_kb: row.anon_pages.map(|pages| pages.saturating_mul(page_kb)),
        unfilled_kb: 0,
    });
    Some(processes.collect())
}

fn consumers(kill: &Kill<'_>) -> Option<Vec<Consumer>> {
    let (table, page_kb) = kill.table.zip(kill.page_kb)?;
    let mut programs: Vec<_> = table.programs().iter().collect();
    programs.retain(|program| !is_slurmstepd(program.uid, program.name));
    programs.sort_by_key(|program| Reverse(program.rss_pages));
    let consumers = programs.iter().map(|program| Consumer {
        name: program.name.to_string(),
        processes: program.processes,
        rss_kb: program.rss_pages.saturating_mul(page_kb),
        anon_kb: program.anon_pages.map(|pages| pages.saturating_mul(page_kb)),
        script: None,
    });
    Some(consumers.collect())
}
