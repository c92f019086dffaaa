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
            format!("Ask for more, {}{or_less}.", fitting_example(victim, record.limit_kb))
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
    match record.limit_kb.zip(facts.node_kb) {
        Some((limit, node)) => limit >= node - node / 10,
        None => facts.option == Some(MemoryOption::PerNode(0)),
    }
}

/// The option's name, and its value now.
fn option(option: Option<MemoryOption>, per_node_kb: Option<u64>) -> (&'static str, Option<u64>) {
    let kb = |mb: u64| Some(mb.saturating_mul(1024)).filter(|&kb| kb > 0);
    match option {
        Some(MemoryOption::PerCpu(mb)) => ("--mem-per-cpu", kb(mb)),
        Some(MemoryOption::PerGpu(mb)) => ("--mem-per-gpu", kb(mb)),
        Some(MemoryOption::PerNode(mb)) => ("--mem", per_node_kb.or(kb(mb))),
        None => ("--mem", per_node_kb),
    }
}

fn example((name, now): (&str, Option<u64>)) -> String {
    now.map_or(format!("with {name}"), |kb| format!("such as {name}={}", doubled(kb)))
}

/// Twice as much is no example if the node does not have it.
fn fitting_example(victim: &Victim, per_node_kb: Option<u64>) -> String {
    let (name, now) = option(victim.facts.option, per_node_kb);
    match per_node_kb.zip(victim.facts.node_kb) {
        Some((kb, node)) if kb > node / 2 => {
            format!("with {name} (this node has {} in all)", Size::kb(node))
        }
        _ => example((name, now)),
    }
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
        _ => example(option(None, record.limit_kb)),
    }
}

fn for_node(victim: &Victim) -> Option<String> {
    let Victim { record, facts } = victim;
    // Files that it mapped may be charged to someone else, but this much was surely the job's.
    let least = record.anon_rss_kb.max(facts.job_held_kb).unwrap_or(0);
    // The job was measured when the victim had freed some of its memory, or all.
    let most = facts.job_held_kb.unwrap_or(0).saturating_add(record.anon_rss_kb.unwrap_or(0));
    let most = [facts.job_peak_kb, facts.job_limit_kb]
        .into_iter()
        .flatten()
        .fold(most, u64::min)
        .max(least);
    let has_job = record.step.is_some();
    let held = |threshold| {
        let perhaps = if least > threshold {
            String::new()
        } else {
            format!(" and perhaps {}", Size::kb(most))
        };
        format!(
            "The {} held at least {}{perhaps}",
            if has_job { "job" } else { "process" },
            Size::kb(least)
        )
    };
    let asked = facts.allocated_kb.filter(|&kb| kb > 0);
    if let Some(asked) = asked.filter(|&asked| most > asked) {
        let example = match option(facts.option, None) {
            ("--mem", _) => fitting_example(victim, Some(most)),
            (name, _) => example((name, None)),
        };
        return Some(format!(
            "{}, but asked for only {}. Ask for more, {example}.",
            held(asked),
            exact(asked)
        ));
    }
    if let Some(node) = facts.node_kb.filter(|&node| most > node / 2) {
        return Some(format!("{} of the node's {}. {SPEND_LESS}", held(node / 2), Size::kb(node)));
    }
    let within = asked.zip(facts.job_peak_kb).filter(|(asked, peak)| peak <= asked);
    let within =
        within.map(|(asked, _)| format!("The job was within its limit of {}. ", exact(asked)));
    has_job.then(|| format!("{}Tell the cluster's admins.", within.unwrap_or_default()))
}
