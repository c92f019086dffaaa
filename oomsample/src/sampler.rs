//! What the job holds over time, and which processes hold it.
//!
//! All of it reaches the machine and the clock through [`Node`], so that a simulated one can drive it.

use crate::alerts::{Alert, Alerts};
use crate::gauge::{self, Gauge, Reading};
use crate::node::Node;
use crate::pace::{Outlook, Pace};
use crate::peak::PeakBounds;
use crate::scan::{Bound, ProcessScan};
use crate::table::Remembered;
use crate::table::Table;
use crate::workload::{self, Workload};
use crate::{evidence, history, measurement};
use oomreport::{Held, JobMemory, Measurement, Victim};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// No process is read for so long after a kill.
const QUIET_AFTER_A_KILL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub longest_pause: Duration,
    /// A share of the limit that must not be passed unseen.
    pub warn_percent: Option<u8>,
    /// False where the kernel's log has other pids than we see.
    pub reads_processes: bool,
    pub wants_peak: bool,
    /// Another step tells the peak, and needs this one's workload.
    pub adds_to_a_peak: bool,
    /// The job has run before this step, and that time is no part of the peak.
    pub joins_late: bool,
    /// The cgroup has unrelated work too, so only the processes show the peak.
    pub shares_its_cgroup: bool,
}

pub struct Sampler<N: Node> {
    /// The job's cgroup, and then those in it that have a lower limit. Empty until the first sample.
    pub gauges: Vec<Gauge>,
    node: Arc<N>,
    settings: Settings,
    /// One for each gauge.
    alerts: Vec<Alerts>,
    peak: Option<PeakBounds>,
    pace: Pace,
    table: Option<Table<N>>,
    /// The job's counter, which on v2 has the kills of its other steps too.
    kills: u64,
    quiet_until: Instant,
    /// The next scan reads the sizes, whatever the budget.
    needs_sizes: bool,
}

impl<N: Node> Sampler<N> {
    pub fn new(node: N, settings: Settings) -> Self {
        Self {
            gauges: Vec::new(),
            settings,
            alerts: Vec::new(),
            peak: settings.wants_peak.then(|| PeakBounds::new(settings.joins_late, node.locking())),
            pace: Pace::new(node.now(), settings.longest_pause),
            table: settings.reads_processes.then(|| Table::new(node.most_processes())),
            kills: 0,
            quiet_until: node.now(),
            needs_sizes: false,
            node: Arc::new(node),
        }
    }

    pub fn node(&self) -> &N {
        &self.node
    }

    pub fn deadline(&self) -> Instant {
        self.pace.deadline()
    }

    /// Call it before the first task starts, if that may end before the first sample.
    pub fn take_a_baseline(&mut self) {
        self.read_gauges(self.node.now());
    }

    pub fn note_task(&mut self) {
        self.pace.note_task(self.node.now());
    }

    /// The front end has seen the usage rise, so a sample is due.
    pub fn note_growth(&mut self) {
        self.needs_sizes = true;
        self.pace.hurry(self.node.now());
    }

    pub fn note_kill(&mut self) {
        self.quiet_until = self.node.now() + QUIET_AFTER_A_KILL;
    }

    /// Call it at the deadline.
    pub fn sample(&mut self) -> Vec<Alert> {
        let (now, warn_percent) = (self.node.now(), self.settings.warn_percent);
        let is_full_sample = self.pace.is_sample_due(now);
        // Between samples, the warning costs one short read for as long as even the cache stays below its mark.
        let may_be_over = |gauge: &Gauge| gauge.may_be_at_the_mark(&*self.node, warn_percent);
        if !is_full_sample && !self.gauges.iter().any(may_be_over) {
            self.pace.plan_a_check(now, true);
            return Vec::new();
        }
        let has_changed = self.read_gauges(now);
        let mapped_data_kb =
            self.table.as_ref().map_or(0, |it| it.with_files(|it| it.mapped_data_kb));
        let mut found = Vec::new();
        for (index, (gauge, alerts)) in self.gauges.iter().zip(&mut self.alerts).enumerate() {
            let kinds = alerts.check(gauge, &*self.node, warn_percent, mapped_data_kb);
            found.extend(kinds.map(|kind| Alert { gauge: index, kind }));
        }
        if is_full_sample {
            let (used_before, host) = (self.node.cpu_time(), self.node.host_memory());
            self.pace.note_small_read(self.node.cpu_time().saturating_sub(used_before));
            let is_node_full =
                host.is_some_and(|it| it.available_kb < gauge::margin_kb(it.total_kb));
            self.scan_if_due(now, is_node_full);
            let available_kb = host.map(|it| it.available_kb);
            let time_to_fill = self
                .gauges
                .iter()
                .filter_map(|it| it.time_to_fill(warn_percent, available_kb))
                .min();
            let may_hide_a_spike = self.peak.is_some()
                && self.gauges[0].reading.is_some_and(|it| it.is_near_a_limit());
            let outlook = Outlook {
                has_changed,
                time_to_fill: if may_hide_a_spike { Some(Duration::ZERO) } else { time_to_fill },
            };
            self.pace.plan(now, self.node.cpu_time(), outlook);
        }
        let awaits_the_mark =
            warn_percent.is_some() && self.alerts.iter().any(Alerts::awaits_the_mark);
        self.pace.plan_a_check(now, awaits_the_mark);
        found
    }

