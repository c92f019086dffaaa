//! What a job hears while nothing has been killed. A victim stands for a kill at this moment.

use crate::cause::{holder, on_node};
use crate::identity::defused;
use crate::narrator::joined;
use crate::size::exact;
use crate::{Line, Size, Victim, advice};
use oomparse::Printable;

impl Line {
    /// The job holds the share of its limit at which its user asked for a warning, and maybe a signal.
    pub fn near_limit(victim: &Victim, held_kb: u64, signal: Option<&str>) -> Self {
        let limit_kb = victim.record.limit_kb.unwrap_or(held_kb).max(1);
        let signal = signal.map(|name| format!(" Its tasks get the signal {name}."));
        Self::note(format!(
            "Warning: {} holds {} on {}, which is {}% of its limit of {}. \
             At the limit, Linux kills a process or slows the job down.{}",
            holder(victim),
            Size::kb(held_kb),
            victim.record.node.as_deref().unwrap_or("this node"),
            held_kb.saturating_mul(100) / limit_kb,
            exact(limit_kb),
            signal.unwrap_or_default()
        ))
    }

    /// The job has asked for a retry, and cannot get one.
    pub fn no_retry(reason: &str) -> Self {
        Self::note(format!("--oom-retry will not run this job again: {reason}."))
    }

    /// A retry has started this run, which counts from 1. The file has the output of the one before.
    pub fn runs_again(run: u32, allocated_kb: Option<u64>, file: &[u8]) -> Self {
        let size = allocated_kb.map(|kb| format!(", now with {} on this node", exact(kb)));
        Self::note(format!(
            "This is run {run}. Run {} ran out of memory, so --oom-retry started the job again{}. \
             The earlier output is in {}.",
            run.saturating_sub(1),
            size.unwrap_or_default(),
            defused(&Printable::new(file).to_string())
        ))
    }

    /// The job is above the `memory.high` in `limit_kb`, and the kernel makes it wait.
    pub fn slowed_down(victim: &Victim) -> Vec<Self> {
        let Victim { record, facts } = victim;
        let cause = format!(
            "{} is being slowed down{}, because it needs more than its {} of host memory. \
             Above that size (memory.high), Linux makes it wait for each new piece. It may never finish.",
            holder(victim),
            on_node(record),
            exact(record.limit_kb.unwrap_or(0))
        );
        let cure = joined([advice::describe(victim), advice::help(facts)]);
        [Some(cause), cure].into_iter().flatten().map(Self::note).collect()
    }
}
