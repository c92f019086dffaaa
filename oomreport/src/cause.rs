//! The sentence that says what ran out.

use crate::size::exact;
use crate::{Cause, Record, Victim};

/// ` on node17`, or nothing.
pub(crate) fn on_node(record: &Record) -> String {
    record.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default()
}

/// The job's id as its user knows it, or else its SLUID.
pub(crate) fn job_name(record: &Record) -> Option<String> {
    let element =
        record.array_job.zip(record.array_task).map(|(job, task)| format!("{job}_{task}"));
    element.or(record.job.map(|job| job.to_string())).or_else(|| record.sluid.clone())
}

/// `Job 4711`, or `Step 4711.0` where the limit is the step's own.
pub(crate) fn holder(victim: &Victim) -> String {
    match (job_name(&victim.record), &victim.record.step, is_steps_own_limit(victim)) {
        (Some(job), Some(step), true) => format!("Step {job}.{step}"),
        (_, _, true) => "The step".into(),
        (Some(job), _, false) => format!("Job {job}"),
        (None, _, false) => "The job".into(),
    }
}

/// Whether it is a step's limit that only srun's option can raise.
///
/// A step that was given all of its job's memory meets its own limit just as it meets the job's.
pub(crate) fn is_steps_own_limit(victim: &Victim) -> bool {
    let Victim { record, facts } = victim;
    let is_srun = record.step.as_ref().is_none_or(|step| step.starts_with(char::is_numeric));
    let is_lower = record.limit_kb.zip(facts.job_limit_kb).is_none_or(|(step, job)| step < job);
    record.cause == Cause::StepLimit && is_srun && is_lower
}

pub(crate) fn describe(victim: &Victim) -> String {
    let Victim { record, facts } = victim;
    let on = on_node(record);
    let of = record.limit_kb.map(|kb| format!(" of {}", exact(kb))).unwrap_or_default();
    let holder = holder(victim);
    match record.cause {
        Cause::StepLimit if is_steps_own_limit(victim) => {
            let jobs = facts.job_limit_kb.map(|kb| format!(" The job's limit is {}.", exact(kb)));
            let jobs = jobs.unwrap_or_default();
            format!("{holder} reached its own limit{of} of host memory{on}, and needed more.{jobs}")
        }
        Cause::JobLimit | Cause::StepLimit => {
            let is_lower = |&asked: &u64| record.limit_kb.is_some_and(|kb| kb < asked - asked / 50);
            let asked = facts.allocated_kb.filter(is_lower).map(exact);
            let asked =
                asked.map(|size| format!(" The site sets that limit below its request of {size}."));
            let asked = asked.unwrap_or_default();
            format!("{holder} reached its limit{of} of host memory{on}, and needed more.{asked}")
        }
        Cause::CgroupLimit => match &facts.limit_cgroup {
            Some(path) => format!("The cgroup {path} reached its limit{of} of host memory{on}."),
            None => {
                format!(
                    "A limit{of} on host memory was reached{on}. The kernel's log does not say which."
                )
            }
        },
        Cause::Node => match &record.node {
            Some(node) => format!("The whole node, {node}, ran out of host memory."),
            None => "The whole node ran out of host memory.".into(),
        },
        Cause::Numa => {
            let list = facts.memory_nodes.as_ref().map(|list| format!(" ({list})"));
            let list = list.unwrap_or_default();
            format!(
                "The NUMA memory nodes{list} that a cpuset or a memory policy allows ran out{on}."
            )
        }
        Cause::Unknown if facts.manual => {
            format!("An admin asked the kernel for this kill{on}, with SysRq-f. No limit was met.")
        }
        Cause::Unknown if facts.not_a_limit => {
            format!("The whole node, or some of its NUMA memory nodes, ran out of memory{on}.")
        }
        Cause::Unknown => {
            "It is not known which limit was met, or whether the node ran out.".into()
        }
    }
}
