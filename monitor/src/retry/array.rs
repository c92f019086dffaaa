//! An array learns: once most of its elements have needed more, those that have not started get more too.
//!
//! Retried elements queue behind all the others, so proof that the new size is enough would come too late.

use super::resize::Resize;
use super::session::{Session, logged};
use oomreport::Line;
use oomslurm::JobId;
use oomslurm::queue::{Element, Job};
use oomwatch::request::Request;

/// Fewer can be chance.
const LEAST_RETRIED: u64 = 3;
/// So many elements look at the whole array, each time that the number of started ones doubles.
const LOOKS_PER_DOUBLING: u64 = 4;

/// As it was submitted.
#[derive(Clone, Copy, Debug)]
pub struct ArrayShape {
    pub size: u64,
    pub first_index: u64,
    pub last_index: u64,
}

impl ArrayShape {
    pub fn of(request: &Request) -> Option<Self> {
        let (size, (first_index, last_index)) = request.array_size.zip(request.array_range)?;
        Some(Self { size, first_index, last_index })
    }
}

impl ArrayShape {
    /// A look costs the controller a record for each element that has started. So ever fewer elements
    /// take one, and the load grows only linearly.
    fn has_a_look(self, index: u32) -> bool {
        let span = self.last_index.saturating_sub(self.first_index).max(1);
        let offset = u64::from(index).saturating_sub(self.first_index);
        let place = offset.saturating_mul(self.size.saturating_sub(1)) / span + 1;
        let distance = (place.next_power_of_two() / (2 * LOOKS_PER_DOUBLING)).max(1);
        place < self.size && place.is_multiple_of(distance)
    }
}

/// Call it when this element has been requeued with `resize`.
pub fn learn(session: &Session, shape: ArrayShape, element: &Job, resize: Resize) -> Option<Line> {
    let JobId::Element { array, index } = element.id else { return None };
    if element.restarts > 0 || !shape.has_a_look(index) {
        return None;
    }
    // Those that have not started share one record, which has the array's own id.
    let waiting =
        logged(Job::one(session.slurm, array)).filter(|it| it.is_pending() && it.restarts == 0)?;
    if !resize
        .value_of(&waiting)
        .map_or(waiting.total_mb() == element.total_mb(), |mb| mb == resize.old.mb())
    {
        return None;
    }
    let (unstarted, others): (Vec<_>, Vec<_>) =
        logged(Element::all(session.slurm, array))?.into_iter().partition(|it| it.raw_id == array);
    let (first, last) =
        (unstarted.iter().min_by_key(|it| it.index)?, unstarted.iter().map(|it| it.index).max()?);
    let has_grown = |it: &&Element| {
        it.restarts > 0 && (it.sizes_mb > first.sizes_mb || it.raw_id == element.raw_id)
    };
    // The controller forgets elements that have ended. Those count as started, and as not retried.
    let (retried, count) = (others.iter().filter(has_grown).count() as u64, unstarted.len() as u64);
    let started = shape.size.checked_sub(count)?;
    // Naming only some of the range would split each into a record of its own.
    let is_one_range = !others.iter().any(|it| (first.index..=last).contains(&it.index));
    if retried < LEAST_RETRIED || retried * 2 <= started || !is_one_range {
        return None;
    }
    // An element that has started since makes Slurm report an error, and the rest still change.
    logged(resize.send(
        session,
        element,
        &JobId::parse(&format!("{array}_[{}-{last}]", first.index))?,
    ));
    let after = logged(Job::one(session.slurm, array)).filter(Job::is_pending)?;
    resize
        .check(&waiting, &after)
        .filter(|it| it.runs_again())
        .map(|_| Line::array_has_learned(retried, started, count, resize.new))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_records_that_are_asked_for_grow_linearly_with_the_array() {
        for (size, step) in [(10, 1), (1000, 1), (100_000, 1), (1000, 7)] {
            let shape = ArrayShape { size, first_index: 5, last_index: 5 + (size - 1) * step };
            let looks =
                (1..=size).filter(|place| shape.has_a_look((5 + (place - 1) * step) as u32));
            let looks = Vec::from_iter(looks);
            assert_eq!(looks[..8], [1, 2, 3, 4, 5, 6, 7, 8]);
            assert!(looks.iter().sum::<u64>() <= 8 * size, "{looks:?}");
            assert!(looks.windows(2).all(|pair| pair[1] <= pair[0] * 5 / 4 + 1));
        }
    }
}
