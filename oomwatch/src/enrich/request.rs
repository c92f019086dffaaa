//! Adds to a victim what its job asked for, and what it may ask for.

use crate::cgroups::{Attributes, HostMemory, Mark, StepCgroups};
use crate::config::{Site, TRIAL_JOB_NAME};
use crate::context::Context;
use crate::request::{Array, Request};
use crate::step::Step;
use jiff::Timestamp;
use oomreport::{MemoryOption, MemoryRequest, Victim};

/// Without the limit.
pub fn memory_request(context: &Context) -> MemoryRequest {
    let (Context { step, request, site, .. }, allocated_kb) = (context, context.allocated_kb());
    // Slurm lowers a running job by its memory per node, whatever option it had.
    let lowered_kb = allocated_kb.filter(|_| allocated_kb != step.allocated_kb);
    MemoryRequest {
        allocated_kb,
        limit_kb: None,
        option: lowered_kb.map(|kb| MemoryOption::PerNode(kb / 1024)).or(request.option),
        option_is_unsure: request.option_is_unsure || may_have_been_divided(step, request, site),
        ceiling_kb: site.ceiling_kb(),
        node_kb: HostMemory::read().map(|it| it.total_kb),
    }
}

pub fn add(Victim { record, facts }: &mut Victim, context: &Context, memory: MemoryRequest) {
    let Context { step, request, site, .. } = context;
    facts.lowered_from_kb = step.allocated_kb.filter(|&kb| Some(kb) != memory.allocated_kb);
    facts.option = memory.option;
    facts.option_is_unsure = memory.option_is_unsure;
    facts.allocated_kb = memory.allocated_kb;
    facts.ceiling_kb = memory.ceiling_kb;
    facts.node_kb = memory.node_kb.or(facts.node_kb);
    facts.is_trial = request.job_name.as_deref() == Some(TRIAL_JOB_NAME);
    facts.component = request.component;
    facts.restarts = request.restarts.filter(|&count| count > 0);
    facts.has_gpus = request.has_gpus;
    facts.help = site.help.clone();
    facts.time_left_s = record.time.and_then(|now| time_left_s(request, now));
}

pub fn time_left_s(request: &Request, now: Timestamp) -> Option<u64> {
    request.end_time?.checked_sub(now.as_second().try_into().ok()?)
}

/// Above `MaxMemPerCPU`, Slurm multiplies the job's CPUs and divides its `--mem-per-cpu`. A larger
/// value than the job now has may then be less than its user typed.
fn may_have_been_divided(step: &Step, request: &Request, site: &Site) -> bool {
    let Some(MemoryOption::PerCpu(mb)) = request.option else { return false };
    let kb = mb.saturating_mul(1024);
    let has_several_cpus = step.allocated_kb.is_none_or(|all| all / 2 >= kb);
    has_several_cpus && site.allowed_per_cpu_kb.is_some_and(|most| kb > most / 2)
}

/// The array's id and the job's index. Only the batch step knows whether the job inherited them.
pub fn array_element(
    step: &Step,
    request: &Request,
    cgroups: Option<&StepCgroups>,
) -> Option<(u32, u32)> {
    let Array::Element { job, task } = request.array else { return None };
    let is_doubtful = |cgroups: &StepCgroups| {
        cgroups.hierarchy.has_mark(cgroups.job(), Mark::NoArrayElement)
            || cgroups.sibling("batch").is_none()
    };
    (step.is_batch() || !cgroups.is_some_and(is_doubtful)).then_some((job, task))
}
