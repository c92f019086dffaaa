//! What filled the memory, where it was not just the victim. The parts add up to the usage.
//!
//! The usage and the victim's own size are exact. The kernel's statistics can be stale, and the
//! other processes' sizes count shared pages many times. So each takes only what those before it left.

use crate::line::mask_mem_options;
use crate::{Consumer, Facts, Memory, Size, Victim};
use serde::{Deserialize, Serialize};
use std::fmt;

const MAX_PROGRAMS: usize = 3;

/// One part of what filled the memory. It displays as `4 x python3 about 11.2G`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    pub label: String,
    pub kb: u64,
    pub is_estimate: bool,
}

impl Held {
    /// A program, with the number of its processes.
    pub fn program(name: &str, processes: u32, kb: u64) -> Self {
        let count = if processes == 1 { String::new() } else { format!("{processes} x ") };
        Self::new(count + &mask_mem_options(name), kb)
    }

    /// A part whose size is exact.
    pub fn new(label: impl Into<String>, kb: u64) -> Self {
        Self { label: label.into(), kb, is_estimate: false }
    }
}

impl fmt::Display for Held {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = if self.is_estimate { "about " } else { "" };
        write!(out, "{} {about}{}", self.label, Size::kb(self.kb))
    }
}

/// The usage, split up, in kB.
#[derive(Default)]
struct Parts {
    /// Largest first.
    programs: Vec<Share>,
    /// Private memory that the statistics have and no listed program does.
    other_processes: u64,
    shmem: u64,
    locked: u64,
    hugetlb: u64,
    dirty: u64,
    file_cache: u64,
    kernel: u64,
    unaccounted: u64,
}

struct Share {
    name: String,
    processes: u32,
    kb: u64,
    is_estimate: bool,
}

impl Memory {
    /// Whether the statistics fail to add up to the usage. The kernel refreshes them only now and then.
    pub fn has_stale_stats(&self) -> bool {
        let sizes = self.unexplained_kb().zip(self.usage_kb);
        sizes.is_none_or(|(unexplained, usage)| unexplained >= smallest_shown(usage))
    }
}

fn smallest_shown(usage: u64) -> u64 {
    (usage / 50).max(1024)
}

fn is_large(kb: u64, usage: u64) -> bool {
    kb >= 1024 && kb >= usage / 10
}

fn split(victim: &Victim, usage: u64) -> Parts {
    let Victim { record, facts } = victim;
    let mut left = usage;
    let mut take = |kb: Option<u64>| {
        let taken = kb.unwrap_or(0).min(left);
        left -= taken;
        taken
    };
    let own = take(record.anon_rss_kb);
    let memory = &facts.memory;
    let [shmem, locked, hugetlb, kernel] =
        [memory.shmem_kb, memory.locked_kb, memory.hugetlb_kb, memory.kernel_kb].map(&mut take);
    let cache = take(memory.file_kb.map(|kb| kb.saturating_sub(shmem + locked)));
    let dirty = memory.dirty_kb.unwrap_or(0).min(cache);
    let programs = share_out(victim, own, left);
    left -= programs.iter().map(|program| program.kb).sum::<u64>() - own;
    let (other_processes, unaccounted) =
        if memory.has_stale_stats() { (0, left) } else { (left, 0) };
    Parts {
        programs,
        other_processes,
        shmem,
        locked,
        hugetlb,
        dirty,
        file_cache: cache - dirty,
        kernel,
        unaccounted,
    }
}

