//! Corrects the environment of a job that `--oom-retry` has given more memory.

use crate::items::BATCH_STEP;
use crate::slurm::Spank;
use std::ffi::CString;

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
