//! `oom-detect epilog`: after a job with a kill, the retry and the note.
//!
//! A failing Epilog drains its node, and a slow one holds it. So this always succeeds, and in time.

mod comment;
mod kept_output;
mod limits;
mod outcome;
mod retry;

pub use outcome::Outcome;

use crate::child;
use crate::slurm::Commands;
use crate::slurm::note::Note;
use crate::terminal::warn;
use nix::syslog::{Severity, syslog};
use nix::unistd::{Gid, Uid, User, initgroups, setgid, setgroups, setuid};
use oomwatch::handoff::Handoff;
use std::ffi::CString;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::process::Command;
use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(45);
const RETRY_LIMIT: Duration = Duration::from_secs(22);
const COMMAND_LIMIT: Duration = Duration::from_secs(10);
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
    let Some(handoff) = Handoff::take(&node, job) else { return };
    // Whatever hangs or panics there, this thread ends the process.
    let (sender, receiver) = channel();
    let _ = thread::Builder::new().spawn(move || {
        after_a_kill(job, node, &handoff);
        sender.send(())
    });
    if let Err(error) = receiver.recv_timeout(TIME_LIMIT) {
        log(job, format_args!("gave up: {error}"));
    }
}

fn after_a_kill(job: u32, node: String, handoff: &Handoff) {
    let slurm = Commands::in_folder(handoff.commands.as_deref(), COMMAND_LIMIT);
    thread::sleep(time_until_our_turn(&slurm, &node, handoff));
    let outcome = (handoff.retries > 0).then(|| {
        let failed = |error| log(job, format_args!("the retry did not finish: {error}"));
        retry_as_the_user(handoff).map_err(failed).unwrap_or(Outcome::Failed)
    });
    let note = Note {
        cause: handoff.cause,
        limit_mb: handoff.limit_kb.map(|kb| kb / 1024),
        node: Some(node),
        more_memory_helps: handoff.more_memory_helps,
        option_to_try: handoff.option_to_try.clone(),
        estimate_mb: handoff.suggested_kb.map(|kb| kb / 1024),
        retry: outcome.map(|outcome| outcome.word()),
    };
    log(job, &note);
    if let Err(error) = comment::write(&slurm, job, handoff.killed_at, &note) {
        log(job, format_args!("the note is not in the accounting: {error}"));
    }
}

fn time_until_our_turn(slurm: &Commands, node: &str, handoff: &Handoff) -> Duration {
    let (place, count) = place_in_the_list(slurm, node).unwrap_or_else(|| {
        let count = handoff.node_count.unwrap_or(1).max(1);
        (RandomState::new().hash_one(node) as u32 % count, count)
    });
    TURN.min(ALL_TURNS / count) * place
}

/// With the list's length. Slurm 22.05 gives an Epilog no list.
fn place_in_the_list(slurm: &Commands, node: &str) -> Option<(u32, u32)> {
    let list = variable("SLURM_JOB_NODELIST").filter(|list| list != node)?;
    // This asks no daemon.
    let names = slurm.run("scontrol", &["show", "hostnames", &list]).ok()?;
    let place = names.lines().position(|name| name == node)?;
    place.try_into().ok().zip(names.lines().count().try_into().ok())
}

/// All that comes back from the user's process is one of a few words.
fn retry_as_the_user(handoff: &Handoff) -> io::Result<Outcome> {
    let mut command = Command::new("/proc/self/exe");
    command.arg("epilog").arg(format!("--worker={handoff}"));
    let (output, status) = child::finish(child::start(&mut command)?, RETRY_LIMIT)?;
    Outcome::parse(&String::from_utf8_lossy(&output)).ok_or(io::Error::other(status.to_string()))
}

/// The process that `retry_as_the_user` starts.
pub fn work(handoff: &str, out: &mut impl Write) -> io::Result<()> {
    let ids = number("SLURM_JOB_UID").zip(number("SLURM_JOB_GID"));
    let ((job, (uid, gid)), handoff) = number("SLURM_JOB_ID")
        .zip(ids)
        .zip(Handoff::parse(handoff))
        .ok_or(io::ErrorKind::InvalidInput)?;
    become_user(Uid::from_raw(uid), Gid::from_raw(gid))?;
    let slurm = Commands::in_folder(handoff.commands.as_deref(), COMMAND_LIMIT);
    write!(out, "{}", retry::run(&slurm, job, &handoff).word())
}

/// So the site's limits apply, and Slurm refuses whatever is not the user's.
fn become_user(uid: Uid, gid: Gid) -> io::Result<()> {
    if Uid::current() == uid {
        return Ok(());
    }
    match User::from_uid(uid).ok().flatten() {
        Some(user) => initgroups(&CString::new(user.name)?, gid)?,
        None => setgroups(&[gid])?,
    }
    setgid(gid)?;
    Ok(setuid(uid)?)
}
