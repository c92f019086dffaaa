//! The commands that change a job.

use crate::queue::Job;
use crate::{Client, Error, JobId, User};
use oomreport::MemoryOption;

/// Requeues a job only if it is running, so a cancelled one stays cancelled. It succeeds in both cases.
pub fn requeue(slurm: &dyn Client, id: &JobId) -> Result<(), Error> {
    slurm.run_as(None, "scontrol", &["requeue", "Incomplete", &id.to_string()]).map(drop)
}

pub fn release(slurm: &dyn Client, id: &JobId) -> Result<(), Error> {
    slurm.run_as(None, "scontrol", &["release", &id.to_string()]).map(drop)
}

pub fn cancel(slurm: &dyn Client, id: &JobId) -> Result<(), Error> {
    slurm.run_as(None, "scancel", &[&id.to_string()]).map(drop)
}

/// Sets the memory of the pending jobs in `id`, which have the same request as `job`.
///
/// The site's rules for the owner apply, also if root calls this.
pub fn resize(
    slurm: &dyn Client,
    owner: User,
    job: &Job,
    id: &JobId,
    size: MemoryOption,
) -> Result<(), Error> {
    let mut settings = match (size, &job.per_gpu) {
        (MemoryOption::PerGpu(mb), Some(per_gpu)) => per_gpu.settings(mb),
        (MemoryOption::PerCpu(mb), _) => vec![format!("MinMemoryCPU={mb}")],
        (other, _) => vec![format!("MinMemoryNode={}", other.mb())],
    };
    // Slurm 26.05 would lower the limit of an element that has just started. This makes it refuse the whole update for that one.
    if !matches!(id, JobId::Plain(_) | JobId::Element { .. }) {
        settings.push(format!("MinCPUsNode={}", job.min_cpus.max(1)));
    }
    // With `--uid` the call does not count against the user's rate limit. It needs a user that this node knows.
    let on_behalf =
        job.user_name.as_ref().filter(|_| slurm.is_root()).map(|name| format!("--uid={name}"));
    let run_as = on_behalf.is_none().then_some(owner);
    let words = on_behalf.into_iter().chain(["update".into(), format!("JobId={id}")]);
    let words = Vec::from_iter(words.chain(settings));
    slurm.run_as(run_as, "scontrol", &Vec::from_iter(words.iter().map(String::as_str))).map(drop)
}

pub fn set_admin_comment(slurm: &dyn Client, id: &JobId, comment: &str) -> Result<(), Error> {
    let (id, comment) = (format!("JobId={id}"), format!("AdminComment={comment}"));
    slurm.run_as(None, "scontrol", &["update", &id, &comment]).map(drop)
}

/// Kills the batch script, and leaves the job running.
pub fn kill_script(slurm: &dyn Client, id: &JobId) -> Result<(), Error> {
    // SIGKILL would cancel a job that has just been requeued. From Slurm 24.05 the controller itself checks the state.
    let arguments = ["--batch", "--ctld", "--state=RUNNING", "--signal=KILL", &id.to_string()];
    slurm.run_as(None, "scancel", &arguments).map(drop)
}

/// Kills a step on all of its nodes.
pub fn kill_step(slurm: &dyn Client, job: u32, step: &str) -> Result<(), Error> {
    slurm.run_as(None, "scancel", &["--signal=KILL", &format!("{job}.{step}")]).map(drop)
}

/// The same for all components of a step. With `--signal`, scancel would end only one of them.
pub fn kill_heterogeneous_step(slurm: &dyn Client, leader: u32, step: &str) -> Result<(), Error> {
    slurm.run_as(None, "scancel", &[&format!("{leader}.{step}")]).map(drop)
}
