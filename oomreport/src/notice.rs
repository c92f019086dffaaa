//! What a job hears while nothing has been killed. A victim stands for a kill at this moment.

use crate::cause::{holder, on_node};
use crate::line::joined;
use crate::size::exact;
use crate::{Line, Size, Victim, advice};

impl Line {
    /// The job holds the share of its limit at which its user asked for a warning, and maybe a signal.
    pub fn near_limit(victim: &Victim, held_kb: u64, signal: Option<&str>) -> Self {
        let limit_kb = victim.record.limit_kb.unwrap_or(held_kb).max(1);
        let signal = signal.map(|name| format!(" Its tasks get the signal {name}."));
        let swap = victim.facts.memory.swap_kb.filter(|&kb| kb >= 1024);
        let swap = swap.map(|kb| format!(", with {} in swap", Size::kb(kb))).unwrap_or_default();
        Self::note(format!(
            "Warning: {} holds {} on {}{swap}, which is {}% of its limit of {}. \
             At the limit, Linux kills a process or slows the job down.{}",
            holder(victim),
            Size::kb(held_kb),
            victim.record.node.as_deref().unwrap_or("this node"),
            held_kb.saturating_mul(100) / limit_kb,
            exact(limit_kb),
            signal.unwrap_or_default()
        ))
    }

    /// The job is above the `memory.high` in `limit_kb`, and the kernel makes it wait.
    pub fn slowed_down(victim: &Victim) -> Vec<Self> {
        Self::crawls(
            victim,
            "Above that size (memory.high), Linux makes it wait for each new piece.",
        )
    }

    /// The job is at its limit, and waits for pages that the kernel has just taken from it.
    pub fn thrashes(victim: &Victim) -> Vec<Self> {
        Self::crawls(
            victim,
            "At that limit, Linux keeps dropping data that the job must then read again.",
        )
    }

    fn crawls(victim: &Victim, reason: &str) -> Vec<Self> {
        let Victim { record, facts } = victim;
        let cause = format!(
            "{} is being slowed down{}, because it needs more than its {} of host memory. {reason} It may never finish.",
            holder(victim),
            on_node(record),
            exact(record.limit_kb.unwrap_or(0))
        );
        let cure = joined([advice::describe(victim), advice::help(facts)]);
        [Some(cause), cure].into_iter().flatten().map(Self::note).collect()
    }
}