    /// Returns whether any has changed notably.
    fn read_gauges(&mut self, now: Instant) -> bool {
        if self.gauges.is_empty() {
            self.gauges =
                self.node.limited_cgroups().into_iter().map(|it| Gauge::new(it, now)).collect();
            self.gauges[0].counts_locks = self.peak.is_some();
            self.alerts.resize_with(self.gauges.len(), Alerts::default);
            self.kills = self.node.kills().unwrap_or(0);
        }
        let peak_kb = self.peak.as_ref().and_then(|_| self.node.take_peak_kb());
        let mut has_changed = false;
        for (index, gauge) in self.gauges.iter_mut().enumerate() {
            has_changed |= gauge.read(&*self.node, now, peak_kb.filter(|_| index == 0));
        }
        if let Some((bounds, reading)) = self.peak.as_mut().zip(self.gauges[0].reading) {
            bounds.add(&reading, peak_kb, history::ms(self.pace.age(now)));
        }
        if let Some((table, reading)) = self.table.as_ref().zip(self.own_reading()) {
            table.with_files(|files| files.add_statistics(&reading));
        }
        has_changed
    }

    /// The job's, unless its cgroup has unrelated work too.
    fn own_reading(&self) -> Option<Reading> {
        self.gauges.first()?.reading.filter(|_| !self.settings.shares_its_cgroup)
    }

    fn scan_if_due(&mut self, now: Instant, is_node_full: bool) {
        let Some((table, reading)) = self.table.as_mut().zip(self.gauges[0].reading) else {
            return;
        };
        table.abandon_a_stuck_scan(now);
        let (is_roll_call, shares_its_cgroup) =
            (self.pace.is_roll_call_due(now), self.settings.shares_its_cgroup);
        let has_changed = self.gauges.iter().any(Gauge::has_changed_since_the_scan);
        let is_wanted = has_changed || (is_roll_call && shares_its_cgroup);
        let reads_sizes = self.needs_sizes || (is_wanted && self.pace.has_credit());
        let age_ms = history::ms(self.pace.age(now));
        if !(reads_sizes || is_roll_call)
            || is_node_full
            || !self.gauges.iter().all(Gauge::is_safe_to_scan)
            || table.is_busy()
        {
            return;
        }
        let kills = self.node.kills().unwrap_or(self.kills);
        if std::mem::replace(&mut self.kills, kills) != kills {
            self.quiet_until = now + QUIET_AFTER_A_KILL;
        }
        if now < self.quiet_until {
            return;
        }
        let bound = |gauge: &Gauge| {
            let cached_kb = gauge.reading?.memory.cache_kb();
            Some(Bound { cgroup: gauge.cgroup.clone(), kb: gauge.safe_kb()?, cached_kb })
        };
        let bounds = self.gauges.iter().filter_map(bound).collect();
        let scan = ProcessScan {
            node: self.node.clone(),
            bounds,
            reads_sizes,
            reading,
            is_roll_call,
            shares_its_cgroup,
            age_ms,
        };
        table.start(move |shared| scan.run(shared));
        if is_roll_call {
            self.pace.note_roll_call(now, self.settings.wants_peak || self.settings.adds_to_a_peak);
        }
        if reads_sizes {
            self.needs_sizes = false;
            self.gauges.iter_mut().for_each(Gauge::note_scan);
        }
    }

    /// Reads nothing of any process's memory, so it is safe at a kill.
    pub fn remembered(&self) -> Option<Remembered<'_, N>> {
        self.table.as_ref().map(|table| table.remembered(&self.node))
    }

    /// Adds a victim's command, what it had yet to fill, and how the memory grew.
    pub fn add_evidence(&self, victim: &mut Victim, killed_at: Instant) {
        evidence::add(victim, &self.gauges, self.remembered(), killed_at);
    }

    /// The same with no victim, by the latest samples.
    pub fn add_to_job(&self, job: &mut JobMemory, gauge: &Gauge) {
        evidence::add_to_job(job, gauge, self.remembered(), self.node.now());
    }

    /// After `add_to_job`, for a kill that only a counter has shown.
    pub fn add_kill_to_job(&self, job: &mut JobMemory, gauge: &Gauge) {
        evidence::add_kill_to_job(job, gauge, self.node.now());
    }

    /// The largest programs at the latest sample.
    pub fn last_holders(&self) -> Vec<Held> {
        let Some(remembered) = self.remembered() else { return Vec::new() };
        let sum_kb = remembered.all().map(|(_, it)| it.anon_kb()).sum();
        let job_kb = self.own_reading().map_or(sum_kb, |it| it.memory.need_kb());
        workload::holders(remembered.all().map(|(_, it)| it), job_kb)
    }

    /// With one last sample. Call it when the tasks have ended.
    pub fn final_workload(&mut self) -> Workload {
        self.gauges.iter_mut().take(1).for_each(Gauge::read_in_full_next_time);
        self.read_gauges(self.node.now());
        let Some(table) = &self.table else { return Workload::default() };
        if let Some((transfers, reading)) =
            self.node.transfers_of_ended_tasks().zip(self.own_reading())
        {
            table.with_files(|files| files.add_transfers(transfers, &reading));
        }
        table.workload()
    }

    /// Call it after `final_workload`. `of_others` is the workload of the job's other steps or tasks.
    pub fn measurement(&self, of_others: Workload) -> Option<Measurement> {
        measurement::measurement(self.peak.as_ref()?, self.workload().and(of_others))
    }

    /// The same where the cgroup is shared. `largest_rss_kb` is the kernel's figure for the largest single process.
    pub fn measurement_of_processes(&self, largest_rss_kb: u64) -> Measurement {
        measurement::of_processes(self.workload(), largest_rss_kb)
    }

    fn workload(&self) -> Workload {
        self.table.as_ref().map(Table::workload).unwrap_or_default()
    }
}
