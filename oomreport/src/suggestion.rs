//! Turns an estimate into an option that Slurm accepts.

use crate::cause::is_steps_own_limit;
use crate::estimate::{Basis, Estimate};
use crate::held::{self, Bulk};
use crate::size::{rounded_down, rounded_up, whole_mib};
use crate::{Cause, Facts, MemoryOption, Victim};
#[derive(Clone, Copy, Debug)]
pub(crate) struct Suggestion {
    pub option: MemoryOption,
    /// What that comes to on this node.
    pub total_kb: u64,
    /// Two memory options together are refused, and the job may have another.
    pub replaces_another: bool,
    pub estimate: Estimate,
    pub bound: Option<Bound>,
}

/// Why a suggestion is below its estimate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bound {
    Ceiling,
    /// A step's suggestion, at all that its job has.
    Job,
}

/// Whether a larger request is the cure.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Verdict {
    Try(Suggestion),
    /// It is, but the limit is unknown, and so is the size.
    TryMore,
    AtTheCeiling,
    KernelMemory,
    KernelOrDriverMemory,
    UnwrittenData,
    NotTheRequest,
}

impl Victim {
    /// Sets the record's `suggested_mem_kb` to what the report advises. Call it after the last fact.
    pub fn update_suggestion(&mut self) {
        self.record.suggested_mem_kb = match Verdict::of(self) {
            Verdict::Try(suggestion) => Some(suggestion.total_kb),
            _ => None,
        };
    }

    /// The option that the report advises, such as `--mem=300M`.
    pub fn option_to_try(&self) -> Option<MemoryOption> {
        match Verdict::of(self) {
            Verdict::Try(suggestion) => Some(suggestion.option),
            _ => None,
        }
    }

    /// Whether a larger request is the cure, also if this node allows none. `None` if that is unknown.
    pub fn more_memory_helps(&self) -> Option<bool> {
        match (Verdict::of(self), self.record.cause) {
            (Verdict::Try(_) | Verdict::TryMore | Verdict::AtTheCeiling, _) => Some(true),
            (Verdict::KernelOrDriverMemory, _) => None,
            (_, Cause::Unknown) => self.facts.manual.then_some(false),
            (_, Cause::CgroupLimit) if self.facts.limit_cgroup.is_none() => None,
            _ => Some(false),
        }
    }

    /// Whether the limit is one that only srun's own option can raise.
    pub fn met_the_steps_own_limit(&self) -> bool {
        is_steps_own_limit(self)
    }
}

impl Verdict {
    pub fn of(victim: &Victim) -> Self {
        let Victim { record, facts } = victim;
        match record.cause.is_slurms_limit().then(|| held::bulk(victim)) {
            Some(Bulk::Kernel) => return Self::KernelMemory,
            Some(Bulk::KernelOrDriver) => return Self::KernelOrDriverMemory,
            Some(Bulk::UnwrittenData) => return Self::UnwrittenData,
            Some(Bulk::Other) | None => {}
        }
        match (record.cause, record.limit_kb) {
            (Cause::StepLimit, Some(limit_kb)) if is_steps_own_limit(victim) => {
                for_step(victim, limit_kb)
            }
            (Cause::JobLimit | Cause::StepLimit, _)
                if facts.option == Some(MemoryOption::PerNode(0)) =>
            {
                Self::AtTheCeiling
            }
            (Cause::JobLimit | Cause::StepLimit, Some(limit_kb)) => {
                let asked_kb = facts.allocated_kb.filter(|&kb| kb > 0).unwrap_or(limit_kb);
                let request_kb = |kb| as_request(kb, asked_kb, limit_kb);
                let estimate = Estimate::new(victim, with_swap(facts, limit_kb));
                for_job(facts, Estimate { kb: request_kb(estimate.kb), ..estimate }, asked_kb)
            }
            (Cause::JobLimit | Cause::StepLimit, None) => Self::TryMore,
            (Cause::Node, _) => {
                let (_, most_kb) = held_on_a_full_node(victim);
                match facts.allocated_kb.filter(|&asked| asked > 0 && most_kb > asked) {
                    Some(asked_kb) => for_job(facts, Estimate::new(victim, most_kb), asked_kb),
                    None => Self::NotTheRequest,
                }
            }
            _ => Self::NotTheRequest,
        }
    }
}

/// What a cgroup at its limit held. On v1 that limit can count the swap already.
fn with_swap(facts: &Facts, limit_kb: u64) -> u64 {
    let Some(swap_kb) = facts.memory.swap_kb else { return limit_kb };
    facts.memory.usage_kb.unwrap_or(limit_kb).saturating_add(swap_kb).max(limit_kb)
}

