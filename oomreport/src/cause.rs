//! The sentence that says what ran out.

use crate::size::exact;
use crate::{Cause, Record, Victim};

/// ` on node17`, or nothing.
pub(crate) fn on_node(record: &Record) -> String {
    record.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default()
}

/// The job's id, or else its SLUID.
pub(crate) fn job_name(record: &Record) -> Option<String> {
    record.job.map(|job| job.to_string()).or_else(|| record.sluid.clone())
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
    let job = job_name(record);
    match record.cause {
        Cause::StepLimit if is_steps_own_limit(victim) => {
            let step = match job.zip(record.step.as_ref()) {
                Some((job, step)) => format!("Step {job}.{step}"),
                None => "The step".into(),
            };
            let jobs = facts.job_limit_kb.map(|kb| format!(" The job's limit is {}.", exact(kb)));
            let jobs = jobs.unwrap_or_default();
            format!("{step} reached its own limit{of} of host memory{on}, and needed more.{jobs}")
        }
        Cause::JobLimit | Cause::StepLimit => {
            let job = job.map_or("The job".into(), |job| format!("Job {job}"));
            format!("{job} reached its limit{of} of host memory{on}, and needed more.")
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
