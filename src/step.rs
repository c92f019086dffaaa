//! What Slurm says of the step.

use crate::slurm::Spank;
use oomparse::{Printable, SlurmPath};
use oomreport::MemoryOption;
use std::ffi::CStr;
use std::os::unix::ffi::OsStrExt;

const EXTERN: &str = "extern";

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub job: u32,
    /// A number, `batch`, `extern` or `interactive`.
    pub name: String,
    pub uid: u32,
    pub node: String,
    pub task_count: u32,
    pub allocated_kb: Option<u64>,
}

/// What the job's environment says. Its user controls that, so it only ever shapes the wording.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    pub option: Option<MemoryOption>,
    pub has_gpus: bool,
}

impl Step {
    pub fn ask(spank: &Spank) -> Option<Self> {
        // This is slurmstepd's own environment, not the job's.
        let node = std::env::var_os("SLURMD_NODENAME").or_else(|| nix::unistd::gethostname().ok());
        Some(Self {
            job: spank.job_id()?,
            name: match spank.step_id()? {
                0xffff_fffa => "interactive".into(),
                0xffff_fffb => "batch".into(),
                0xffff_fffc => EXTERN.into(),
                number => number.to_string(),
            },
            uid: spank.job_uid()?,
            node: node.map_or("?".into(), |name| Printable::new(name.as_bytes()).to_string()),
            task_count: spank.local_task_count().unwrap_or(0),
            allocated_kb: spank
                .job_memory_mb()
                .filter(|&mb| mb > 0)
                .and_then(|mb| mb.checked_mul(1024)),
        })
    }

    /// The extern step holds adopted processes. It has no tasks, and no stderr of a user's.
    pub fn is_extern(&self) -> bool {
        self.name == EXTERN
    }

    /// The step's cgroup, given that of one of its processes. `None` if Slurm made none for it.
    pub fn cgroup_in<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        let path = SlurmPath::parse(path)?;
        let name = path.step?.split('+').next()?;
        path.step_cgroup.filter(|_| name == self.name && path.job.is_none_or(|job| job == self.job))
    }
}

impl Request {
    pub fn ask(spank: &Spank, step: &Step) -> Self {
        let mb = |name: &CStr| spank.job_variable(name)?.parse().ok();
        let is_set = |name| spank.job_variable(name).is_some_and(|value| !value.is_empty());
        // An srun step inherits SLURM_JOB_GPUS from its script, with or without the GPUs.
        let is_srun = step.name.starts_with(char::is_numeric);
        Self {
            option: (mb(c"SLURM_MEM_PER_GPU").map(MemoryOption::PerGpu))
                .or_else(|| mb(c"SLURM_MEM_PER_CPU").map(MemoryOption::PerCpu))
                .or_else(|| mb(c"SLURM_MEM_PER_NODE").map(MemoryOption::PerNode)),
            has_gpus: is_set(c"SLURM_STEP_GPUS") || (!is_srun && is_set(c"SLURM_JOB_GPUS")),
        }
    }
}
