//! What goes into the attribution, and what comes out.

pub use crate::cgroups::CgroupId;
use crate::cgroups::ReadError;
use std::time::Instant;

#[derive(Clone, Copy, Debug)]
pub struct Identity {
    pub uid: u32,
    pub stepd_pid: u32,
    /// False in a pid namespace, where the kernel logs other pids than Slurm knows.
    pub pids_match: bool,
}

/// Where a victim of the kernel's log lived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// By the path in its report.
    Logged(CgroupId),
    /// By `/proc` a moment later. The pid may have been reused, so a count must agree.
    Observed(CgroupId),
    /// In no step of Slurm's.
    Outside,
    Unknown,
}

/// A line's part in its OOM event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupRole {
    /// The victim that the kernel chose.
    First,
    /// One that `memory.oom.group` took along.
    Member,
    /// The first, printed and counted again among the members.
    Repeat,
}

/// A `Killed process` line that is not known to be another step's.
#[derive(Clone, Debug)]
pub struct LoggedKill<D> {
    pub pid: u32,
    pub tgid: Option<u32>,
    pub uid: Option<u32>,
    pub location: Location,
    pub part: GroupRole,
    /// When the line that chose it was read. `None` for a bare line, whose report the kernel dropped.
    pub chosen_at: Option<Instant>,
    pub details: D,
}

/// A new line of `/proc/oomkilled`, in the step's job container.
#[derive(Clone, Debug)]
pub struct OomKilledEntry<D> {
    pub pid: u32,
    pub details: D,
}

#[derive(Clone, Debug, Default)]
pub struct CounterReadings {
    /// Each counter's rise, by its cgroup id. Empty without counters.
    pub rises: Vec<Result<u64, ReadError>>,
    /// The step's counter includes its tasks', as on v2. It was read before theirs.
    pub step_includes_tasks: bool,
    /// It has risen while theirs were read, so the difference may be too small.
    pub step_has_moved: bool,
}

/// What one scan saw. The sources were read in the order of these fields.
#[derive(Debug)]
pub struct Observations<D> {
    pub logged: Vec<LoggedKill<D>>,
    pub listed: Vec<OomKilledEntry<D>>,
    pub counters: CounterReadings,
    pub scan: ScanFacts,
}

#[derive(Clone, Copy, Debug)]
pub struct ScanFacts {
    pub began: Instant,
    pub ended: Instant,
    /// The log lost records.
    pub has_gap: bool,
    /// The log was read to its end.
    pub is_caught_up: bool,
    /// Another source may yet name a victim that the counters have.
    pub details_may_come: bool,
    /// `memory.oom.group` may have taken a whole cgroup.
    pub may_be_group: bool,
    /// Whatever is undecided must be decided now.
    pub is_last: bool,
}

/// Why a kill is the step's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// Its report has a cgroup of the step.
    CgroupPath,
    /// Its pid is a task's, or slurmstepd's.
    KnownPid,
    /// `/proc` still showed it in a cgroup of the step, whose counter had an unreported kill.
    ProcAndCounter,
    /// The user's bare lines equalled the rise of the step's counters.
    EqualCounts,
    /// `/proc/oomkilled` has it in the step's job container.
    JobContainer,
    /// A counter rose, and no line explains it. In a group it stands for one victim or more.
    CounterAlone { seen_at: Instant, may_be_group: bool },
}

/// What a victim was to a task, which has this global id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Relation {
    Task {
        id: u32,
    },
    Child {
        id: u32,
    },
    /// If a task's main thread has ended, a bare line names another thread by its own pid.
    ChildOrThread {
        id: u32,
        task_pid: u32,
    },
    /// The task or a child.
    InCgroupOf {
        id: u32,
    },
    Unknown,
}

impl Relation {
    pub fn task(self) -> Option<u32> {
        match self {
            Self::Task { id }
            | Self::Child { id }
            | Self::ChildOrThread { id, .. }
            | Self::InCgroupOf { id } => Some(id),
            Self::Unknown => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Kill<D> {
    /// This and the details are `None` if only a counter saw the kill.
    pub pid: Option<u32>,
    pub details: Option<D>,
    pub relation: Relation,
    pub proof: Proof,
}

#[derive(Debug)]
pub enum Finding<D> {
    Kill(Kill<D>),
    /// How many each task lost, of the next kills, whose pids cannot be tied to a task.
    KillsPerTask(Vec<(u32, u64)>),
}
