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

/// An array's elements that have not started. They share one record, which has the array's own id.
pub struct Unstarted {
    pub job: Job,
    array: u32,
    elements: Vec<Element>,
    others: Vec<Element>,
}

impl Unstarted {
    /// The list of the elements costs more, and so is asked for only if their record `is_wanted`.
    pub fn find(session: &Session, array: u32, is_wanted: impl Fn(&Job) -> bool) -> Option<Self> {
        let job = logged(Job::one(session.slurm, array))
            .filter(|it| it.is_pending() && it.restarts == 0 && is_wanted(it))?;
        let (mut elements, others): (Vec<_>, Vec<_>) = logged(Element::all(session.slurm, array))?
            .into_iter()
            .partition(|it| it.raw_id == array);
        elements.sort_by_key(|it| it.index);
        let range = elements.first()?.index..=elements.last()?.index;
        // Naming only some of the range would split each into a record of its own.
        (!others.iter().any(|it| range.contains(&it.index))).then_some(Self {
            job,
            array,
            elements,
            others,
        })
    }

    pub fn count(&self) -> u64 {
        self.elements.len() as u64
    }

    /// Returns them as they are afterwards.
    pub fn resize(&self, session: &Session, resize: Resize) -> Option<Job> {
        let (first, last) = (self.elements.first()?.index, self.elements.last()?.index);
        // An element that has started since makes Slurm report an error, and the rest still change.
        logged(resize.send(
            session,
            &self.job,
            &JobId::parse(&format!("{}_[{first}-{last}]", self.array))?,
        ));
        logged(Job::one(session.slurm, self.array)).filter(Job::is_pending)
    }
}

/// Call it when this element has been requeued with `resize`.
pub fn learn(session: &Session, shape: ArrayShape, element: &Job, resize: Resize) -> Option<Line> {
    let JobId::Element { array, index } = element.id else { return None };
    if element.restarts > 0 || !shape.has_a_look(index) {
        return None;
    }
    let has_the_old_size = |job: &Job| {
        resize
            .value_of(job)
            .map_or(job.total_mb() == element.total_mb(), |mb| mb == resize.old.mb())
    };
    let waiting = Unstarted::find(session, array, has_the_old_size)?;
    let old_sizes_mb = waiting.elements.first()?.sizes_mb;
    let has_grown = |it: &&Element| {
        it.restarts > 0 && (it.sizes_mb > old_sizes_mb || it.raw_id == element.raw_id)
    };
    // The controller forgets elements that have ended. Those count as started, and as not retried.
    let (retried, started) = (
        waiting.others.iter().filter(has_grown).count() as u64,
        shape.size.checked_sub(waiting.count())?,
    );
    if retried < LEAST_RETRIED || retried * 2 <= started {
        return None;
    }
    resize
        .check(&waiting.job, &waiting.resize(session, resize)?)
        .filter(|it| it.runs_again())
        .map(|_| Line::array_has_learned(retried, started, waiting.count(), resize.new))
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
