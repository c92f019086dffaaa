//! The sentence that says what to change. The true need is unknown, so a size is only an example.

use crate::cause::is_steps_own_limit;
use crate::size::{doubled, exact};
use crate::{Cause, MemoryOption, Size, Victim, held};

const SPEND_LESS: &str = "Use less memory, or a node that has more.";

pub(crate) fn describe(victim: &Victim) -> Option<String> {
    let Victim { record, facts } = victim;
    let or_less = if held::shmem_is_large(victim) { ", or use less shared memory" } else { "" };
    Some(match record.cause {
        Cause::StepLimit if is_steps_own_limit(victim) => {
            let example = step_example(victim);
            let unless =
                if facts.job_limit_kb.is_none() { " The job needs at least as much." } else { "" };
            format!("Raise srun's own option, {example}{or_less}.{unless}")
        }
        Cause::JobLimit | Cause::StepLimit if has_whole_node(victim) => {
            format!("The job already has about all of the node's memory. {SPEND_LESS}")
        }
        Cause::JobLimit | Cause::StepLimit => {
            format!("Ask for more, {}{or_less}.", example(facts.option, record.limit_kb))
        }
        Cause::CgroupLimit if facts.limit_cgroup.is_some() => {
            format!("Ask whoever set that limit to raise it{or_less}.")
        }
        Cause::Node => return for_node(victim),
        Cause::Numa => {
            "Allow more NUMA nodes (see numactl and srun's binding), or use less memory.".into()
        }
        Cause::CgroupLimit | Cause::Unknown => return None,
    })
}

fn has_whole_node(Victim { record, facts }: &Victim) -> bool {
    facts.option == Some(MemoryOption::PerNode(0))
        || record.limit_kb.zip(facts.node_kb).is_some_and(|(limit, node)| limit >= node - node / 10)
}

fn example(option: Option<MemoryOption>, per_node_kb: Option<u64>) -> String {
    let kb = |mb: u64| Some(mb.saturating_mul(1024));
    let (name, now) = match option {
        Some(MemoryOption::PerCpu(mb)) => ("--mem-per-cpu", kb(mb)),
        Some(MemoryOption::PerGpu(mb)) => ("--mem-per-gpu", kb(mb)),
        Some(MemoryOption::PerNode(mb)) => ("--mem", per_node_kb.or(kb(mb))),
        None => ("--mem", per_node_kb),
    };
    now.map_or(format!("with {name}"), |kb| format!("such as {name}={}", doubled(kb)))
}

/// A step cannot have more than its job, and its environment may hold the job's value, not its own.
fn step_example(victim: &Victim) -> String {
    let Victim { record, facts } = victim;
    match (facts.option, record.limit_kb.zip(facts.job_limit_kb)) {
        (Some(MemoryOption::PerCpu(_)), _) => "--mem-per-cpu or --mem".into(),
        (Some(MemoryOption::PerGpu(_)), _) => "--mem-per-gpu or --mem".into(),
        (_, Some((step, job))) if step.saturating_mul(4) > job => {
            format!("such as --mem={}", exact(facts.allocated_kb.map_or(job, |kb| kb.min(job))))
        }
        _ => example(None, record.limit_kb),
    }
}

fn for_node(victim: &Victim) -> Option<String> {
    let Victim { record, facts } = victim;
    // Files that it mapped may be charged to someone else, but this much was surely the job's.
    let least = record.anon_rss_kb.max(facts.job_held_kb).unwrap_or(0);
    let has_job = record.step.is_some();
    let held = format!(
        "The {} held at least {}",
        if has_job { "job" } else { "process" },
        Size::kb(least)
    );
    let asked = facts.allocated_kb.filter(|&kb| kb > 0);
    if let Some(asked) = asked.filter(|&asked| least > asked) {
        let example = match facts.option {
            Some(MemoryOption::PerCpu(_)) => "with --mem-per-cpu".into(),
            Some(MemoryOption::PerGpu(_)) => "with --mem-per-gpu".into(),
            _ if facts.node_kb.is_some_and(|node| least.saturating_mul(2) > node) => {
                "with --mem, on a node that has it".into()
            }
            _ => example(None, Some(least)),
        };
        return Some(format!(
            "{held}, but asked for only {}. Ask for more, {example}.",
            exact(asked)
        ));
    }
    if let Some(node) = facts.node_kb.filter(|&node| least > node / 2) {
        return Some(format!("{held} of the node's {}. {SPEND_LESS}", Size::kb(node)));
    }
    let within = asked.zip(facts.job_peak_kb).filter(|(asked, peak)| peak <= asked);
    let within =
        within.map(|(asked, _)| format!("The job was within its limit of {}. ", exact(asked)));
    has_job.then(|| format!("{}Tell the cluster's admins.", within.unwrap_or_default()))
}
