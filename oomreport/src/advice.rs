//! The sentences that say what to change.

use crate::cause::is_steps_own_limit;
use crate::estimate::Basis;
use crate::held::Bulk;
use crate::line::{joined, mask_mem_options};
use crate::size::{exact, rounded_down, rounded_up};
use crate::suggestion::{Bound, Suggestion, Verdict, held_on_a_full_node};
use crate::{Cause, Facts, Growth, MemoryOption, Size, Victim, held};

const UNWRITTEN: &str = "unlikely to help, since most of this memory was data that waited for a slow disk. \
                         Write to a faster or a local disk, or call fsync now and then.";
const SPEND_LESS: &str = "Use less memory, or a node or partition that allows more.";

pub(crate) fn describe(victim: &Victim) -> Option<String> {
    let Victim { record, facts } = victim;
    match record.cause {
        Cause::JobLimit | Cause::StepLimit => for_slurms_limit(victim),
        Cause::CgroupLimit if facts.limit_cgroup.is_some() => Some(match held::bulk(victim) {
            Bulk::Kernel | Bulk::KernelOrDriver => {
                "Most of this memory seems to be the kernel's. Unless that is CUDA's managed memory, a higher limit is unlikely to help: \
                 tell the machine's admins."
                    .into()
            }
            Bulk::UnwrittenData => format!("A higher limit is {UNWRITTEN}"),
            Bulk::Other => format!("Ask whoever set that limit to raise it{}.", or_less_shmem(victim)),
        }),
        Cause::Node => for_node(victim),
        Cause::Numa => Some(
            "Allow more NUMA nodes (see numactl and srun's binding), or use less memory.".into(),
        ),
        Cause::CgroupLimit | Cause::Unknown => None,
    }
}

pub(crate) fn help(facts: &Facts) -> Option<String> {
    facts.help.as_ref().map(|address| format!("More help: {address}"))
}

fn or_less_shmem(victim: &Victim) -> &'static str {
    if held::shmem_is_large(victim) { ", or use less shared memory" } else { "" }
}

fn for_slurms_limit(victim: &Victim) -> Option<String> {
    let verdict = Verdict::of(victim);
    let request = match verdict {
        Verdict::Try(suggestion) => ask_for(victim, suggestion),
        Verdict::TryMore => {
            let option = victim.facts.option.map_or("--mem", MemoryOption::flag);
            format!("Ask for more, with {option}{}.", or_less_shmem(victim))
        }
        Verdict::AtTheCeiling => {
            format!("The job already has about all the memory that it can get here. {SPEND_LESS}")
        }
        Verdict::KernelMemory => {
            return Some(
                "A larger request is unlikely to help, since most of this memory seems to be the kernel's. \
                 Use fewer processes, pipes, sockets or open files, or tell the cluster's admins."
                    .into(),
            );
        }
        Verdict::KernelOrDriverMemory => {
            return Some(
                "Most of this memory seems to be the kernel's. CUDA's managed memory counts as that: \
                 if the job uses it, ask for more with --mem. Otherwise a larger request is unlikely to help: \
                 use fewer processes, pipes, sockets or open files."
                    .into(),
            );
        }
        Verdict::UnwrittenData => return Some(format!("A larger request is {UNWRITTEN}")),
        Verdict::NotTheRequest => return None,
    };
    joined([Some(request), smaller_heap(victim, verdict), fewer_workers(victim)])
}

fn ask_for(victim: &Victim, suggestion: Suggestion) -> String {
    let facts = &victim.facts;
    let is_steps = is_steps_own_limit(victim);
    let ask = if is_steps { "Raise srun's own option" } else { "Ask for more" };
    let component = facts.component.filter(|_| !is_steps).map(|it| format!(" for component {it}"));
    let in_place =
        if suggestion.replaces_another { " in place of any other memory option" } else { "" };
    let request = format!(
        "{ask}{}, such as {}{in_place}{}.",
        component.unwrap_or_default(),
        suggestion.option,
        or_less_shmem(victim)
    );
    let (estimate, reason) = (suggestion.estimate, suggestion.estimate.reason());
    let basis = match (suggestion.bound, estimate.basis) {
        (None, _) => format!("That is an estimate: {reason}."),
        (Some(Bound::Job), _) => {
            "That is all that the job has, and only an estimate of the need.".into()
        }
        (Some(Bound::Ceiling), Basis::Blind | Basis::AfterAllocation) => {
            "That is the most that a job can get here, and only an estimate of the need.".into()
        }
        (Some(Bound::Ceiling), _) => format!(
            "That is the most that a job can get here, and may be too little. The estimate is {}: {reason}.",
            exact(rounded_up(estimate.kb))
        ),
    };
    let job_kb = facts.allocated_kb.or(facts.job_limit_kb);
    let job_too = is_steps && job_kb.is_none_or(|kb| kb < suggestion.total_kb);
    format!("{request} {basis}{}", if job_too { " The job needs at least as much." } else { "" })
}

/// A JVM fills its heap with garbage, whatever the job's limit is.
fn smaller_heap(victim: &Victim, verdict: Verdict) -> Option<String> {
    let (heap_kb, limit_kb) = victim.facts.java_heap_kb.zip(victim.record.limit_kb)?;
    let jvms = u64::from(held::workers(victim).unwrap_or(1).max(1));
    let fitting = |kb: u64| rounded_down((kb - kb / 4) / jvms);
    let next_kb = match verdict {
        Verdict::Try(it)
            if it.bound.is_none() && matches!(it.estimate.basis, Basis::JavaHeap { .. }) =>
        {
            limit_kb
        }
        Verdict::Try(it) if heap_kb > fitting(it.total_kb) => it.total_kb,
        _ => limit_kb,
    };
    let (word, whose) =
        if next_kb > limit_kb { ("Also", "that size") } else { ("Or", "the limit") };
    (heap_kb > fitting(limit_kb) && fitting(next_kb) > 0).then(|| {
        format!(
            "{word} lower Java's -Xmx from {} to fit {whose}, such as -Xmx{}.",
            exact(heap_kb),
            exact(fitting(next_kb))
        )
    })
}

fn fewer_workers(victim: &Victim) -> Option<String> {
    if let Some(count) = held::workers(victim) {
        let name = mask_mem_options(victim.record.comm.as_ref()?);
        return Some(format!(
            "Or run fewer workers at once on a node: there were {count} x {name}."
        ));
    }
    matches!(victim.facts.growth, Some(Growth::Workers { .. }))
        .then(|| "Or run fewer workers at once on a node.".into())
}

fn for_node(victim: &Victim) -> Option<String> {
    let Victim { record, facts } = victim;
    let (least, most) = held_on_a_full_node(victim);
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
        let cure = match Verdict::of(victim) {
            Verdict::Try(suggestion) => ask_for(victim, suggestion),
            _ => SPEND_LESS.into(),
        };
        return Some(format!("{}, but asked for only {}. {cure}", held(asked), exact(asked)));
    }
    if let Some(node) = facts.node_kb.filter(|&node| most > node / 2) {
        return Some(format!("{} of the node's {}. {SPEND_LESS}", held(node / 2), Size::kb(node)));
    }
    let within = asked.zip(facts.job_peak_kb).filter(|(asked, peak)| peak <= asked);
    let within =
        within.map(|(asked, _)| format!("The job was within its limit of {}. ", exact(asked)));
    has_job.then(|| format!("{}Tell the cluster's admins.", within.unwrap_or_default()))
}
