//! What the batch script's own process does for `--oom-retry`, just before its exec.

use crate::items::BATCH_STEP;
use crate::slurm::Spank;
use oomwatch::protocol::Channel;
use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;

/// Set in init, and only read after the fork.
static OUTPUT_CHANNEL: OnceLock<Channel> = OnceLock::new();

/// Returns the end at which the script's stdout and stderr then wait, in case that a retry needs them.
pub fn open_output_channel() -> Option<OwnedFd> {
    let (sender, receiver) = Channel::pair().ok()?;
    OUTPUT_CHANNEL.set(sender).ok().map(|()| receiver)
}

/// These are the files that a second run would empty, whatever their names are.
pub fn send_own_output() {
    if let Some(channel) = OUTPUT_CHANNEL.get() {
        let _ = channel.send(&true, &[io::stdout().as_fd(), io::stderr().as_fd()]);
    }
}

/// Slurm keeps `SLURM_MEM_PER_GPU` as it was at submission. Each srun would take that old size as its limit.
pub fn correct_memory_per_gpu(spank: &Spank) -> Option<()> {
    if spank.step_id()? != BATCH_STEP {
        return None;
    }
    let number = |name| spank.job_variable(name)?.parse::<u64>().ok();
    number(c"SLURM_RESTART_COUNT")?;
    let mb = spank.job_memory_mb()?.checked_div(number(c"SLURM_GPUS_ON_NODE")?)?;
    if mb > number(c"SLURM_MEM_PER_GPU")? {
        spank.set_job_variable(c"SLURM_MEM_PER_GPU", &CString::new(mb.to_string()).ok()?);
    }
    Some(())
}
