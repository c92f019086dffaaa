//! An array learns: once most of its elements have needed more, those that have not started get more too.
//!
//! Retried elements queue behind all the others, so proof that the new size is enough would come too late.

use super::resize::Resize;
use super::session::{Helper, logged};
use oomreport::Line;
use oomslurm::JobId;
use oomslurm::queue::{Element, Job};

/// Fewer can be chance.
const LEAST_RETRIED: u64 = 3;

/// Call it when this element has been requeued with `resize`.
pub fn learn(helper: &Helper, element: &Job, resize: Resize) -> Option<Line> {
    let array = element.id.array().filter(|_| element.restarts == 0)?;
    // Those that have not started share one record, which has the array's own id.
    let waiting =
        logged(Job::one(helper.slurm, array)).filter(|it| it.is_pending() && it.restarts == 0)?;
    if !resize
        .value_of(&waiting)
        .map_or(waiting.total_mb() == element.total_mb(), |mb| mb == resize.old.mb())
    {
        return None;
    }
    let (unstarted, others): (Vec<_>, Vec<_>) =
        logged(Element::all(helper.slurm, array))?.into_iter().partition(|it| it.raw_id == array);
    let (first, last) =
        (unstarted.iter().min_by_key(|it| it.index)?, unstarted.iter().map(|it| it.index).max()?);
    let has_grown = |it: &&Element| {
        it.restarts > 0 && (it.sizes_mb > first.sizes_mb || it.raw_id == element.raw_id)
    };
    // The controller forgets elements that have ended. Those count as started, and as not retried.
    let (retried, count) = (others.iter().filter(has_grown).count() as u64, unstarted.len() as u64);
    let started = helper.context.request.array_size?.checked_sub(count)?;
    // Naming only some of the range would split each into a record of its own.
    let is_one_range = !others.iter().any(|it| (first.index..=last).contains(&it.index));
    if retried < LEAST_RETRIED || retried * 2 <= started || !is_one_range {
        return None;
    }
    // An element that has started since makes Slurm report an error, and the rest still change.
    logged(resize.send(
        helper,
        element,
        &JobId::parse(&format!("{array}_[{}-{last}]", first.index))?,
    ));
    let after = logged(Job::one(helper.slurm, array)).filter(Job::is_pending)?;
    resize
        .check(&waiting, &after)
        .filter(|it| it.runs_again())
        .map(|_| Line::array_has_learned(retried, started, count, resize.new))
}
