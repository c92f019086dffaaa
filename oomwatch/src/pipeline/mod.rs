//! One scan: from the sources, through the attribution, to the sinks. Nothing here blocks, except
//! for a short wait before a stop.
//!
//! Its owner calls `read_log`, then `learn` for each event that has come meanwhile, and then `scan`.
//! In that order, every task that the log can mention is known.

mod actions;
mod sampling;

use crate::alerts::Alerts;
use crate::attribution::{Attribution, Finding, Identity, Observations, Scan};
use crate::cgroups::{Headroom, StepCgroups};
use crate::checkpoint::{Checkpoint, Outgoing};
use crate::config::Config;
use crate::context::Context;
use crate::enrich::{Details, Enricher};
use crate::log;
use crate::namespaces;
use crate::protocol::SyncKind;
use crate::sinks::Sinks;
use crate::sources::counters::Counters;
use crate::sources::kmsg::{Batch, Interest, Kmsg, Position};
use crate::sources::location::Locator;
use crate::sources::oomkilled::OomKilledFile;
use crate::step::{Counter, Event, Step};
use actions::Actions;
use oomparse::SlurmPath;
use oomparse::cgroup::Version;
use std::time::Instant;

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

impl From<SyncKind> for Reason {
    fn from(kind: SyncKind) -> Self {
        if kind == SyncKind::Scan { Self::TaskExit } else { Self::Routine }
    }
}

/// The first half of a scan.
#[derive(Debug)]
pub struct LogRead {
    began: Instant,
    reason: Option<Reason>,
    batch: Batch,
}

/// What a scan came upon.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outcome {
    /// The log's kills, whoever's they are.
    pub logged: usize,
    pub reported: usize,
}

#[derive(Debug)]
pub struct Pipeline {
    context: Context,
    /// For each of the sampler's gauges.
    alerts: Vec<Alerts>,
    /// Only the monitor may start threads.
    is_monitors: bool,
    pids_match: bool,
    paths_match: bool,
    wants_counters: bool,
    kmsg: Option<Kmsg>,
    /// Where the log was given up, after an error.
    lost_log_at: Option<u64>,
    counters: Option<Counters>,
    oomkilled: Option<OomKilledFile>,
    attribution: Attribution<Details>,
    pub sinks: Sinks,
    actions: Actions,
    requested: Option<Reason>,
    is_log_behind: bool,
}

