//! One scan: from the sources, through the attribution, to victims. Nothing here waits or writes.
//!
//! Its owner calls `read_log`, then `learn` for each event that has come meanwhile, and then `scan`.
//! In that order, every task that the log can mention is known.

use crate::attribution::{
    Attribution, AttributionProgress, Finding, Identity, Observations, ScanFacts,
};
use crate::cgroups::{Counter, StepCgroups};
use crate::config::Config;
use crate::context::{Context, Event};
use crate::enrich::Enricher;
use crate::sources::counters::Counters;
use crate::sources::details::Details;
use crate::sources::group_kill::{GroupKill, GroupKillProgress};
use crate::sources::kmsg::{Batch, Kmsg, Position};
use crate::sources::location::Locator;
use crate::sources::oomkilled::OomKilledFile;
use crate::step::Step;
use crate::{log, namespaces};
use oomparse::SlurmPath;
use oomreport::{Cause, Victim};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// A counted kill's line is among those of so long before its report.
const LINE_WINDOW: Duration = Duration::from_secs(30);

/// Why a scan is to be made, also if the log has no kill. The strongest reason comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// Its own counter has not risen, so the others are read only if the log has a kill.
    TaskExit,
    Routine,
    CounterRose,
    /// Whatever is undecided must be decided now.
    LastChance,
}

/// The first half of a scan.
#[derive(Debug)]
pub struct LogRead {
    began: Instant,
    reason: Option<Reason>,
    batch: Batch,
}

impl LogRead {
    pub fn may_have_a_kill(&self) -> bool {
        self.reason > Some(Reason::TaskExit) || self.batch.has_news()
    }
}

#[derive(Debug)]
pub enum Found {
    Victim {
        victim: Box<Victim>,
        killed_at: Instant,
    },
    /// How many each task lost, of the next victims, whose pids cannot be tied to a task.
    KillsPerTask(Vec<(u32, u64)>),
}

#[derive(Debug, Default)]
pub struct Scan {
    /// What is new, and proven to be the step's.
    pub found: Vec<Found>,
    /// The log's kills, whoever's they are.
    pub logged: usize,
}

/// How far a scanner has got, for another to go on from.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct ScanProgress {
    /// The first record of the kernel's log that has not been read.
    next_sequence: Option<u64>,
    /// The lines of `/proc/oomkilled` that have been read, by their hashes.
    listed: Vec<(u64, u32)>,
    attribution: AttributionProgress,
    group_kill: GroupKillProgress,
}

#[derive(Debug)]
pub struct Scanner {
    pids_match: bool,
    paths_match: bool,
    wants_counters: bool,
    pub kmsg: Option<Kmsg>,
    /// Where the log was given up, after an error.
    lost_log_at: Option<u64>,
    pub counters: Option<Counters>,
    oomkilled: Option<OomKilledFile>,
    attribution: Attribution<Details>,
    pub group_kill: GroupKill,
    /// When the log last showed a kill at a cgroup's limit, and when it last showed or may have hidden another.
    latest_limit_kill: Option<Instant>,
    latest_other_kill: Option<Instant>,
    requested: Option<Reason>,
    is_log_behind: bool,
}

impl Scanner {
    pub fn new(config: &Config, step: &Step, log: Option<Position>) -> Self {
        let pids_match = namespaces::has_the_kernels_pids("self");
        let identity = Identity { uid: step.uid, stepd_pid: step.stepd_pid, pids_match };
        let oomkilled = step.container.map(|id| OomKilledFile::new(config.oomkilled.clone(), id));
        Self {
            attribution: Attribution::new(identity, log.is_some() && oomkilled.is_some()),
            group_kill: GroupKill::default(),
            latest_limit_kill: None,
            latest_other_kill: None,
            pids_match,
            paths_match: namespaces::has_the_kernels_cgroup_paths("self"),
            wants_counters: config.sources.counters,
            kmsg: log.map(Kmsg::new),
            lost_log_at: None,
            counters: None,
            oomkilled,
            requested: None,
            is_log_behind: false,
        }
    }

