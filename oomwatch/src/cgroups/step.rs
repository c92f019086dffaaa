//! The cgroups that Slurm made for the step. Their names are never computed, only read.

use super::{Hierarchy, Members, ancestors, ends};
use oomparse::cgroup::{Version, is_within};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

/// A full job has a few MiB to spare now and then, which one huge page of slurmstepd's would take.
/// So ample headroom is this much, or an eighth of a small limit.
const AMPLE_KB: u64 = 64 << 10;
const SCARCE_KB: u64 = 1 << 10;

/// How much slurmstepd can allocate before the kernel kills for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Headroom {
    Exhausted,
    Scarce,
    Ample,
    /// Ample, and also half of a small limit: the job does not fill that again in a moment.
    Plenty,
}

/// One of the step's cgroups that have a counter, numbered in the order of their tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CgroupId(pub usize);

impl CgroupId {
    /// The step, outside its tasks' cgroups.
    pub const STEP: Self = Self(0);
}

/// A cgroup of the step, with the value of its `oom_kill` counter before any task ran in it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counter {
    pub cgroup: Vec<u8>,
    pub start: u64,
    /// The plugin has set `memory.oom.group` on it, for a stop.
    pub is_stopped_as_a_group: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepCgroups {
    pub hierarchy: Hierarchy,
    pub step: Vec<u8>,
    /// The first process's cgroup. Every limit of Slurm's is on it or above it.
    pub leaf: Vec<u8>,
    first_job_limit_kb: Option<u64>,
    /// It can be long, and the helper does not need it.
    #[serde(skip)]
    ids: BTreeMap<Vec<u8>, CgroupId>,
}

impl StepCgroups {
    pub fn new(
        hierarchy: Hierarchy,
        step: Vec<u8>,
        leaf: Vec<u8>,
        first_job_limit_kb: Option<u64>,
    ) -> Self {
        Self {
            hierarchy,
            ids: BTreeMap::from([(step.clone(), CgroupId::STEP)]),
            step,
            leaf,
            first_job_limit_kb,
        }
    }

    pub fn job(&self) -> &[u8] {
        ancestors(&self.step).nth(1).unwrap_or(&self.step)
    }

    /// The job's limit now and at the step's start, if it has been lowered.
    pub fn lowered_limit_kb(&self) -> Option<(u64, u64)> {
        let now = self.hierarchy.limit(self.job()).ok()?.kb()?;
        Some((now, self.first_job_limit_kb.filter(|&first| now < first)?))
    }

    /// The cgroup of another of the job's steps, such as `batch`, if that runs on this node.
    pub fn sibling(&self, step: &str) -> Option<Vec<u8>> {
        Some([self.job(), b"/step_", step.as_bytes()].concat())
            .filter(|it| self.hierarchy.file(it, "").exists())
    }

    /// Those in the step, without slurmstepd and the programs that it runs.
    pub fn users(&self, members: Members, stepd_pid: u32) -> Vec<u32> {
        if self.leaf != self.step {
            return self.in_tasks_of(&self.step, members);
        }
        let mut ids = self.hierarchy.members(&self.step, members);
        ids.retain(|id| !Path::new(&format!("/proc/{stepd_pid}/task/{id}")).exists());
        ids
    }

    /// The same for any step whose tasks have cgroups below it.
    pub fn in_tasks_of(&self, step: &[u8], members: Members) -> Vec<u32> {
        let names = match self.hierarchy.version {
            Version::V1 => self.hierarchy.children(step),
            Version::V2 => vec![b"user".into()],
        };
        let below = |name: &Vec<u8>| self.hierarchy.members(&[step, b"/", name].concat(), members);
        names.iter().flat_map(below).collect()
    }

    pub fn job_has_srun_steps(&self) -> bool {
        let is_sruns =
            |name: &Vec<u8>| matches!(name.strip_prefix(b"step_"), Some([b'0'..=b'9', ..]));
        self.hierarchy.children(self.job()).iter().any(is_sruns)
    }

    fn below_the_job(&self) -> impl Iterator<Item = &[u8]> {
        ancestors(&self.leaf).take_while(|cgroup| cgroup.len() > self.job().len())
    }

    /// Whether the first kill takes all of the step along, as under `--oom-kill-step`.
    pub fn dies_as_a_whole(&self) -> bool {
        self.below_the_job().any(|cgroup| self.hierarchy.dies_as_a_group(cgroup))
    }

    /// Gives a task's cgroup the next id, unless it has one.
    pub fn add_task(&mut self, cgroup: &[u8]) {
        let next = CgroupId(self.ids.len());
        self.ids.entry(cgroup.to_vec()).or_insert(next);
    }

    /// The id of a cgroup, or of its nearest ancestor that has one. `None` outside the step.
    pub fn id_of(&self, path: &[u8]) -> Option<CgroupId> {
        ancestors(path).find_map(|each| self.ids.get(each).copied())
    }

    /// Our own path for a cgroup of the log's, if that could be in the step or above it.
    pub fn own_path_of<'a>(&self, logged: &'a [u8]) -> Option<&'a [u8]> {
        ends(logged).find(|end| is_within(&self.leaf, end) || self.id_of(end).is_some())
    }

    /// The cgroups whose limit may have caused a kill, innermost first, each with that limit.
    pub fn limits_that_may_have_been_met(&self) -> Vec<(&[u8], u64)> {
        let limit = |cgroup| Some((cgroup, self.hierarchy.limit(cgroup).ok()?.kb()?));
        let limited = ancestors(&self.leaf).filter_map(limit);
        limited.filter(|(cgroup, _)| self.hierarchy.may_have_run_out(cgroup)).collect()
    }

    /// Whether a kill may have taken a whole cgroup along. The kernel looks for `memory.oom.group`
    /// from the victim up to the cgroup that ran out, or to the root if the node did.
    pub fn may_have_died_as_a_group(&self) -> bool {
        let limits = self.limits_that_may_have_been_met();
        let shortest_path = limits.last().map_or(0, |(outermost, _)| outermost.len());
        ancestors(&self.leaf)
            .take_while(|cgroup| cgroup.len() >= shortest_path)
            .any(|cgroup| self.hierarchy.may_have_died_as_a_group(cgroup))
    }

    /// slurmstepd counts against the job's limit, and on v1 against the step's too.
    pub fn headroom(&self) -> Headroom {
        let job = self.headroom_in(self.job());
        match self.hierarchy.version {
            Version::V1 => job.min(self.headroom_in(&self.step)),
            Version::V2 => job,
        }
    }

    fn headroom_in(&self, cgroup: &[u8]) -> Headroom {
        let limit = self.hierarchy.limit(cgroup).ok().and_then(|limit| limit.kb());
        let (Some(limit), Ok(usage)) = (limit, self.hierarchy.usage_kb(cgroup)) else {
            return Headroom::Plenty;
        };
        match limit.saturating_sub(usage) {
            spare if spare >= AMPLE_KB.min(limit / 2) => Headroom::Plenty,
            spare if spare >= AMPLE_KB.min(limit / 8) => Headroom::Ample,
            SCARCE_KB.. => Headroom::Scarce,
            _ => Headroom::Exhausted,
        }
    }
}
