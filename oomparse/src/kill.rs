use crate::{Name, NodeMemory, Stamp, Stats, Table};

/// One victim, with what its own report says. What the log does not settle is `None`.
///
/// It borrows from the parser's buffers, so copy out what you keep.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kill<'a> {
    /// The machine, where the log names it.
    pub host: Option<&'a [u8]>,
    /// When the kill was logged.
    pub stamp: Stamp,
    /// The thread that held the memory, in the initial pid namespace.
    pub pid: u32,
    /// Its process. It differs from `pid` when the main thread had ended before.
    pub tgid: Option<u32>,
    /// Its name.
    pub name: Option<Name>,
    /// Its real user id.
    pub uid: Option<u32>,
    /// Its memory.
    pub sizes: Sizes,
    /// Its memory cgroup.
    pub cgroup: Option<&'a [u8]>,
    /// What ran out.
    pub scope: Scope,
    /// The cgroup whose limit was met.
    pub limit_cgroup: Option<&'a [u8]>,
    /// That limit. On cgroup v1 it counts swap too, if that is the one that was met.
    pub limit_kb: Option<u64>,
    /// What that cgroup held in memory.
    pub usage_kb: Option<u64>,
    /// What it had in swap.
    pub swap_kb: Option<u64>,
    /// That cgroup's statistics.
    pub stats: Option<&'a Stats>,
    /// For [`Scope::Numa`], the memory nodes, as a list such as `0-1`.
    pub memory_nodes: Option<&'a [u8]>,
    /// The processes of the limited cgroup, or else of the whole machine.
    pub table: Option<&'a Table>,
    /// The size of the pages that the table counts in.
    pub page_kb: Option<u64>,
    /// The machine's memory, in pages.
    pub ram_pages: Option<u64>,
    /// The whole machine's memory, if no cgroup's limit was met.
    pub node: Option<&'a NodeMemory>,
    /// How much more readily than others the kernel chooses it, from -1000 to 1000.
    pub oom_score_adj: Option<i32>,
    /// Set if it died with an earlier victim under `memory.oom.group`.
    pub group: Option<Group<'a>>,
    /// False if the log has only the `oom-kill:` line that chose it, and no `Killed process` line.
    pub confirmed: bool,
    /// The kernel printed and counted this victim before. Only an [`Assembler`](crate::Assembler)
    /// passes these on.
    pub repeated: bool,
}

/// A victim's memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sizes {
    /// Its address space.
    pub total_vm_kb: Option<u64>,
    /// Resident private memory.
    pub anon_rss_kb: Option<u64>,
    /// Resident mapped files.
    pub file_rss_kb: Option<u64>,
    /// Resident shared memory, from Linux 4.5.
    pub shmem_rss_kb: Option<u64>,
}

/// What ran out of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Scope {
    /// The log does not say.
    #[default]
    Unknown,
    /// A memory cgroup.
    Cgroup,
    /// The whole machine.
    Node,
    /// The memory nodes of a cpuset or a NUMA policy.
    Numa,
    /// No cgroup, but the log does not tell [`Scope::Node`] from [`Scope::Numa`].
    NodeOrNuma,
    /// Nothing: someone asked for a kill with SysRq-f.
    Manual,
}

/// The `memory.oom.group` kill that took a victim along.
///
/// The kernel marks no end to a group, so membership is inferred: the victim's line follows the
/// group's, with the same user, within 2 s if the report's table has its pid, and else sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group<'a> {
    /// The victim that the kernel chose.
    pub first_pid: Option<u32>,
    /// The cgroup that was emptied.
    pub cgroup: &'a [u8],
}
