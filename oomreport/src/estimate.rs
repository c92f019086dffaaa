//! How much memory the job would have needed. Nobody knows that, so each figure comes with its basis.

use crate::{Growth, Reservation, Size, Victim, held};

/// Of what the job had, where nothing shows the end. That stays under three times any need, also
/// when rounded up, and two such steps cover a need of eight times.
const BLIND_PERCENT: u64 = 284;
/// For what comes after the part that the evidence shows.
const MARGIN_PERCENT: u64 = 125;
/// A mapping that may be several is taken for one allocation if this much is enough for all of it.
const PLAUSIBLE_PERCENT: u64 = 500;
/// What a larger one leads to. It stays under four times any need, also when rounded up.
const UNSURE_PERCENT: u64 = 375;
/// What a JVM needs beside its heap.
const JVM_KB: u64 = 128 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Estimate {
    pub kb: u64,
    pub basis: Basis,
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
    Blind,
}

fn percent(kb: u64, percent: u64) -> u64 {
    kb.saturating_mul(percent) / 100
}

impl Estimate {
    /// For a job that held `held_kb` and needed more.
    pub fn new(victim: &Victim, held_kb: u64) -> Self {
        let with_margin = |kb, basis| Self { kb: percent(kb, MARGIN_PERCENT), basis };
        let blind = Self { kb: percent(held_kb, BLIND_PERCENT), basis: Basis::Blind };
        let reserved = (victim.facts.reservation.filter(|it| it.was_seen_filling))
            .map(|it| with_margin(held_kb.saturating_add(it.unfilled_kb), Basis::Reservation(it)));
        // A reservation gives the least that it needs: a second array often follows the first.
        if let Some(reserved) = reserved.filter(|reserved| reserved.kb > blind.kb) {
            let plausible_kb = percent(held_kb, PLAUSIBLE_PERCENT);
            return match victim.facts.reservation.filter(|it| it.may_include_idle) {
                None => reserved,
                Some(it)
                    if percent(held_kb.saturating_add(it.unfilled_kb), 105) <= plausible_kb =>
                {
                    Self { kb: reserved.kb.min(plausible_kb), ..reserved }
                }
                Some(_) => {
                    Self { kb: percent(held_kb, UNSURE_PERCENT), basis: Basis::LargeMapping }
                }
            };
        }
        let blind = match victim.facts.growth {
            Some(Growth::Allocation { .. }) => Self { basis: Basis::AfterAllocation, ..blind },
            _ => blind,
        };
        // These two give the most that it can come to.
        let by_rate =
            at_the_time_limit(victim, held_kb).map(|kb| with_margin(kb, Basis::Rate { kb }));
        let by_heap = victim.facts.java_heap_kb.map(|kb| {
            let jvms = held::workers(victim).unwrap_or(1).into();
            let own_kb = victim.record.anon_rss_kb.unwrap_or(0).saturating_mul(jvms);
            let most_kb = kb.saturating_add(JVM_KB).saturating_mul(jvms);
            with_margin(
                most_kb.saturating_add(held_kb.saturating_sub(own_kb)),
                Basis::JavaHeap { kb },
            )
        });
        let least_kb = reserved.map_or(percent(held_kb, MARGIN_PERCENT), |it| it.kb);
        let bounds = [by_rate, by_heap].into_iter().flatten().filter(|it| it.kb >= least_kb);
        bounds.chain([blind]).min_by_key(|it| it.kb).unwrap_or(blind)
    }

    /// What it rests on, as the end of a sentence.
    pub fn reason(self) -> String {
        match self.basis {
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
                "about three times as much, since nothing shows where the need ends".into()
            }
        }
    }
}

fn at_the_time_limit(Victim { facts, .. }: &Victim, held_kb: u64) -> Option<u64> {
    let Growth::Steady { kb, ms } = facts.growth? else { return None };
    let more_kb = kb.checked_mul(facts.time_left_s?)?.checked_mul(1000)?.checked_div(ms)?;
    held_kb.checked_add(more_kb)
}