    /// The context has learned the event already.
    pub fn learn(&mut self, event: Event, context: &Context) {
        match event {
            Event::Request(_) | Event::Restarts(_) => {}
            Event::Cgroups { hierarchy, step, .. } => {
                self.counters = self.wants_counters.then(|| Counters::new(hierarchy, step));
            }
            Event::TaskStarted { id, pid, counter } => self.start_task(id, pid, counter, context),
            Event::TaskEnded { id, pid, by_sigkill, .. } => {
                self.attribution.task_ended(id, pid, by_sigkill, Instant::now());
                let counter = self.counters.as_mut().zip(self.attribution.cgroup_of_task(pid));
                match counter.and_then(|(counters, cgroup)| counters.has_risen(cgroup)) {
                    Some(true) => self.request_scan(Reason::CounterRose),
                    _ if self.oomkilled.is_some() => self.request_scan(Reason::Routine),
                    Some(false) if by_sigkill => self.request_scan(Reason::TaskExit),
                    None if by_sigkill => self.request_scan(Reason::Routine),
                    _ => {}
                }
            }
        }
    }

    fn start_task(&mut self, id: u32, pid: u32, counter: Option<Counter>, context: &Context) {
        let cgroup = context
            .cgroups
            .as_ref()
            .zip(counter.as_ref())
            .and_then(|(all, it)| all.id_of(&it.cgroup));
        let mut owns_cgroup = context.step.task_count == 1;
        if let Some((id, counter)) = cgroup.zip(counter) {
            owns_cgroup |= SlurmPath::parse(&counter.cgroup).is_some_and(|it| it.task.is_some());
            if counter.is_stopped_as_a_group {
                self.group_kill.add(id);
            }
            if let Some(counters) = &mut self.counters {
                counters.add(id, counter);
            }
        }
        self.attribution.task_started(id, pid, cgroup, owns_cgroup);
    }

    pub fn request_scan(&mut self, reason: Reason) {
        self.requested = self.requested.max(Some(reason));
    }

    pub fn requested_scan(&self) -> Option<Reason> {
        self.requested
    }

    /// When the next scan is due, whatever the log has. `None` if nothing is undecided.
    pub fn deadline(&self) -> Option<Instant> {
        if self.requested.is_some() { Some(Instant::now()) } else { self.decision_due() }
    }

    fn decision_due(&self) -> Option<Instant> {
        self.attribution.deadline().into_iter().chain(self.group_kill.deadline()).min()
    }

    pub fn is_caught_up(&self) -> bool {
        self.deadline().is_none() && !self.is_log_behind
    }

    /// Whether a kill has been counted or logged that is not yet reported.
    pub fn has_a_pending_kill(&self) -> bool {
        self.attribution.deadline().is_some()
    }

    pub fn is_log_behind(&self) -> bool {
        self.is_log_behind
    }

    pub fn read_log(&mut self) -> LogRead {
        let began = Instant::now();
        if self.decision_due().is_some_and(|due| due <= began) {
            self.request_scan(Reason::Routine);
        }
        let reason = self.requested.take();
        let read = self.kmsg.as_mut().map(|kmsg| kmsg.read(reason.is_some()));
        let batch = read.unwrap_or(Ok(Batch::default())).unwrap_or_else(|error| {
            log::info(&format!("no longer reading /dev/kmsg: {error}"));
            self.lost_log_at = self.kmsg.take().and_then(|kmsg| kmsg.next_sequence);
            Batch { has_gap: true, ..Batch::default() }
        });
        self.is_log_behind = batch.is_partial;
        LogRead { began, reason, batch }
    }

    pub fn scan(&mut self, LogRead { began, reason, batch }: LogRead, context: &Context) -> Scan {
        let mut scan = Scan { found: Vec::new(), logged: batch.entries.len() };
        if reason.is_none() && !batch.has_news() {
            return scan;
        }
        let known_cause = self.cause_of_all_recent_kills(&batch, began);
        let (observations, enricher) =
            (self.observe(context, began, reason, batch), Enricher::new(context));
        self.attribution.weigh(observations, &mut |finding| {
            scan.found.push(match finding {
                Finding::Kill(kill) => {
                    let (victim, killed_at) = enricher.victim(kill, known_cause);
                    Found::Victim { victim: Box::new(victim), killed_at }
                }
                Finding::KillsPerTask(shares) => Found::KillsPerTask(shares),
            });
        });
        scan
    }

