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

/// Call it only at a site that has the epilog. The worker stays idle if there can be nothing to say.
pub fn start(
    worker: &mut Worker<Vec<Line>>,
    step: &Step,
    request: &Request,
    stderr: Option<BorrowedFd<'_>>,
) {
    let (wants_retry, restarts) = (request.options.retries > 0, request.restarts);
    if !step.is_batch() || request.component.is_some() || (!wants_retry && restarts == 0) {
        return;
    }
    let step = step.clone();
    let stderr = stderr.map(|it| format!("/proc/self/fd/{}", it.as_raw_fd()));
    let ask = move || {
        if restarts > 0 {
            return Vec::from_iter(
                stderr.and_then(|it| reason_for_this_run(&step, restarts, it.as_ref())),
            );
        }
        let reason = "the job cannot be requeued. Submit it with --requeue";
        Vec::from_iter(forbids_requeue(&step).then(|| Line::no_retry(reason)))
    };
    worker.start(ask, WithoutThread::GiveUp);
}

/// Slurm does not put that in the job's environment.
fn forbids_requeue(step: &Step) -> bool {
    let mut squeue = step.slurm_command("squeue");
    squeue.args(["--noheader", "--Format=JobID,Requeue", &format!("--jobs={}", step.job)]);
    let output = squeue.stdout(Stdio::piped()).output().map(|it| it.stdout).unwrap_or_default();
    let is_ours_and_off = |line: &str| line.split_whitespace().eq([&step.job.to_string(), "0"]);
    String::from_utf8_lossy(&output).lines().any(is_ours_and_off)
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
