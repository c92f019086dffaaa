//! What a batch job hears of `--oom-retry` at its start: that it cannot work, or why the job runs again.
//!
//! It takes Slurm's controller and the user's file system, and either can hang. So a thread asks them.

use crate::as_user;
use oomreport::{Line, Outcome};
use oomslurm::Programs;
use oomslurm::output::kept_output;
use oomslurm::queue::Job;
use oomwatch::context::Context;
use oomwatch::threads::{WithoutThread, Worker};
use oomwatch::timing::COMMAND_LIMIT;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};

pub struct Notice {
    pub restarts: u32,
    pub line: Option<Line>,
}

/// The worker stays idle if there can be nothing to say.
pub fn start(
    worker: &mut Worker<Option<Notice>>,
    context: &Context,
    stderr: Option<BorrowedFd<'_>>,
) {
    if !context.step.is_batch() || context.retries() == 0 {
        return;
    }
    let context = context.clone();
    let stderr =
        stderr.and_then(|it| std::fs::read_link(format!("/proc/self/fd/{}", it.as_raw_fd())).ok());
    worker.start(move || ask(&context, stderr), WithoutThread::GiveUp);
}

/// Slurm tells a plugin neither whether the job may be requeued, nor how often it has been.
fn ask(context: &Context, stderr: Option<PathBuf>) -> Option<Notice> {
    let slurm = Programs::in_folder(context.step.slurm_commands_folder().as_deref(), COMMAND_LIMIT);
    let job = Job::one(&slurm, context.step.job).ok()?;
    let line = match (job.may_requeue, job.restarts) {
        (false, _) => Some(Line::note(Outcome::NotRequeueable.sentence())),
        (_, 0) => None,
        _ => stderr.and_then(|file| reason_for_this_run(context, job.restarts, &file)),
    };
    Some(Notice { restarts: job.restarts, line })
}

/// Only a retry keeps the output under that name. Slurm also requeues for other reasons.
fn reason_for_this_run(
    Context { step, request, .. }: &Context,
    restarts: u32,
    stderr: &Path,
) -> Option<Line> {
    let kept = kept_output(stderr, step.job, restarts);
    as_user::on_files(step.uid, &request.groups, || kept.metadata()).ok()?;
    Some(Line::runs_again(restarts + 1, step.allocated_kb, kept.file_name()?.as_encoded_bytes()))
}