impl Pipeline {
    pub fn new(config: &Config, step: Step, log: Option<Position>) -> Self {
        let pids_match = namespaces::has_the_kernels_pids("self");
        let identity = Identity { uid: step.uid, stepd_pid: step.stepd_pid, pids_match };
        let oomkilled = step.container.map(|id| OomKilledFile::new(config.oomkilled.clone(), id));
        Self {
            attribution: Attribution::new(identity, log.is_some() && oomkilled.is_some()),
            sinks: Sinks::new(config, &step),
            context: Context::new(config, step),
            actions: Actions::default(),
            alerts: Vec::new(),
            is_monitors: false,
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

    pub fn learn(&mut self, event: Event) {
        match event {
            Event::Request { request } => self.set_request(request),
            Event::Cgroups { hierarchy, step, leaf } => {
                self.context.set_cgroups(StepCgroups::new(
                    hierarchy.clone(),
                    step.cgroup.clone(),
                    leaf,
                ));
                self.counters = self.wants_counters.then(|| Counters::new(hierarchy, step));
            }
            // The controller's word is better, since a job can inherit the variable.
            Event::Restarts { .. } if self.context.request.restarts.is_some() => {}
            Event::Restarts { count } => self.set_restarts(count),
            Event::TaskStarted { id, pid, counter } => self.start_task(id, pid, counter),
            Event::TaskEnded { id, pid, by_sigkill } => {
                self.context.running_tasks.remove(&pid);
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

    fn start_task(&mut self, id: u32, pid: u32, counter: Option<Counter>) {
        self.context.running_tasks.insert(pid);
        if let Some(sampler) = &mut self.context.sampler {
            sampler.note_task();
        }
        let mut cgroup = None;
        let mut owns_cgroup = self.context.step.task_count == 1;
        if let Some((cgroups, counter)) = self.context.cgroups.as_mut().zip(counter) {
            let id = cgroups.add(&counter.cgroup);
            cgroup = Some(id);
            owns_cgroup |= SlurmPath::parse(&counter.cgroup).is_some_and(|it| it.task.is_some());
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
        if self.requested.is_some() { Some(Instant::now()) } else { self.attribution.deadline() }
    }

    pub fn is_decided(&self) -> bool {
        self.deadline().is_none() && !self.is_log_behind
    }

    pub fn is_log_behind(&self) -> bool {
        self.is_log_behind
    }

    pub fn read_log(&mut self) -> LogRead {
        let began = Instant::now();
        if self.attribution.deadline().is_some_and(|deadline| deadline <= began) {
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

    /// Queues each new victim in the sinks. Nothing goes out before they are told to `send`.
    pub fn scan(&mut self, LogRead { began, reason, batch }: LogRead) -> Outcome {
        let mut outcome = Outcome { logged: batch.entries.len(), reported: 0 };
        if reason.is_none() && batch.entries.is_empty() && !batch.has_gap {
            return outcome;
        }
        let observations = self.observe(began, reason, batch);
        self.context.site.update();
        let enricher = Enricher::new(&self.context);
        let had_victims = self.sinks.has_victims();
        self.attribution.weigh(observations, &mut |finding| match finding {
            Finding::Kill(kill) => {
                outcome.reported += 1;
                let victim = enricher.victim(kill);
                self.sinks.add_victim(&victim);
                self.actions.note(&victim, &self.context);
            }
            Finding::Spread(shares) => self.sinks.add_spread(&shares),
        });
        self.act(!had_victims);
        if let Some(sampler) = &mut self.context.sampler
            && (outcome.reported > 0 || self.attribution.deadline().is_some())
        {
            sampler.note_kill();
        }
        outcome
    }

    fn observe(
        &mut self,
        began: Instant,
        reason: Option<Reason>,
        batch: Batch,
    ) -> Observations<Details> {
        let is_last = reason == Some(Reason::LastChance);
        // On v1 each task has a counter to read, and a cancelled job's tasks all exit by SIGKILL.
        let is_uneventful = reason == Some(Reason::TaskExit)
            && self.oomkilled.is_none()
            && batch.entries.is_empty()
            && !batch.has_gap
            && self.attribution.deadline().is_none();
        let cgroups = self.context.cgroups.as_ref();
        let may_ask_proc = self.pids_match && self.counters.is_some();
        let locator = Locator {
            step: &self.context.step,
            cgroups,
            may_ask_proc,
            paths_match: self.paths_match,
        };
        let logged = batch.entries.into_iter().filter_map(|entry| locator.locate(entry)).collect();
        let listed = match &mut self.oomkilled {
            // The log comes first, since it knows more of each victim.
            Some(file) if !batch.is_partial || is_last => file.read(),
            _ => Vec::new(),
        };
        let counters = match &mut self.counters {
            Some(counters) if is_uneventful => counters.latest(),
            Some(counters) => counters.read(),
            None => Default::default(),
        };
        let has_risen = counters.rises.iter().any(|rise| rise.is_ok_and(|rise| rise > 0));
        let scan = Scan {
            began,
            ended: Instant::now(),
            has_gap: batch.has_gap,
            is_caught_up: !batch.is_partial,
            details_may_come: self.kmsg.is_some() || self.oomkilled.is_some(),
            may_be_group: has_risen && cgroups.is_some_and(StepCgroups::may_have_died_as_a_group),
            is_last,
        };
        Observations { logged, listed, counters, scan }
    }

    pub fn log_interest(&self, now: Instant) -> Option<Interest<'_>> {
        self.kmsg.as_ref().map(|kmsg| kmsg.interest(now))
    }

    /// The step's cgroups, if their counters are a source.
    pub fn counted_cgroups(&self) -> Option<&StepCgroups> {
        self.counters.as_ref().and(self.context.cgroups.as_ref())
    }

    /// Whether `counters_stand_still` proves that the log has no kill of the step's.
    pub fn counters_see_every_kill(&self) -> bool {
        let is_whole = |StepCgroups { hierarchy, step, .. }: &StepCgroups| {
            hierarchy.version == Version::V1 || hierarchy.counts_descendants(step)
        };
        self.attribution.counts_every_task() && self.counted_cgroups().is_some_and(is_whole)
    }

    pub fn counters_stand_still(&self) -> bool {
        self.counters.as_ref().is_some_and(Counters::stand_still)
    }

    /// Leaves the log unread up to `later`, which then holds the old position.
    pub fn skip_log_to(&mut self, later: &mut Position) {
        if let Some(kmsg) = &mut self.kmsg {
            kmsg.skip_to(later);
        }
    }

    pub fn headroom(&self) -> Headroom {
        self.context.headroom()
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let listed = self.oomkilled.iter().flat_map(|file| &file.seen);
        Checkpoint {
            next_sequence: self.kmsg.as_ref().map_or(self.lost_log_at, |kmsg| kmsg.next_sequence),
            listed: listed.map(|(&line, &count)| (line, count)).collect(),
            attribution: self.attribution.progress(),
            sinks: self.sinks.progress(),
            outgoing: Outgoing::default(),
        }
    }

    /// Goes on from another's checkpoint. Call it after the step's events so far, and before any scan.
    pub fn resume(&mut self, checkpoint: Checkpoint) {
        if let Some(kmsg) = &mut self.kmsg {
            kmsg.next_sequence = checkpoint.next_sequence;
        }
        if let Some(file) = &mut self.oomkilled {
            file.seen = checkpoint.listed.into_iter().collect();
        }
        self.attribution.resume(checkpoint.attribution, Instant::now());
        self.sinks.resume(checkpoint.sinks);
        self.sinks.user.put_back(checkpoint.outgoing.lines);
    }
}
