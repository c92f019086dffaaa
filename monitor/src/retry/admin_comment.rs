//! Carries a handoff from another node to the batch step. The job's `AdminComment` is the one place that both
//! can reach and no user can write. The site's own text there is kept, and ours is taken out again.

use oomslurm::queue::Job;
use oomslurm::{Client, control};
use oomwatch::handoff::Handoff;
use std::ops::Range;

const START: &str = " oom-detect-retry=";

fn find(comment: &str) -> Option<(Handoff, Range<usize>)> {
    let start = comment.find(START)?;
    let mut values =
        serde_json::Deserializer::from_str(&comment[start + START.len()..]).into_iter();
    let handoff = values.next()?.ok()?;
    Some((handoff, start..start + START.len() + values.byte_offset()))
}

pub fn read(job: &Job) -> Option<Handoff> {
    find(job.admin_comment.as_ref()?).map(|(handoff, _)| handoff)
}

/// One from before the job's start was left by an earlier run.
pub fn read_of_this_run(job: &Job) -> Option<Handoff> {
    read(job).filter(|it| job.start.is_none_or(|start| it.time.as_second() >= start))
}

/// In place of an earlier one. `None` only takes that out.
pub fn write(slurm: &dyn Client, job: &Job, handoff: Option<&Handoff>) -> Result<(), String> {
    let old = job.admin_comment.as_ref().ok_or("the job's AdminComment is not UTF-8")?;
    let mut comment = old.clone();
    if let Some((_, place)) = find(old) {
        comment.replace_range(place, "");
    }
    if let Some(handoff) = handoff {
        comment += &format!(
            "{START}{}",
            serde_json::to_string(handoff).map_err(|error| error.to_string())?
        );
    }
    if comment != *old {
        control::set_admin_comment(slurm, &job.id, &comment)?;
    }
    Ok(())
}
