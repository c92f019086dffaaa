//! Whether a larger request cures a shortage, and which one.

use crate::estimate::{Basis, Estimate};
use crate::held::{self, Bulk};
use crate::size::whole_mib;
use crate::{Advice, Cause, Cure, Evidence, JobMemory, MemoryOption, MemoryRequest, Need, Victim};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Suggestion {
    pub advice: Advice,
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
        self.record.suggested_mem_kb = self.size_to_try().map(|advice| advice.total_kb);
    }

    /// The size that the report advises.
    pub fn size_to_try(&self) -> Option<Advice> {
        Verdict::of(self).advice()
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
}

impl JobMemory {
    /// For a job that needs more than its limit.
    pub fn size_to_try(&self) -> Option<Advice> {
        Verdict::at_the_limit(self).advice()
    }

    /// What a cgroup at its limit held. On v1 that limit can count the swap already.
    fn with_swap(&self, limit_kb: u64) -> u64 {
        let Some(swap_kb) = self.swap_kb else { return limit_kb };
        self.usage_kb.unwrap_or(limit_kb).saturating_add(swap_kb).max(limit_kb)
    }
}

impl Verdict {
    pub fn of(victim: &Victim) -> Self {
        match victim.record.cause {
            Cause::JobLimit | Cause::StepLimit => match held::bulk(victim) {
                Bulk::Kernel => Self::KernelMemory,
                Bulk::KernelOrDriver => Self::KernelOrDriverMemory,
                Bulk::UnwrittenData => Self::UnwrittenData,
                Bulk::Other => Self::at_the_limit(&victim.job_memory()),
            },
            Cause::Node => {
                let ((_, most_kb), job) = (held_on_a_full_node(victim), victim.job_memory());
                match job.request.had_kb().filter(|&had_kb| most_kb > had_kb) {
                    Some(had_kb) => suggest(&job.request, had_kb, Estimate::new(&job, most_kb)),
                    None => Self::NotTheRequest,
                }
            }
            _ => Self::NotTheRequest,
        }
    }

    pub fn at_the_limit(job: &JobMemory) -> Self {
        let request = &job.request;
        let estimate = |limit_kb| {
            let estimate = Estimate::new(job, job.with_swap(limit_kb));
            estimate.scaled_to(request.for_limit(estimate.kb))
        };
        match job.limit_kb {
            Some(limit_kb) if job.is_steps_limit => for_step(job, limit_kb, estimate(limit_kb)),
            _ if request.option == Some(MemoryOption::PerNode(0)) => Self::AtTheCeiling,
            Some(limit_kb) => {
                suggest(request, request.had_kb().unwrap_or(limit_kb), estimate(limit_kb))
            }
            None => Self::TryMore,
        }
    }

    fn advice(self) -> Option<Advice> {
        if let Self::Try(suggestion) = self { Some(suggestion.advice) } else { None }
    }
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

fn suggest(request: &MemoryRequest, had_kb: u64, estimate: Estimate) -> Verdict {
    let need = Need::from(Evidence::Short { had_kb, cure: Cure::Estimate(estimate.kb) });
    need.size(request).map_or(Verdict::AtTheCeiling, |advice| {
        Verdict::Try(Suggestion {
            advice,
            replaces_another: request.option_is_unsure,
            estimate,
            bound: advice.is_at_the_ceiling.then_some(Bound::Ceiling),
        })
    })
}

/// A step's environment may hold its job's option, and not its own. So this always names `--mem`.
fn for_step(job: &JobMemory, limit_kb: u64, estimate: Estimate) -> Verdict {
    let request = &job.request;
    // What the job has already is worth a try, unless the evidence speaks against it.
    let is_blind = matches!(estimate.basis, Basis::Blind | Basis::AfterAllocation);
    let held_kb = request.for_limit(job.with_swap(limit_kb));
    let jobs_kb = request.limit_kb.and(request.had_kb()).map(whole_mib);
    let jobs_kb = jobs_kb.filter(|&kb| {
        is_blind && kb / 2 >= held_kb && request.most_kb().is_none_or(|most| kb <= most)
    });
    let steps = MemoryRequest { ceiling_kb: jobs_kb.or(request.most_kb()), ..Default::default() };
    let is_per_unit =
        matches!(request.option, Some(MemoryOption::PerCpu(_) | MemoryOption::PerGpu(_)));
    match suggest(&steps, request.for_limit(limit_kb), estimate) {
        Verdict::Try(suggestion) => Verdict::Try(Suggestion {
            replaces_another: is_per_unit || request.option_is_unsure,
            bound: suggestion.bound.map(|it| if jobs_kb.is_some() { Bound::Job } else { it }),
            ..suggestion
        }),
        other => other,
    }
}
