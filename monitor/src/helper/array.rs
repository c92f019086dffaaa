//! An array learns: once most of its elements have needed more, those that have not started get more too.
//!
//! Retried elements queue behind all the others, so proof that the new size is enough would come too late.

use super::resize::Resize;
use super::session::{Helper, logged};
use oomreport::Line;
use oomslurm::JobId;
use oomslurm::queue::Job;

/// Fewer can be chance.
const LEAST_RETRIED: u64 = 3;

/// Call it when this element has been requeued with `resize`.
pub fn learn(helper: &Helper, element: &Job, resize: Resize) -> Option<Line> {
    let all = logged(Job::all(helper.slurm, &JobId::Plain(element.id.array()?)))?;
    let waiting =
        all.iter().find(|it| matches!(it.id, JobId::Elements { .. }) && it.is_pending())?;
    let JobId::Elements { array, indexes, .. } = &waiting.id else { return None };
    let is_at_the_old_size = resize
        .value_of(waiting)
        .map_or(waiting.total_mb() == element.total_mb(), |mb| mb == resize.old.mb());
    let has_grown = |it: &&Job| {
        it.restarts > 0
            && (resize.value_of(it) > Some(resize.old.mb())
                || it.total_mb() > waiting.total_mb()
                || it.raw_id == element.raw_id)
    };
    // The controller forgets elements that have ended. Those count as started, and as not retried.
    let started = helper.context.request.array_size?.checked_sub(indexes.count())?;
    let retried = all.iter().filter(has_grown).count() as u64;
    if !is_at_the_old_size || retried < LEAST_RETRIED || retried * 2 <= started {
        return None;
    }
    // Naming only some would split each into a record of its own.
    let span = indexes.span();
    let whole_range = JobId::parse(&format!("{array}_[{}-{}]", span.start(), span.end()))?;
    let has_started_in_it =
        |it: &Job| matches!(it.id, JobId::Element { index, .. } if span.contains(&index.into()));
    if all.iter().any(has_started_in_it) {
        return None;
    }
    // An element that has started since makes Slurm report an error, and the rest still change.
    logged(resize.send(helper, element, &whole_range));
    let after = logged(Job::all(helper.slurm, &JobId::Plain(*array)))?;
    let after = after.iter().find(|it| it.raw_id == waiting.raw_id && it.is_pending())?;
    resize
        .check(waiting, after)
        .filter(|it| it.runs_again())
        .map(|_| Line::array_has_learned(retried, started, after.id.count(), resize.new))
}
