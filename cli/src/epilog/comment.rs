//! Puts the note into the job's accounting record, beside whatever is there.

use crate::slurm::accounting::{Run, latest_run};
use crate::slurm::note::Note;
use crate::slurm::{Commands, is_job_id};

const CLOCK_SKEW_SECONDS: i64 = 60;

pub fn write(
    slurm: &Commands,
    job: u32,
    killed_at: Option<i64>,
    note: &Note,
) -> Result<(), String> {
    let run = latest_run(slurm, &job.to_string(), job)?;
    if run.start.zip(killed_at).is_some_and(|(start, kill)| start > kill + CLOCK_SKEW_SECONDS) {
        return Err("a later run has begun".into());
    }
    if run.note().is_some_and(|other_nodes| rank(&other_nodes) >= rank(note)) {
        return Ok(());
    }
    let (field, old) = field_for_the_note(slurm, &run).ok_or("both comments are taken")?;
    let id = Some(&run.output.id).filter(|id| is_job_id(id)).ok_or("sacct gives a strange id")?;
    let (job, comment) = (format!("jobid={id}"), format!("{field}={}", note.added_to(old)));
    slurm.run("sacctmgr", &["--immediate", "modify", "job", "where", &job, "set", &comment])?;
    Ok(())
}

/// Of several nodes' notes, the one with the retry stays, and then the one with the largest size.
fn rank(note: &Note) -> (bool, Option<u64>) {
    (note.retry.as_ref().is_some_and(|it| it.starts_with("--")), note.estimate_mb)
}

/// sacctmgr can only replace a whole comment, and it changes quotes and backslashes on the way.
/// Before Slurm 23.02 it changes capitals too.
fn field_for_the_note<'a>(slurm: &Commands, run: &'a Run) -> Option<(&'static str, &'a str)> {
    let survives = |text: &str| {
        !text.contains(['"', '\'', '\\', '\n', '\u{fffd}'])
            && (text == text.to_lowercase() || slurm.is_from("sacctmgr", "23.02"))
    };
    let admins = &run.admin_comment;
    let is_free = admins.is_empty() || (Note::find(admins).is_some() && survives(admins));
    if survives(&run.system_comment) {
        Some(("SystemComment", &run.system_comment))
    } else {
        is_free.then_some(("AdminComment", admins))
    }
}
