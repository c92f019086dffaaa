//! Asks Slurm about the step and its tasks.

use crate::slurm::Spank;
use crate::{options, sized_job};
use oomparse::Printable;
use oomwatch::request::Request;
use oomwatch::step::{EXTERN, Step};
use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

pub const BATCH_STEP: u32 = 0xffff_fffb;
const NO_VALUE: u32 = 0xffff_fffe;

pub struct Task {
    pub id: u32,
    pub pid: u32,
}

pub fn step(spank: &Spank) -> Option<Step> {
    // This is slurmstepd's own environment, not the job's.
    let node = std::env::var_os("SLURMD_NODENAME").map(OsString::into_vec).or_else(short_hostname);
    let allocated_mb = spank.job_memory_mb().filter(|&mb| mb > 0);
    Some(Step {
        job: spank.job_id()?,
        name: match spank.step_id()? {
            0xffff_fffa => "interactive".into(),
            BATCH_STEP => "batch".into(),
            0xffff_fffc => EXTERN.into(),
            number => number.to_string(),
        },
        uid: spank.job_uid()?,
        node: node.map_or("?".into(), |name| Printable::new(&name).to_string()),
        task_count: spank.local_task_count().unwrap_or(0),
        allocated_kb: allocated_mb.and_then(|mb| mb.checked_mul(1024)),
        stepd_pid: std::process::id(),
        stepd_session: nix::unistd::getsid(None).ok().map(|it| it.as_raw().cast_unsigned()),
        commands_folder: commands_folder(),
        container: None,
    })
}

/// `PREFIX/bin`, since slurmstepd is in `PREFIX/sbin`.
fn commands_folder() -> Option<PathBuf> {
    let folder = std::env::current_exe().ok()?.parent()?.with_file_name("bin");
    // Our messages can carry no other path.
    folder.to_str().is_some().then_some(folder)
}

/// Slurm 20.11 does not tell the node's name. Unless a site says otherwise, it is this.
fn short_hostname() -> Option<Vec<u8>> {
    let name = nix::unistd::gethostname().ok()?.into_vec();
    name.split(|&byte| byte == b'.').next().map(Vec::from)
}

pub fn request(spank: &Spank, step: &Step, has_cgroup: bool) -> Request {
    let index = spank.array_task_id().filter(|&index| index < NO_VALUE);
    let request = Request::new(step, spank.array_job_id().zip(index), &variables(spank));
    // That variable counts the nodes of all components, and Slurm's own item only those of this one.
    let all_nodes = spank.job_variable(c"SLURM_STEP_NUM_NODES").and_then(|it| it.parse().ok());
    let is_heterogeneous = request.component.is_some() || all_nodes > spank.node_count();
    Request {
        is_heterogeneous,
        options: options::given(),
        plan: sized_job::plan(spank),
        groups: if step.is_batch() || options::asks_for_retry() {
            spank.job_gid().into_iter().chain(spank.supplementary_groups()).collect()
        } else {
            Vec::new()
        },
        is_first_node: spank.node_index().is_none_or(|index| index == 0),
        has_cgroup,
        has_other_nodes: step.is_srun()
            && (is_heterogeneous || spank.node_count().is_some_and(|count| count > 1)),
        ..request
    }
}

pub fn variables(spank: &Spank) -> impl Fn(&str) -> Option<String> {
    |name| spank.job_variable(&CString::new(name).ok()?)
}

pub fn task(spank: &Spank) -> Option<Task> {
    Some(Task { id: spank.task_global_id()?, pid: spank.task_pid()?.try_into().ok()? })
}

/// If Slurm does not say how the task ended, it may have been by SIGKILL.
pub fn wait_status(spank: &Spank) -> i32 {
    spank.task_exit_status().unwrap_or(libc::SIGKILL)
}
