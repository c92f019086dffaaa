//! What Slurm says of the step, and what the hooks learn of it later.

use crate::cgroups::Hierarchy;
use crate::protocol::{wire_enum, wire_struct};
use crate::request::Request;
use oomparse::SlurmPath;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const EXTERN: &str = "extern";
/// A later run of the job has the same ids, so no command may wait until then.
const COMMAND_SECONDS: &str = "30";

/// A `PATH` for Slurm's commands, in a process that Slurm gave none.
pub fn search_path(slurms_folder: Option<&Path>) -> String {
    let first = slurms_folder.map(|folder| format!("{}:", folder.display()));
    first.unwrap_or_default() + "/usr/local/bin:/usr/bin:/bin"
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub job: u32,
    /// A number, `batch`, `extern` or `interactive`.
    pub name: String,
    pub uid: u32,
    pub node: String,
    pub task_count: u32,
    pub allocated_kb: Option<u64>,
    pub stepd_pid: u32,
    /// Its job container, if `/proc/oomkilled` is to be read.
    pub container: Option<u64>,
}
wire_struct!(Step { job, name, uid, node, task_count, allocated_kb, stepd_pid, container });

/// A cgroup of the step, with the value of its `oom_kill` counter before any task ran in it.
#[derive(Clone, Debug)]
pub struct Counter {
    pub cgroup: Vec<u8>,
    pub start: u64,
}
wire_struct!(Counter { cgroup, start });

#[derive(Clone, Debug)]
pub enum Event {
    Request {
        request: Request,
    },
    /// The step's cgroups exist. `leaf` is that of its first process.
    Cgroups {
        hierarchy: Hierarchy,
        step: Counter,
        leaf: Vec<u8>,
    },
    /// `counter` is `None` if the task is in no cgroup of the step's.
    TaskStarted {
        id: u32,
        pid: u32,
        counter: Option<Counter>,
    },
    TaskEnded {
        id: u32,
        pid: u32,
        by_sigkill: bool,
    },
    /// How often the job has been requeued. A batch step's hooks learn that only at its end.
    Restarts {
        count: u32,
    },
}
wire_enum!(Event {
    0 => Request { request },
    1 => Cgroups { hierarchy, step, leaf },
    2 => TaskStarted { id, pid, counter },
    3 => TaskEnded { id, pid, by_sigkill },
    4 => Restarts { count }
});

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

    /// `PREFIX/bin`, since slurmstepd is in `PREFIX/sbin`.
    pub fn slurm_commands_folder(&self) -> Option<PathBuf> {
        let slurmstepd = std::fs::read_link(format!("/proc/{}/exe", self.stepd_pid)).ok()?;
        Some(slurmstepd.parent()?.with_file_name("bin"))
    }

    /// One of Slurm's commands, which ends by itself in time, and does not end with its caller.
    pub fn slurm_command(&self, name: &str) -> Command {
        let mut command = Command::new("/usr/bin/timeout");
        command.args(["--signal=KILL", COMMAND_SECONDS, name]).process_group(0).env_clear();
        command.env("PATH", search_path(self.slurm_commands_folder().as_deref()));
        command.envs(std::env::var_os("SLURM_CONF").map(|file| ("SLURM_CONF", file)));
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        command
    }

    /// The step's cgroup, given that of one of its processes. `None` if Slurm made none for it.
    pub fn cgroup_in<'a>(&self, path: &'a [u8]) -> Option<&'a [u8]> {
        let path = SlurmPath::parse(path)?;
        let name = path.step?.split('+').next()?;
        path.step_cgroup.filter(|_| name == self.name && path.job.is_none_or(|job| job == self.job))
    }
}
