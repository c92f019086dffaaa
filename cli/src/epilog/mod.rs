//! `oom-detect epilog`: after a job with a kill, the note in the accounting.
//!
//! A failing Epilog drains its node, and a slow one holds it. So this always succeeds, and in time.

mod comment;

use crate::terminal::warn;
use nix::syslog::{Severity, syslog};
use oomreport::Outcome;
use oomslurm::note::Note;
use oomslurm::queue::Job;
use oomslurm::{Client, Programs};
use oomwatch::handoff::ForEpilog;
use std::hash::{BuildHasher, RandomState};
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

pub const TIME_LIMIT: Duration = Duration::from_secs(45);
const COMMAND_LIMIT: Duration = Duration::from_secs(10);
/// For a helper that is still at work on the retry.
const HELPER_PATIENCE: Duration = Duration::from_secs(15);
/// A job's nodes begin one after another, so far apart, and all within the second time.
const TURN: Duration = Duration::from_millis(500);
const ALL_TURNS: Duration = Duration::from_secs(10);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}

pub fn is_run_by_slurmd() -> bool {
    variable("SLURM_SCRIPT_CONTEXT").is_some_and(|context| context == "epilog_slurmd")
}

/// Slurm drops what an Epilog prints.
fn log(job: u32, text: impl std::fmt::Display) {
    let text = format!("epilog of job {job}: {text}");
    let _ = syslog(Severity::LOG_INFO, &text);
    warn(text);
}

pub fn run() {
    let Some((job, node)) = number("SLURM_JOB_ID").zip(variable("SLURMD_NODENAME")) else {
        return warn("this is for Slurm's Epilog, which sets SLURM_JOB_ID and SLURMD_NODENAME");
    };
    // Whatever hangs or panics there, this thread ends the process.
    let (sender, receiver) = channel();
    let _ = thread::Builder::new().spawn(move || {
        if let Some(left) = ForEpilog::take(&node, job, HELPER_PATIENCE) {
            after_a_kill(job, node, &left);
        }
        sender.send(())
    });
    if let Err(error) = receiver.recv_timeout(TIME_LIMIT) {
        log(job, format_args!("gave up: {error}"));
    }
}

fn after_a_kill(job: u32, node: String, left: &ForEpilog) {
    let (slurm, handoff) =
        (Programs::in_folder(left.commands.as_deref(), COMMAND_LIMIT), &left.handoff);
    thread::sleep(time_until_our_turn(&slurm, &node, left));
    let note = Note {
        cause: handoff.cause,
        limit_mb: handoff.limit_kb.map(|kb| kb / 1024),
        node: Some(if handoff.node.is_empty() { node } else { handoff.node.clone() }),
        more_memory_helps: handoff.more_memory_helps,
        option_to_try: handoff.option_to_try,
        estimate_mb: handoff.suggested_kb.filter(|_| !handoff.is_steps_limit).map(|kb| kb / 1024),
        retry: outcome(&slurm, job, left),
    };
    log(job, &note);
    if let Err(error) = comment::write(&slurm, job, handoff.time.as_second(), &note) {
        log(job, format_args!("the note is not in the accounting: {error}"));
    }
}

/// A helper that was cut off may have requeued the job all the same.
fn outcome(slurm: &dyn Client, job: u32, left: &ForEpilog) -> Option<Outcome> {
    let was_requeued = |restarts| Job::one(slurm, job).is_ok_and(|now| now.restarts > restarts);
    match Outcome::from_word(left.retry.as_ref()?)? {
        Outcome::Failed if left.restarts.is_some_and(was_requeued) => Some(Outcome::OldSize),
        outcome => Some(outcome),
    }
}

fn time_until_our_turn(slurm: &dyn Client, node: &str, left: &ForEpilog) -> Duration {
    let (place, count) = place_in_the_list(slurm, node).unwrap_or_else(|| {
        let count = left.node_count.unwrap_or(1).max(1);
        (RandomState::new().hash_one(node) as u32 % count, count)
    });
    TURN.min(ALL_TURNS / count) * place
}

/// With the list's length. Slurm 22.05 gives an Epilog no list.
fn place_in_the_list(slurm: &dyn Client, node: &str) -> Option<(u32, u32)> {
    let list = variable("SLURM_JOB_NODELIST").filter(|list| list != node)?;
    // This asks no daemon.
    let names = slurm.text("scontrol", &["show", "hostnames", &list]).ok()?;
    let place = names.lines().position(|name| name == node)?;
    place.try_into().ok().zip(names.lines().count().try_into().ok())
}
