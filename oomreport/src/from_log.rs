//! A victim as the kernel's log alone describes it.

use crate::facts::{Consumer, Facts, Group, Process, Victim};
use crate::memory::Memory;
use crate::record::{Cause, Record};
use oomparse::{Kill, Name, Printable, Scope};
use std::cmp::Reverse;

impl Victim {
    /// The caller knows the clock, and so adds the time.
    pub fn from_kill(kill: &Kill<'_>) -> Self {
        let record = Record::from_kill(kill);
        let shown = |raw| Printable::new(raw).to_string();
        let mut facts = Facts {
            limit_cgroup: kill.limit_cgroup.map(shown),
            node_kb: kill.ram_pages.zip(kill.page_kb).map(|(pages, kb)| pages.saturating_mul(kb)),
            memory_nodes: kill.memory_nodes.map(shown),
            group: kill.group.map(|group| Group { first_pid: group.first_pid }),
            unconfirmed: !kill.confirmed,
            manual: kill.scope == Scope::Manual,
            not_a_limit: kill.scope == Scope::NodeOrNuma,
            ..Facts::default()
        };
        // A table of the node, or of a cgroup above the job, shows other people's processes.
        let is_own = record.cause.is_slurms_limit()
            || (record.cause == Cause::CgroupLimit && record.step.is_none());
        if is_own {
            facts.memory = memory(kill);
            facts.consumers = consumers(kill).unwrap_or_default();
            facts.processes = processes(kill).unwrap_or_default();
        }
        let mut victim = Self { record, facts };
        victim.update_suggestion();
        victim
    }
}

fn memory(kill: &Kill<'_>) -> Memory {
    let kinds = kill.stats.map_or(Memory::default(), |stats| Memory::from_stats(stats.iter()));
    // Some kernels print v2's keys on v1, but without the sum of the kernel's memory.
    let kmem_kb =
        kill.stats.and_then(|it| it.kmem_kb()).filter(|_| kinds.kernel_other_kb.is_none());
    Memory {
        usage_kb: kill.usage_kb,
        kernel_kb: kmem_kb.or(kinds.kernel_kb),
        swap_kb: kill.swap_kb.or(kinds.swap_kb).filter(|&kb| kb > 0),
        ..kinds
    }
}

fn is_slurmstepd(uid: u32, name: Name) -> bool {
    uid == 0 && name.as_bytes() == b"slurmstepd"
}

fn processes(kill: &Kill<'_>) -> Option<Vec<Process>> {
    let (table, page_kb) = kill.table.zip(kill.page_kb)?;
    let rows = table.rows().iter().filter(|row| !is_slurmstepd(row.uid, row.name));
    let processes = rows.map(|row| Process {
        pid: row.tgid,
        name: row.name,
        total_vm_kb: row.total_vm_pages.saturating_mul(page_kb),
        rss_kb: row.rss_pages.saturating_mul(page_kb),
        anon_kb: row.anon_pages.map(|pages| pages.saturating_mul(page_kb)),
    });
    Some(processes.collect())
}

fn consumers(kill: &Kill<'_>) -> Option<Vec<Consumer>> {
    let (table, page_kb) = kill.table.zip(kill.page_kb)?;
    let mut programs: Vec<_> = table.programs().iter().collect();
    programs.retain(|program| !is_slurmstepd(program.uid, program.name));
    programs.sort_by_key(|program| Reverse(program.rss_pages));
    let consumers = programs.iter().map(|program| Consumer {
        name: program.name.to_string(),
        processes: program.processes,
        rss_kb: program.rss_pages.saturating_mul(page_kb),
        anon_kb: program.anon_pages.map(|pages| pages.saturating_mul(page_kb)),
        ..Consumer::default()
    });
    Some(consumers.collect())
}