/// The victim's program gets `own`. All other processes share `available`, if they claim more.
fn share_out(victim: &Victim, own: u64, available: u64) -> Vec<Share> {
    let Victim { record, facts } = victim;
    let victims_place = victims_program(victim).filter(|_| own > 0);
    let claim = |index: usize, consumer: &Consumer| match (consumer.anon_kb, victims_place) {
        (_, Some(place)) if place == index && consumer.processes == 1 => 0,
        (Some(kb), Some(place)) if place == index => kb.saturating_sub(own),
        (None, Some(place)) if place == index => {
            consumer.rss_kb.saturating_sub(record.rss_kb.unwrap_or(own))
        }
        (anon_kb, _) => anon_kb.unwrap_or(consumer.rss_kb),
    };
    let consumers = || facts.consumers.iter().enumerate();
    let claimed: u128 = consumers().map(|(index, it)| u128::from(claim(index, it))).sum();

    let mut shares = Vec::new();
    for (index, consumer) in consumers() {
        let asked = claim(index, consumer);
        let fitted = u128::from(asked) * u128::from(available) / claimed.max(1);
        let granted = u64::try_from(fitted).map_or(asked, |fitted| fitted.min(asked));
        let kb = granted + if victims_place == Some(index) { own } else { 0 };
        let name = consumer.script.as_ref().unwrap_or(&consumer.name).clone();
        let processes = consumer.processes;
        shares.push(Share { name, processes, kb, is_estimate: asked - granted > kb / 8 });
    }
    if victims_place.is_none() && own > 0 {
        let name = facts.script.as_deref().or(record.comm.as_deref()).unwrap_or("?");
        shares.push(Share { name: name.into(), processes: 1, kb: own, is_estimate: false });
    }
    shares.sort_by_key(|share| std::cmp::Reverse(share.kb));
    shares
}

fn victims_program(Victim { record, facts }: &Victim) -> Option<usize> {
    let has_its_name = |it: &Consumer| Some(&it.name) == record.comm.as_ref();
    // Without commands, several can look alike. The victim is in one that is large enough.
    let may_hold_it = |it: &Consumer| it.rss_kb >= record.anon_rss_kb.unwrap_or(0) / 8 * 7;
    let is_its = |it: &Consumer| has_its_name(it) && it.script == facts.script;
    let mut consumers = facts.consumers.iter();
    let likely = consumers.clone().position(|it| is_its(it) && may_hold_it(it));
    likely.or_else(|| consumers.position(is_its))
}

pub(crate) struct Workers {
    pub count: u32,
    /// With their parent, if that has the same name.
    pub processes: u32,
}

/// The workers of the victim's program, if they held a large part of the memory together.
pub(crate) fn workers(victim: &Victim) -> Option<Workers> {
    let program = &victim.facts.consumers[victims_program(victim)?];
    let usage = victim.facts.memory.usage_kb?;
    let is_shared = victim.record.rss_kb? <= program.rss_kb / 3 * 2;
    // A worker's size counts its parent's pages again. Only what the parent leaves can be the workers' own.
    let own_kb = program.rss_kb.min(usage).saturating_sub(program.parent_kb.unwrap_or(0));
    let count = program.processes.saturating_sub(program.parent_kb.is_some().into());
    // Where no parent is known, sizes that add up to far more than the usage show that there is one.
    let is_a_family = program.parent_kb.is_none()
        && program.anon_kb.unwrap_or(program.rss_kb) > usage.saturating_add(usage / 2);
    (is_shared && own_kb >= usage / 2 && count >= 2 && !is_a_family)
        .then_some(Workers { count, processes: program.processes })
}

/// The kind of memory that had the larger part of a limit, where that decides the cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Bulk {
    Kernel,
    /// The same, or pages that a GPU's driver took for the job. A log does not say whether it had a GPU.
    KernelOrDriver,
    UnwrittenData,
    Other,
}

/// NVIDIA's driver charges managed memory as kernel memory with no key of its own.
fn may_be_a_drivers(memory: &Memory) -> bool {
    memory.kernel_other_kb.zip(memory.kernel_kb).is_none_or(|(other, all)| other > all / 2)
}

pub(crate) fn bulk(victim: &Victim) -> Bulk {
    let facts = &victim.facts;
    let Some(usage) = facts.memory.usage_kb else { return Bulk::Other };
    let Parts { kernel, dirty, unaccounted, .. } = split(victim, usage);
    // What stale statistics leave out has most likely gone to their largest part.
    let is_most = |kb: u64| kb > usage - unaccounted - kb;
    match (is_most(kernel), may_be_a_drivers(&facts.memory)) {
        (true, true) if facts.has_gpus => Bulk::Other,
        (true, true) if facts.allocated_kb.is_none() => Bulk::KernelOrDriver,
        (true, _) => Bulk::Kernel,
        (false, _) if dirty > usage / 2 => Bulk::UnwrittenData,
        (false, _) => Bulk::Other,
    }
}

