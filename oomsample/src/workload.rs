//! What a step's processes add to the job's peak: who held it, and what they could have needed.

use crate::table::Process;
use oomreport::Held;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MAX_HOLDERS: usize = 3;

/// Each figure is the most so far. The steps of a job pass this to the one that tells the peak.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub files_kb: u64,
    /// What the job would have held if like workers had all been at their largest.
    pub together_kb: u64,
    /// The limit under which a heap that follows the limit can grow as it did.
    pub heap_limit_kb: u64,
    /// The largest programs, and what the whole job held at that moment.
    pub holders: Vec<Held>,
    pub job_kb: u64,
    /// When that was, from the start.
    pub after_ms: u64,
}

/// Builds a workload from one scan after another.
#[derive(Debug, Default)]
pub struct WorkloadWatch {
    pub workload: Workload,
    /// The largest size of each kind of worker that is running.
    largest_kb: BTreeMap<u64, u64>,
}

impl Workload {
    pub fn held_kb(&self) -> u64 {
        self.holders.iter().map(|it| it.kb).sum()
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            files_kb: self.files_kb.max(other.files_kb),
            together_kb: self.together_kb.max(other.together_kb),
            heap_limit_kb: self.heap_limit_kb.max(other.heap_limit_kb),
            ..if other.held_kb() > self.held_kb() { other } else { self }
        }
    }

    pub fn is_notably_above(&self, other: &Self) -> bool {
        let figures = |it: &Self| [it.files_kb, it.together_kb, it.heap_limit_kb, it.held_kb()];
        figures(self).into_iter().zip(figures(other)).any(|(own, its)| own > its + its / 64 + 1024)
    }
}

impl WorkloadWatch {
    /// `job_kb` is what the whole job holds. The processes' sizes are fresh.
    pub fn add<'a>(
        &mut self,
        all: impl Iterator<Item = (&'a Process, bool)> + Clone,
        job_kb: u64,
        age_ms: u64,
    ) {
        let workers = all.clone().filter_map(|(it, is_a_child)| is_a_child.then_some(it));
        let together_kb = job_kb.saturating_add(self.room_for_workers(workers));
        let heaps = all.clone().filter_map(|(process, _)| {
            let percent = process.command.as_ref()?.heap_percent?;
            Some(process.sizes.anon_kb.saturating_mul(100) / u64::from(percent))
        });
        let workload = &mut self.workload;
        workload.together_kb = workload.together_kb.max(together_kb);
        workload.heap_limit_kb = heaps.fold(workload.heap_limit_kb, u64::max);
        if job_kb >= workload.job_kb {
            if job_kb > workload.job_kb + workload.job_kb / 32 {
                workload.after_ms = age_ms;
            }
            (workload.holders, workload.job_kb) = (holders(all.map(|(it, _)| it), job_kb), job_kb);
        }
    }

    /// A rank has its fixed share of the work, while any worker can get the largest piece next time.
    fn room_for_workers<'a>(&mut self, children: impl Iterator<Item = &'a Process>) -> u64 {
        let workers = Vec::from_iter(children.filter_map(|process| {
            let command = process.command.as_ref()?;
            (command.rank.is_none() && !command.is_shell && !process.has_forked_its_like)
                .then_some((command.kind, process.sizes.anon_kb))
        }));
        let (before, mut counts) = (std::mem::take(&mut self.largest_kb), BTreeMap::new());
        for &(kind, kb) in &workers {
            let largest_kb =
                self.largest_kb.entry(kind).or_insert(*before.get(&kind).unwrap_or(&0));
            *largest_kb = kb.max(*largest_kb);
            *counts.entry(kind).or_insert(0) += 1;
        }
        let alike = workers.iter().filter(|(kind, _)| counts[kind] > 1);
        alike.map(|(kind, kb)| self.largest_kb[kind] - kb).sum()
    }
}

pub fn holders<'a>(processes: impl Iterator<Item = &'a Process>, job_kb: u64) -> Vec<Held> {
    let mut programs = BTreeMap::<String, (u32, u64)>::new();
    for process in processes {
        let script = process.command.as_ref().and_then(|it| it.script.as_deref());
        let name = script.map_or_else(|| process.stat.name.to_string(), String::from);
        let (count, kb) = programs.entry(name).or_default();
        (*count, *kb) = (*count + 1, *kb + process.sizes.anon_kb);
    }
    // Pages that a parent shares with its children count once for each.
    let all_kb = programs.values().map(|(_, kb)| kb).sum::<u64>().max(job_kb).max(1);
    let mut holders = Vec::from_iter(programs.iter().map(|(name, &(count, kb))| Held {
        is_estimate: all_kb > job_kb + job_kb / 8,
        ..Held::program(
            name,
            count,
            (u128::from(kb) * u128::from(job_kb) / u128::from(all_kb)) as u64,
        )
    }));
    holders.retain(|it| it.kb >= (job_kb / 10).max(1024));
    holders.sort_by_key(|it| Reverse(it.kb));
    holders.truncate(MAX_HOLDERS);
    holders
}
