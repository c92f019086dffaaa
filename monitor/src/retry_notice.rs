//! What a batch job hears of `--oom-retry` at its start: that it cannot work, or why the job runs again.
//!
//! It takes Slurm's controller and the user's file system, and either can hang. So a thread asks them.

use nix::unistd::{Gid, Uid, setfsgid, setfsuid};
use oomreport::Line;
use oomwatch::handoff::kept_output;
use oomwatch::request::Request;
use oomwatch::step::Step;
use oomwatch::threads::{WithoutThread, Worker};
use std::fs;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Stdio;

pub struct Notice {
    pub restarts: u32,
    pub line: Option<Line>,
}

/// Call it only at a site that has the epilog. The worker stays idle if there can be nothing to say.
pub fn start(
    worker: &mut Worker<Option<Notice>>,
    step: &Step,
    request: &Request,
    stderr: Option<BorrowedFd<'_>>,
) {
    if !step.is_batch() || request.component.is_some() || request.options.retries == 0 {
        return;
    }
    let step = step.clone();
    let stderr = stderr.map(|it| format!("/proc/self/fd/{}", it.as_raw_fd()));
    let ask = move || {
        let (may_requeue, restarts) = requeue_flag_and_restarts(&step)?;
        let line = match (may_requeue, restarts) {
            (0, _) => Some(Line::no_retry("the job cannot be requeued. Submit it with --requeue")),
            (_, 0) => None,
            _ => stderr.and_then(|path| reason_for_this_run(&step, restarts, path.as_ref())),
        };
        Some(Notice { restarts, line })
    };
    worker.start(ask, WithoutThread::GiveUp);
}

/// Slurm gives a plugin neither: `S_SLURM_RESTART_COUNT` is always 0.
fn requeue_flag_and_restarts(step: &Step) -> Option<(u32, u32)> {
    let mut squeue = step.slurm_command("squeue");
    squeue.args([
        "--noheader",
        "--Format=JobID,Requeue,RestartCnt",
        &format!("--jobs={}", step.job),
    ]);
    let output = squeue.stdout(Stdio::piped()).output().ok()?.stdout;
    // One element's id also stands for its whole array.
    String::from_utf8_lossy(&output).lines().find_map(|line| {
        match line.split_whitespace().map_while(|word| word.parse().ok()).collect::<Vec<_>>()[..] {
            [job, may_requeue, restarts] if job == step.job => Some((may_requeue, restarts)),
            _ => None,
        }
    })
}

/// Only a retry keeps the output under that name. Slurm also requeues for other reasons.
fn reason_for_this_run(step: &Step, restarts: u32, stderr: &Path) -> Option<Line> {
    let kept = kept_output(&fs::read_link(stderr).ok()?, step.job, restarts);
    // A file server may refuse root. These ids are this thread's alone.
    setfsgid(Gid::from_raw(fs::metadata(stderr).ok()?.gid()));
    setfsuid(Uid::from_raw(step.uid));
    let name = kept.file_name()?.as_encoded_bytes();
    kept.exists().then(|| Line::runs_again(restarts + 1, step.allocated_kb, name))
}