/// CUDA's pinned memory is shared memory too. It is mapped, and has no file in /dev/shm.
fn shmem_label(Victim { record, facts }: &Victim, shmem: u64) -> &'static str {
    let is_mapped = record.shmem_rss_kb.is_some_and(|kb| kb > shmem / 2);
    if facts.has_gpus || (is_mapped && facts.allocated_kb.is_none()) {
        "shared memory, such as pinned GPU buffers or files in /dev/shm,"
    } else {
        "shared memory or files in tmpfs such as /dev/shm"
    }
}

pub(crate) fn shmem_is_large(victim: &Victim) -> bool {
    victim.facts.memory.usage_kb.is_some_and(|usage| is_large(split(victim, usage).shmem, usage))
}

/// A list such as `4 x python3 11.2G; kernel 180M`.
pub(crate) fn describe(victim: &Victim) -> Option<String> {
    let usage = victim.facts.memory.usage_kb?;
    let parts = split(victim, usage);
    let victim_is_main = victim.record.anon_rss_kb.is_some_and(|kb| kb >= usage - usage / 4);
    if victim_is_main && !is_large(parts.shmem, usage) && !is_large(parts.kernel, usage) {
        return None;
    }
    victim.held().iter().map(Held::to_string).reduce(|list, next| list + "; " + &next)
}

impl Victim {
    /// What filled the limit. The parts add up to the usage, less a small rest. Empty if that is not known.
    pub fn held(&self) -> Vec<Held> {
        // Without a table or statistics, the report says nothing of the rest.
        let Facts {
            memory: Memory { usage_kb, anon_kb, shmem_kb, kernel_kb, .. }, consumers, ..
        } = &self.facts;
        let is_known = !consumers.is_empty() || anon_kb.or(*shmem_kb).or(*kernel_kb).is_some();
        usage_kb.filter(|_| is_known).map_or(Vec::new(), |usage| list(self, usage))
    }
}

fn list(victim: &Victim, usage: u64) -> Vec<Held> {
    let (parts, shmem_kb) = (split(victim, usage), victim.facts.memory.shmem_kb);
    let smallest = smallest_shown(usage);
    let is_named = |program: &&Share| program.kb >= smallest;
    let named = parts.programs.iter().take(MAX_PROGRAMS).take_while(is_named).count();
    let (named, unnamed) = parts.programs.split_at(named);
    let mut list: Vec<_> = named.iter().map(Share::as_held).collect();

    let others = unnamed.iter().map(|program| program.kb).sum::<u64>() + parts.other_processes;
    let others_label = match unnamed.iter().map(|program| u64::from(program.processes)).sum() {
        count @ 2u64.. if parts.other_processes < smallest => format!("{count} other processes"),
        _ => "other processes".into(),
    };
    // Old kernels count tmpfs among the cached files, and nowhere else.
    let cache_label =
        if shmem_kb.is_some() { "cached files" } else { "shared memory or cached files" };
    let is_managed = victim.facts.has_gpus
        && is_large(parts.kernel, usage)
        && may_be_a_drivers(&victim.facts.memory);
    let kernel_label =
        if is_managed { "kernel, which includes CUDA's managed memory," } else { "kernel" };
    let mut small_parts = 0;
    for (label, kb) in [
        (others_label.as_str(), others),
        (shmem_label(victim, parts.shmem), parts.shmem),
        ("files locked in memory", parts.locked),
        ("huge pages", parts.hugetlb),
        ("data not yet written to disk", parts.dirty),
        (cache_label, parts.file_cache),
        (kernel_label, parts.kernel),
        ("unaccounted for", parts.unaccounted),
    ] {
        if kb >= smallest {
            list.push(Held::new(label, kb));
        } else {
            small_parts += kb;
        }
    }
    if small_parts >= smallest {
        list.push(Held::new("smaller parts", small_parts));
    }
    list
}

impl Share {
    fn as_held(&self) -> Held {
        Held { is_estimate: self.is_estimate, ..Held::program(&self.name, self.processes, self.kb) }
    }
}
