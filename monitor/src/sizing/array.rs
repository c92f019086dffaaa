//! As an array's first elements finish, those that have not started get the size that they teach.

use super::series::scaled;
use crate::retry::{Resize, Session, Unstarted};
use oomreport::learning::{LEAST_RUNS, Learnt};
use oomreport::{HistoryRecord, Line, MemoryOption, StoredEnd};
use oomslurm::queue::Job;

/// A smaller change downwards is not worth an update.
const LEAST_SAVING_PERCENT: u64 = 10;

/// What an element must claim before it looks at the others. So the array gets one update each time that the number
/// of its successes doubles, and one for each size with which an element was lost.
pub fn claim_for(own: &HistoryRecord, all: &[HistoryRecord]) -> Option<String> {
    let array = own.peak.array_job?;
    if own.run().is_lost() {
        return Some(format!("array{array}-lost{}", own.peak.allocated_kb?));
    }
    let successes = all
        .iter()
        .filter(|it| it.peak.array_job == Some(array) && it.end == StoredEnd::Succeeded)
        .count();
    Some(format!(
        "array{array}-{}",
        (successes / LEAST_RUNS).checked_ilog2().filter(|_| own.end == StoredEnd::Succeeded)?
    ))
}

/// The element that has ended had `option`, which came to `had_kb`.
pub fn resize(
    session: &Session,
    array: u32,
    (option, had_kb): (MemoryOption, u64),
    request_kb: u64,
    learnt: Learnt,
    key: &str,
) -> Option<Line> {
    let resize = Resize { old: option, new: scaled(option, had_kb, learnt.kb) };
    let (new_mb, request_mb) = (resize.new.mb(), scaled(option, had_kb, request_kb).mb());
    // A size above the request is the user's own choice, or comes from the elements' kills.
    // Slurm would leave `SLURM_MEM_PER_GPU` as it is, and each srun would then ask for more than its job has.
    let is_worth_it = |job: &Job| {
        let can_be_lowered = |mb| {
            job.may_requeue
                && !matches!(option, MemoryOption::PerGpu(_))
                && mb <= request_mb
                && new_mb <= mb - mb * LEAST_SAVING_PERCENT / 100
        };
        resize.value_of(job).is_some_and(|mb| new_mb > mb || can_be_lowered(mb))
    };
    let waiting = Unstarted::find(session, array, is_worth_it)?;
    let now_mb = resize.value_of(&waiting.resize(session, resize)?)?;
    (now_mb == new_mb)
        .then(|| Line::array_is_sized(waiting.count(), resize.new, &learnt.basis.reason(key)))
}
