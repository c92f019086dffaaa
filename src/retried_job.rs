//! What the batch script's own process does for `--oom-retry`, just before its exec.
//!
//! Only here does Slurm tell which run this is, and only here are the script's own files open.

use crate::items::{self, BATCH_STEP};
use crate::slurm::Spank;
use oomreport::{Line, kept_output};
use oomwatch::context::Event;
use oomwatch::protocol::{Channel, ToMonitor};
use oomwatch::request::restart_count;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;

struct Channels {
    output: Channel,
    monitor: Option<Channel>,
}

/// Set in init, at a site with retries, and only read after the fork.
static CHANNELS: OnceLock<Channels> = OnceLock::new();

/// Returns the end at which the script's stdout and stderr then wait, in case that a retry needs them.
pub fn open_channels(monitor: Option<Channel>) -> Option<OwnedFd> {
    let (output, receiver) = Channel::pair().ok()?;
    CHANNELS.set(Channels { output, monitor }).ok().map(|()| receiver)
}

pub fn prepare_the_script(spank: &Spank) {
    if spank.step_id() != Some(BATCH_STEP) {
        return;
    }
    let restarts = restart_count(&items::variables(spank));
    if restarts > 0 {
        correct_memory_per_gpu(spank);
    }
    let Some(Channels { output, monitor }) = CHANNELS.get() else { return };
    // These are the files that a second run would empty, whatever their names are.
    let _ = output.send(&true, &[io::stdout().as_fd(), io::stderr().as_fd()]);
    if let Some(monitor) = monitor {
        let _ = monitor.send(&ToMonitor::Event(Event::Restarts(restarts)), &[]);
    }
    if restarts > 0 {
        tell_of_the_earlier_run(spank, restarts);
    }
}

/// This process is the user's already. Rust's own stderr has a lock, which another thread may have held at the fork.
fn tell_of_the_earlier_run(spank: &Spank, restarts: u32) {
    // Only a retry keeps the output under that name. Slurm also requeues for other reasons.
    let kept = std::fs::read_link("/proc/self/fd/2").ok().zip(spank.job_id());
    let kept = kept.map(|(file, job)| kept_output(&file, job, restarts)).filter(|it| it.exists());
    let name = kept.as_ref().and_then(|it| it.file_name()).map(|it| it.as_encoded_bytes());
    let allocated_kb = spank.job_memory_mb().filter(|&mb| mb > 0).map(|mb| mb.saturating_mul(1024));
    for line in Line::runs_again(restarts + 1, allocated_kb, name) {
        let _ = nix::unistd::write(io::stderr(), (line.text + "\n").as_bytes());
    }
}

/// Slurm keeps `SLURM_MEM_PER_GPU` as it was at submission. Each srun would take that old size as its limit.
fn correct_memory_per_gpu(spank: &Spank) -> Option<()> {
    let number = |name| spank.job_variable(name)?.parse::<u64>().ok();
    let mb = spank.job_memory_mb()?.checked_div(number(c"SLURM_GPUS_ON_NODE")?)?;
    if mb > number(c"SLURM_MEM_PER_GPU")? {
        spank.set_job_variable(c"SLURM_MEM_PER_GPU", &CString::new(mb.to_string()).ok()?);
    }
    Some(())
}
