//! What Slurm says of the step.

use oomparse::SlurmPath;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

pub const EXTERN: &str = "extern";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Step {
    pub job: u32,
    /// A number, `batch`, `extern` or `interactive`.
    pub name: String,
    pub uid: u32,
    pub node: String,
    pub task_count: u32,
    pub allocated_kb: Option<u64>,
    /// Another process can get this pid after slurmstepd's death. So whatever we need of it is read in init.
    pub stepd_pid: u32,
    pub stepd_session: Option<u32>,
    /// Where Slurm's client commands are.
    pub commands_folder: Option<PathBuf>,
    /// Its job container, if `/proc/oomkilled` is to be read.
    pub container: Option<u64>,
}

impl Step {
    /// The extern step holds adopted processes. It has no tasks, and no stderr of a user's.
    pub fn is_extern(&self) -> bool {
        self.name == EXTERN
    }

    pub fn is_batch(&self) -> bool {
        self.name == "batch"
    }

    pub fn is_srun(&self) -> bool {
        self.name.starts_with(char::is_numeric)
    }

    /// The step's cgroup, given that of one of its processes. `None` if Slurm made none for it.
    pub fn cgroup_in<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        let path = SlurmPath::parse(path)?;
        let name = path.step?.split('+').next()?;
        path.step_cgroup.filter(|_| name == self.name && path.job.is_none_or(|job| job == self.job))
    }
}
