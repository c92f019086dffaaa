//! Puts the note into the job's accounting record, beside whatever is there.

use oomslurm::accounting::{self, Run};
use oomslurm::note::Note;
use oomslurm::{Client, JobId, Release};
use std::time::{Duration, Instant};

const CLOCK_SKEW_SECONDS: i64 = 60;
/// The database hears of a run's end a moment after the nodes do.
const PATIENCE: Duration = Duration::from_secs(12);
const PAUSE: Duration = Duration::from_secs(1);

fn latest_run(slurm: &dyn Client, job: u32) -> Result<Run, String> {
    let limit = Instant::now() + PATIENCE;
    loop {
        // A job that was requeued has a further run, which has not started.
        let run = accounting::runs(slurm, &JobId::Plain(job), job)?
            .into_iter()
            .rfind(|run| run.start.is_some());
        if run.as_ref().is_some_and(|run| run.end.is_some()) || Instant::now() >= limit {
            return run.ok_or("sacct does not show the job".into());
        }
        std::thread::sleep(PAUSE);
    }
}

/// `killed_at` is in seconds since 1970.
pub fn write(slurm: &dyn Client, job: u32, killed_at: i64, note: &Note) -> Result<(), String> {
    let run = latest_run(slurm, job)?;
    if run.start > Some(killed_at + CLOCK_SKEW_SECONDS) {
        return Err("a later run has begun".into());
    }
    if run.note().is_some_and(|other_nodes| rank(&other_nodes) >= rank(note)) {
        return Ok(());
    }
    let (field, old) = field_for_the_note(slurm, &run).ok_or("both comments are taken")?;
    let (job, comment) =
        (format!("jobid={}", run.output.id), format!("{field}={}", note.added_to(old)));
    slurm.run("sacctmgr", &["--immediate", "modify", "job", "where", &job, "set", &comment])?;
    Ok(())
}

/// Of several nodes' notes, the one with the retry stays, and then the one with the largest size.
fn rank(note: &Note) -> (bool, Option<u64>) {
    (note.retry.is_some(), note.estimate_mb)
}

/// sacctmgr can only replace a whole comment, and it changes quotes and backslashes on the way.
/// Before Slurm 23.02 it changes capitals too.
fn field_for_the_note<'a>(slurm: &dyn Client, run: &'a Run) -> Option<(&'static str, &'a str)> {
    let survives = |text: &str| {
        !text.contains(['"', '\'', '\\', '\n', '\u{fffd}'])
            && (text == text.to_lowercase()
                || Release::of(slurm, "sacctmgr") >= Some(Release(23, 2)))
    };
    let admins = &run.admin_comment;
    let is_free = admins.is_empty() || (Note::find(admins).is_some() && survives(admins));
    if survives(&run.system_comment) {
        Some(("SystemComment", &run.system_comment))
    } else {
        is_free.then_some(("AdminComment", admins))
    }
}
