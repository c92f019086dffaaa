//! How much memory the job would have needed. Nobody knows that, so each figure comes with its basis.

use crate::need::room_for_files;
use crate::{Growth, JobMemory, Jvms, Reservation, Size};

/// Of what the job had, where nothing shows the end. That stays under three times any need, also
/// when rounded up, and two such steps cover a need of eight times.
pub(crate) const BLIND_PERCENT: u64 = 284;
/// For what comes after the part that the evidence shows, and for a run that differs a little.
pub(crate) const MARGIN_PERCENT: u64 = 125;
/// A mapping that may be several is taken for one allocation if this much is enough for all of it.
const PLAUSIBLE_PERCENT: u64 = 500;
/// What a larger one leads to. It stays under four times any need, also when rounded up.
const UNSURE_PERCENT: u64 = 375;
/// What a JVM needs beside its heap.
const JVM_KB: u64 = 128 << 10;
/// Fewer files than this are a program's code, for which every estimate has room.
const NOTABLE_FILES_KB: u64 = 64 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub kb: u64,
    pub basis: Basis,
    /// The files in use that it has room for.
    files_kb: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Basis {
    Reservation(Reservation),
    /// The mapping that was being filled is too large to be taken for one allocation.
    LargeMapping,
    /// The allocation that was being filled needs less than the blind estimate.
    AfterAllocation,
    /// The rate would have led to so much at the time limit.
    Rate {
        kb: u64,
    },
    JavaHeap {
        kb: u64,
    },
    /// The job holds so much. Only its files do not fit.
    Held {
        kb: u64,
    },
    Blind,
}

pub(crate) fn percent(kb: u64, percent: u64) -> u64 {
    kb.saturating_mul(percent) / 100
}

impl Estimate {
    /// For a job that held `held_kb` and needed more.
    pub fn new(job: &JobMemory, held_kb: u64) -> Self {
        let files_kb = if job.files_kb >= NOTABLE_FILES_KB { job.files_kb } else { 0 };
        let lacks_only_files =
            |&kb: &u64| kb < held_kb - held_kb / 32 && kb.saturating_add(files_kb) > held_kb;
        let own = match job.held_kb.filter(lacks_only_files) {
            Some(kb) => Self::of(percent(kb, MARGIN_PERCENT), Basis::Held { kb }),
            None => Self::without_files(job, held_kb),
        };
        Self { kb: own.kb.saturating_add(room_for_files(files_kb)), files_kb, ..own }
    }

    fn of(kb: u64, basis: Basis) -> Self {
        Self { kb, basis, files_kb: 0 }
    }

    /// The same estimate, as another size.
    pub fn scaled_to(self, kb: u64) -> Self {
        Self { kb, ..self }
    }

    fn without_files(job: &JobMemory, held_kb: u64) -> Self {
        let with_margin = |kb, basis| Self::of(percent(kb, MARGIN_PERCENT), basis);
        let blind = Self::of(percent(held_kb, BLIND_PERCENT), Basis::Blind);
        let reserved = (job.reservation.filter(|it| it.was_seen_filling))
            .map(|it| with_margin(held_kb.saturating_add(it.unfilled_kb), Basis::Reservation(it)));
        // A reservation gives the least that it needs: a second array often follows the first.
        if let Some(reserved) = reserved.filter(|reserved| reserved.kb > blind.kb) {
            let plausible_kb = percent(held_kb, PLAUSIBLE_PERCENT);
            return match job.reservation.filter(|it| it.may_include_idle) {
                None => reserved,
                Some(it)
                    if percent(held_kb.saturating_add(it.unfilled_kb), 105) <= plausible_kb =>
                {
                    Self { kb: reserved.kb.min(plausible_kb), ..reserved }
                }
                Some(_) => Self::of(percent(held_kb, UNSURE_PERCENT), Basis::LargeMapping),
            };
        }
        let blind = match job.growth {
            Some(Growth::Allocation { .. }) => Self { basis: Basis::AfterAllocation, ..blind },
            _ => blind,
        };
        // These two give the most that it can come to.
        let by_rate = at_the_time_limit(job, held_kb).map(|kb| with_margin(kb, Basis::Rate { kb }));
        let by_heap = job.jvms.map(|Jvms { count, heap_kb, held_kb: each_kb }| {
            let most_kb = heap_kb.saturating_add(JVM_KB).saturating_mul(count);
            let others_kb = held_kb.saturating_sub(each_kb.saturating_mul(count));
            with_margin(most_kb.saturating_add(others_kb), Basis::JavaHeap { kb: heap_kb })
        });
        let least_kb = reserved.map_or(percent(held_kb, MARGIN_PERCENT), |it| it.kb);
        let bounds = [by_rate, by_heap].into_iter().flatten().filter(|it| it.kb >= least_kb);
        bounds.chain([blind]).min_by_key(|it| it.kb).unwrap_or(blind)
    }

    /// What it rests on, as the end of a sentence.
    pub fn reason(self) -> String {
        match self.files_kb {
            0 => self.own_reason(),
            kb => format!("{}, and {} for the files that it uses", self.own_reason(), Size::kb(kb)),
        }
    }

    fn own_reason(self) -> String {
        match self.basis {
            Basis::Held { kb } => format!("the {} that it holds plus 25%", Size::kb(kb)),
            Basis::Reservation(Reservation { unfilled_kb, processes, .. }) => {
                let who = match processes {
                    ..2 => "the process".into(),
                    many => format!("{many} processes"),
                };
                format!("{who} had reserved {} more, and had begun to fill it", Size::kb(unfilled_kb))
            }
            Basis::LargeMapping => {
                "almost four times as much, since it was filling a large area and may not need all of it".into()
            }
            Basis::AfterAllocation => {
                "about three times as much, which has room for that allocation and for more like it".into()
            }
            Basis::Rate { kb } => {
                format!("at this rate, the job would hold {} at its time limit", Size::kb(kb))
            }
            Basis::JavaHeap { kb } => format!("Java's heap can grow to {}", Size::kb(kb)),
            Basis::Blind => {
                "about three times as much, because the real need is not known".into()
            }
        }
    }
}

fn at_the_time_limit(job: &JobMemory, held_kb: u64) -> Option<u64> {
    let Growth::Steady { kb, ms } = job.growth? else { return None };
    let more_kb = kb.checked_mul(job.time_left_s?)?.checked_mul(1000)?.checked_div(ms)?;
    held_kb.checked_add(more_kb)
}
