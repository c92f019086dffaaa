//! The sentence that says what ran out.

use crate::size::{Size, exact};
use crate::{Cause, JobMemory, Record, Victim};

pub(crate) const UNKNOWN: &str =
    "It is not known which limit was met, or whether the node ran out.";

/// ` on node17`, or nothing.
pub(crate) fn on_node(record: &Record) -> String {
    record.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default()
}

/// A sentence, if a notable part of the memory was in swap.
fn swap(victim: &Victim) -> String {
    let memory = victim.facts.memory;
    let Some((usage_kb, swap_kb)) =
        memory.usage_kb.zip(memory.swap_kb).filter(|&(usage, swap)| swap >= 1024.max(usage / 20))
    else {
        return String::new();
    };
    format!(" It held {} in memory and {} in swap.", Size::kb(usage_kb), Size::kb(swap_kb))
}

pub(crate) fn reached(job: &JobMemory) -> String {
    let of = job.limit_kb.map(|kb| format!(" of {}", exact(kb))).unwrap_or_default();
    let jobs = job.request.limit_kb.filter(|_| job.is_steps_limit);
    format!(
        "{} reached its {}limit{of} of host memory{}, and needed more.{}",
        job.holder(),
        if job.is_steps_limit { "own " } else { "" },
        job.on_node(),
        jobs.map(|kb| format!(" The job's limit is {}.", exact(kb))).unwrap_or_default()
    )
}

pub(crate) fn describe(victim: &Victim) -> String {
    let Victim { record, facts } = victim;
    let on = on_node(record);
    let of = record.limit_kb.map(|kb| format!(" of {}", exact(kb))).unwrap_or_default();
    match record.cause {
        Cause::StepLimit if victim.met_the_steps_own_limit() => {
            reached(&victim.job_memory()) + &swap(victim)
        }
        Cause::JobLimit | Cause::StepLimit => {
            let is_lower = |&asked: &u64| record.limit_kb.is_some_and(|kb| kb < asked - asked / 50);
            let asked = facts.allocated_kb.filter(is_lower).map(exact);
            let asked =
                asked.map(|size| format!(" The site sets that limit below its request of {size}."));
            let lowered = facts.lowered_from_kb.map(|kb| {
                format!(" It had started with {}, and that was lowered while it ran.", exact(kb))
            });
            let why = lowered.or(asked).unwrap_or_default();
            reached(&victim.job_memory()) + &why + &swap(victim)
        }
        Cause::CgroupLimit => match &facts.limit_cgroup {
            Some(path) => format!(
                "The cgroup {path} reached its limit{of} of host memory{on}.{}",
                swap(victim)
            ),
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
        Cause::Unknown => UNKNOWN.into(),
    }
}
