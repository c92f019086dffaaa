//! What the job holds over time, and which processes hold it. Only the monitor samples.

mod command;
mod gauge;
mod history;
mod pace;
mod pid_counter;
mod process;
mod scan;
mod table;

pub use gauge::Gauge;
pub use history::History;
pub use process::{Filling, Process};
pub use table::Remembered;

use crate::cgroups::{StepCgroups, node_memory_kb};
use crate::step::Step;
use pace::{Outlook, Pace};
use scan::{Bound, Scan};
use std::time::{Duration, Instant};
use table::Table;

/// No process is read for so long after a kill.
const QUIET_AFTER_A_KILL: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Sampler {
    /// The job's cgroup, and those in it that have a lower limit. Empty until the first sample.
    pub gauges: Vec<Gauge>,
    pace: Pace,
    /// `None` where the kernel's log has other pids than we see.
    table: Option<Table>,
    stepd_pid: u32,
    /// The job's counter, which on v2 has the kills of its other steps too.
    kills: u64,
    quiet_until: Instant,
}

impl Sampler {
    pub fn new(step: &Step, longest_pause: Duration, pids_match: bool) -> Self {
        Self {
            gauges: Vec::new(),
            pace: Pace::new(longest_pause),
            table: pids_match.then(Table::new),
            stepd_pid: step.stepd_pid,
            kills: 0,
            quiet_until: Instant::now(),
        }
    }

    pub fn deadline(&self) -> Instant {
        self.pace.next
    }

    pub fn note_task(&mut self) {
        self.pace.note_task(Instant::now());
    }

    pub fn note_kill(&mut self) {
        self.quiet_until = Instant::now() + QUIET_AFTER_A_KILL;
    }

    /// `warn_percent` is a share of the limit that must not be passed unseen.
    pub fn sample(&mut self, cgroups: &StepCgroups, warn_percent: Option<u8>) {
        if self.gauges.is_empty() {
            self.gauges = cgroups.limited().into_iter().map(Gauge::new).collect();
            self.kills = cgroups.hierarchy.kills(cgroups.job()).unwrap_or(0);
        }
        let now = Instant::now();
        let mut has_changed = false;
        for gauge in &mut self.gauges {
            has_changed |= gauge.read(&cgroups.hierarchy, now);
        }
        if self.gauges.iter().any(Gauge::has_changed_since_the_scan) {
            self.scan_if_safe(cgroups, now);
        }
        if let Some(table) = &mut self.table {
            table.abandon_a_stuck_scan(now);
        }
        let time_to_fill = self.gauges.iter().filter_map(|it| it.time_to_fill(warn_percent)).min();
        let outlook = Outlook { has_changed, time_to_fill, must_warn: warn_percent.is_some() };
        self.pace.plan(now, outlook);
    }

    fn scan_if_safe(&mut self, cgroups: &StepCgroups, now: Instant) {
        let Some(table) = &mut self.table else { return };
        if !self.gauges.iter().all(Gauge::is_safe_to_scan) || table.is_busy() {
            return;
        }
        let kills = cgroups.hierarchy.kills(cgroups.job()).unwrap_or(self.kills);
        if std::mem::replace(&mut self.kills, kills) != kills {
            self.quiet_until = now + QUIET_AFTER_A_KILL;
        }
        if now < self.quiet_until || is_the_node_nearly_full() {
            return;
        }
        let bound = |gauge: &Gauge| {
            let cached_kb = gauge.reading.map(|it| it.usage_kb.saturating_sub(it.most_kb))?;
            Some(Bound { cgroup: gauge.cgroup.clone(), kb: gauge.safe_kb()?, cached_kb })
        };
        table.start(Scan {
            hierarchy: cgroups.hierarchy.clone(),
            step: cgroups.step.clone(),
            bounds: self.gauges.iter().filter_map(bound).collect(),
            stepd_pid: self.stepd_pid,
        });
        self.gauges.iter_mut().for_each(Gauge::note_scan);
    }

    /// Reads nothing of any process's memory, so it is safe at a kill.
    pub fn remembered(&self) -> Option<Remembered<'_>> {
        self.table.as_ref().map(Table::remembered)
    }
}

fn is_the_node_nearly_full() -> bool {
    let kb = node_memory_kb("MemAvailable").zip(node_memory_kb("MemTotal"));
    kb.is_some_and(|(available, total)| available < gauge::margin_kb(total))
}
