//! The sentences that say what to change.

use crate::estimate::Basis;
use crate::held::Bulk;
use crate::line::{joined, mask_mem_options};
use crate::size::{exact, rounded_down, rounded_up};
use crate::suggestion::{Bound, Suggestion, Verdict, held_on_a_full_node};
use crate::{Cause, Growth, JobMemory, Jvms, MemoryOption, Size, Victim, held};

const UNWRITTEN: &str = "unlikely to help, since most of this memory was data that waited for a slow disk. \
                         Write to a faster or a local disk, or call fsync now and then.";
pub(crate) const AT_THE_CEILING: &str =
    "The job already has about all the memory that it can get here.";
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

pub(crate) fn help(address: Option<&str>) -> Option<String> {
    address.map(|address| format!("More help: {address}"))
}

fn or_less_shmem(victim: &Victim) -> &'static str {
    if held::shmem_is_large(victim) { ", or use less shared memory" } else { "" }
}

fn for_slurms_limit(victim: &Victim) -> Option<String> {
    let (verdict, job) = (Verdict::of(victim), victim.job_memory());
    let request = larger_request(&job, verdict, or_less_shmem(victim));
    match verdict {
        Verdict::Try(_) | Verdict::TryMore | Verdict::AtTheCeiling => joined([
            request,
            smaller_heap(&job, verdict),
            fewer_workers(victim),
            lower_options(&victim.facts.tunables),
        ]),
        _ => request,
    }
}

/// `or_else` is another cure, as the end of a sentence.
pub(crate) fn larger_request(job: &JobMemory, verdict: Verdict, or_else: &str) -> Option<String> {
    Some(match verdict {
        Verdict::Try(suggestion) => ask_for(job, suggestion, or_else),
        Verdict::TryMore => {
            let option = job.request.option.map_or("--mem", MemoryOption::flag);
            format!("Ask for more, with {option}{or_else}.")
        }
        Verdict::AtTheCeiling => format!("{AT_THE_CEILING} {SPEND_LESS}"),
        Verdict::KernelMemory => {
            "A larger request is unlikely to help, since most of this memory seems to be the kernel's. \
             Use fewer processes, pipes, sockets or open files, or tell the cluster's admins."
                .into()
        }
        Verdict::KernelOrDriverMemory => {
            "Most of this memory seems to be the kernel's. CUDA's managed memory counts as that: \
             if the job uses it, ask for more with --mem. Otherwise a larger request is unlikely to help: \
             use fewer processes, pipes, sockets or open files."
                .into()
        }
        Verdict::UnwrittenData => format!("A larger request is {UNWRITTEN}"),
        Verdict::NotTheRequest => return None,
    })
}

fn ask_for(job: &JobMemory, suggestion: Suggestion, or_else: &str) -> String {
    let is_steps = job.is_steps_limit;
    let ask = match is_steps {
        _ if job.is_outside_slurm => "Use a higher limit",
        true => "Raise srun's own option",
        false => "Ask for more",
    };
    let component = job.component.filter(|_| !is_steps).map(|it| format!(" for component {it}"));
    let in_place =
        if suggestion.replaces_another { " in place of any other memory option" } else { "" };
    let request = format!(
        "{ask}{}, such as {}{in_place}{or_else}.",
        component.unwrap_or_default(),
        job.as_typed(suggestion.advice)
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
    let job_too = is_steps && job.request.had_kb().is_none_or(|kb| kb < suggestion.advice.total_kb);
    format!("{request} {basis}{}", if job_too { " The job needs at least as much." } else { "" })
}

/// A JVM fills its heap with garbage, whatever the job's limit is.
pub(crate) fn smaller_heap(job: &JobMemory, verdict: Verdict) -> Option<String> {
    let (Jvms { count: jvms, heap_kb, .. }, limit_kb) = job.jvms.zip(job.limit_kb)?;
    let fitting = |kb: u64| rounded_down((kb - kb / 4) / jvms);
    let next_kb = match verdict {
        Verdict::Try(it)
            if it.bound.is_none() && matches!(it.estimate.basis, Basis::JavaHeap { .. }) =>
        {
            limit_kb
        }
        Verdict::Try(it) if heap_kb > fitting(it.advice.total_kb) => it.advice.total_kb,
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
    let cure = match victim.record.rank {
        Some(_) => "Or spread the ranks over more nodes",
        None => "Or run fewer workers at once on a node",
    };
    let Some(held::Workers { count, processes }) = held::workers(victim) else {
        return matches!(victim.facts.growth, Some(Growth::Workers { .. }))
            .then(|| format!("{cure}."));
    };
    let name = mask_mem_options(victim.record.comm.as_ref()?);
    Some(match processes - count {
        0 => format!("{cure}: there were {count} x {name}."),
        _ => format!("{cure}: of the {processes} x {name}, {count} were workers."),
    })
}

pub(crate) fn lower_options(tunables: &[String]) -> Option<String> {
    let quoted = tunables.iter().map(|it| format!("`{}`", mask_mem_options(it)));
    let list = quoted.reduce(|list, next| list + " or " + &next)?;
    Some(format!("Or lower the value of {list}."))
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
            Verdict::Try(suggestion) => {
                ask_for(&victim.job_memory(), suggestion, or_less_shmem(victim))
            }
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