/// The least and the most that the job can have held when the node ran out.
pub(crate) fn held_on_a_full_node(Victim { record, facts }: &Victim) -> (u64, u64) {
    // Files that it mapped may be charged to someone else, but this much was surely the job's.
    let least = record.anon_rss_kb.max(facts.job_held_kb).unwrap_or(0);
    // The job was measured when the victim had freed some of its memory, or all.
    let most = facts.job_held_kb.unwrap_or(0).saturating_add(record.anon_rss_kb.unwrap_or(0));
    let most = [facts.job_peak_kb, facts.job_limit_kb].into_iter().flatten().fold(most, u64::min);
    (least, most.max(least))
}

/// Where Slurm's own figure is unknown, or more than the node has, a tenth is left for the system.
fn ceiling_kb(facts: &Facts) -> Option<u64> {
    let of_site = facts.ceiling_kb.filter(|&kb| facts.node_kb.is_none_or(|node| kb <= node));
    of_site.or(facts.node_kb.map(|kb| rounded_down(kb - kb / 10))).map(whole_mib)
}

/// With `AllowedRAMSpace` below 100, a job must ask for more than it is to get.
pub(crate) fn as_request(kb: u64, asked_kb: u64, limit_kb: u64) -> u64 {
    let scaled = u128::from(kb) * u128::from(asked_kb.max(limit_kb)) / u128::from(limit_kb.max(1));
    scaled.try_into().unwrap_or(u64::MAX)
}

/// The job's own option if that is sure, and how many times its value makes up `asked_kb`.
pub(crate) fn option_and_units(facts: &Facts, asked_kb: u64) -> (MemoryOption, u64) {
    match facts.option.filter(|_| !facts.option_is_unsure) {
        Some(option @ (MemoryOption::PerCpu(mb) | MemoryOption::PerGpu(mb))) => {
            (option, asked_kb.checked_div(mb.saturating_mul(1024)).unwrap_or(0).max(1))
        }
        _ => (MemoryOption::PerNode(asked_kb / 1024), 1),
    }
}

fn for_job(facts: &Facts, estimate: Estimate, asked_kb: u64) -> Verdict {
    let (option, units) = option_and_units(facts, asked_kb);
    let wanted_kb = rounded_up(estimate.kb / units);
    let value_kb = ceiling_kb(facts).map_or(wanted_kb, |kb| whole_mib(kb / units).min(wanted_kb));
    let total_kb = value_kb.saturating_mul(units);
    if total_kb <= asked_kb.saturating_add(asked_kb / 50) {
        return Verdict::AtTheCeiling;
    }
    let bound = (value_kb < wanted_kb).then_some(Bound::Ceiling);
    let replaces_another = facts.option_is_unsure;
    Verdict::Try(Suggestion {
        option: option.with_mb(value_kb / 1024),
        total_kb,
        replaces_another,
        estimate,
        bound,
    })
}

/// A step's environment may hold its job's option, and not its own. So this always names `--mem`.
fn for_step(victim: &Victim, limit_kb: u64) -> Verdict {
    let facts = &victim.facts;
    let job = facts.job_limit_kb.map(|kb| (facts.allocated_kb.unwrap_or(kb), kb));
    let request_kb =
        |kb| job.map_or(kb, |(asked_kb, job_limit_kb)| as_request(kb, asked_kb, job_limit_kb));
    let estimate = Estimate::new(victim, with_swap(facts, limit_kb));
    let estimate = Estimate { kb: request_kb(estimate.kb), ..estimate };
    let wanted_kb = rounded_up(estimate.kb);
    // What the job has already is worth a try, unless the evidence speaks against it.
    let is_blind = matches!(estimate.basis, Basis::Blind | Basis::AfterAllocation);
    let job_kb = job.map(|(asked_kb, _)| whole_mib(asked_kb));
    let job_kb = job_kb.filter(|&kb| is_blind && kb / 2 >= request_kb(with_swap(facts, limit_kb)));
    let bounds =
        [job_kb.map(|kb| (kb, Bound::Job)), ceiling_kb(facts).map(|kb| (kb, Bound::Ceiling))];
    let bound =
        bounds.into_iter().flatten().filter(|&(kb, _)| kb < wanted_kb).min_by_key(|&(kb, _)| kb);
    let value_kb = bound.map_or(wanted_kb, |(kb, _)| kb);
    if value_kb <= request_kb(limit_kb) {
        return Verdict::AtTheCeiling;
    }
    let is_per_unit =
        matches!(facts.option, Some(MemoryOption::PerCpu(_) | MemoryOption::PerGpu(_)));
    Verdict::Try(Suggestion {
        option: MemoryOption::PerNode(value_kb / 1024),
        total_kb: value_kb,
        replaces_another: is_per_unit || facts.option_is_unsure,
        estimate,
        bound: bound.map(|(_, bound)| bound),
    })
}