    /// In a storm, nobody may know which line is ours. If all of them name a cgroup's limit, ours does too.
    fn cause_of_all_recent_kills(&mut self, batch: &Batch, now: Instant) -> Cause {
        for entry in &batch.entries {
            let cause = entry.details.victim.record.cause;
            let is_limit = cause.is_slurms_limit() || cause == Cause::CgroupLimit;
            *if is_limit { &mut self.latest_limit_kill } else { &mut self.latest_other_kill } =
                Some(now);
        }
        if batch.has_gap {
            self.latest_other_kill = Some(now);
        }
        let is_recent = |time: Option<Instant>| time.is_some_and(|it| now < it + LINE_WINDOW);
        let is_known = is_recent(self.latest_limit_kill)
            && !is_recent(self.latest_other_kill)
            && !batch.is_partial;
        if is_known { Cause::CgroupLimit } else { Cause::Unknown }
    }

    fn observe(
        &mut self,
        context: &Context,
        began: Instant,
        reason: Option<Reason>,
        batch: Batch,
    ) -> Observations<Details> {
        let is_last = reason == Some(Reason::LastChance);
        // On v1 each task has a counter to read, and a cancelled job's tasks all exit by SIGKILL.
        let is_uneventful = reason == Some(Reason::TaskExit)
            && self.oomkilled.is_none()
            && !batch.has_news()
            && self.attribution.deadline().is_none();
        let cgroups = context.cgroups.as_ref();
        let may_ask_proc = self.pids_match && self.counters.is_some();
        let locator =
            Locator { step: &context.step, cgroups, may_ask_proc, paths_match: self.paths_match };
        let logged = match self.group_kill.is_on() {
            true => self.group_kill.first_victims(batch.entries, batch.groups, &locator),
            false => batch.entries.into_iter().filter_map(|entry| locator.locate(entry)).collect(),
        };
        let listed = match &mut self.oomkilled {
            // The log comes first, since it knows more of each victim.
            Some(file) if !batch.is_partial || is_last => file.read(),
            _ => Vec::new(),
        };
        let mut counters = match &mut self.counters {
            Some(counters) if is_uneventful => counters.latest(),
            Some(counters) => counters.read(),
            None => Default::default(),
        };
        self.group_kill.hide_members(&mut counters);
        let has_risen = counters.rises.iter().any(|rise| rise.is_ok_and(|rise| rise > 0));
        let scan = ScanFacts {
            began,
            ended: Instant::now(),
            has_gap: batch.has_gap,
            is_caught_up: !batch.is_partial,
            details_may_come: self.kmsg.is_some() || self.oomkilled.is_some(),
            may_be_group: has_risen
                && !self.group_kill.is_on()
                && cgroups.is_some_and(StepCgroups::may_have_died_as_a_group),
            is_last,
        };
        Observations { logged, listed, counters, scan }
    }

    /// Whether the counters would show any kill that a task's pid could prove.
    pub fn counts_every_task(&self) -> bool {
        self.attribution.counts_every_task()
    }

    pub fn progress(&self) -> ScanProgress {
        let listed = self.oomkilled.iter().flat_map(|file| &file.seen);
        ScanProgress {
            next_sequence: self.kmsg.as_ref().map_or(self.lost_log_at, |kmsg| kmsg.next_sequence),
            listed: listed.map(|(&line, &count)| (line, count)).collect(),
            attribution: self.attribution.progress(),
            group_kill: self.group_kill.progress.clone(),
        }
    }

    /// Call it after the step's events so far, and before any scan.
    pub fn resume(&mut self, progress: ScanProgress) {
        if let Some(kmsg) = &mut self.kmsg {
            kmsg.next_sequence = progress.next_sequence;
        }
        if let Some(file) = &mut self.oomkilled {
            file.seen = progress.listed.into_iter().collect();
        }
        self.group_kill.progress = progress.group_kill;
        self.attribution.resume(progress.attribution, Instant::now());
    }
}
