//! One look: from the sources, through the ledger, to the outputs.

use crate::circumstances::Circumstances;
use crate::inbox::{Event, Inbox};
use crate::ledger::{Evidence, Finding, Ledger};
use crate::output::Outputs;
use crate::room::Room;
use crate::settings::Settings;
use crate::slurm::log;
use crate::sources::counters::Counters;
use crate::sources::kmsg::{Kmsg, News};
use crate::sources::oomkilled::OomKilledFile;
use crate::sources::places::{Logged, Places};
use crate::step::{Request, Step};
use oomparse::SlurmPath;
use std::path::Path;
use std::time::Instant;

/// The kernel gives its initial pid namespace this fixed inode number.
const INITIAL_PID_NAMESPACE: &str = "pid:[4026531836]";

/// Why the sources are looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    /// Something woke the watcher. The other sources are read only if the log has a kill.
    Woken,
    /// The counters may have risen.
    Bell,
    /// A hook asked.
    Hook,
    /// Whatever is undecided must be decided now.
    Last,
}

#[derive(Debug)]
pub struct Engine {
    step: Step,
    request: Request,
    pids_match: bool,
    pub kmsg: Option<Kmsg>,
    oomkilled: Option<OomKilledFile>,
    pub places: Option<Places>,
    wants_counters: bool,
    pub counters: Option<Counters>,
    ledger: Ledger,
    pub outputs: Outputs,
    pub room: Room,
    behind: bool,
}

impl Engine {
    pub fn new(settings: &Settings, step: Step, oomkilled: Option<OomKilledFile>) -> Self {
        let kmsg = settings.sources.kmsg.then(Kmsg::open).and_then(|opened| {
            opened.map_err(|error| log::verbose(&format!("not using /dev/kmsg: {error}"))).ok()
        });
        let pids_match = match std::fs::read_link("/proc/self/ns/pid") {
            Ok(namespace) => namespace == Path::new(INITIAL_PID_NAMESPACE),
            // Kernels from before pid namespaces were visible have no such link.
            Err(_) => Path::new("/proc/self").exists(),
        };
        Self {
            ledger: Ledger::new(step.uid, pids_match, oomkilled.is_some()),
            outputs: Outputs::new(settings, &step),
            step,
            request: Request::default(),
            pids_match,
            kmsg,
            oomkilled,
            places: None,
            wants_counters: settings.sources.counters,
            counters: None,
            room: Room::default(),
            behind: false,
        }
    }

    /// When a victim that is not decided yet needs another look.
    pub fn undecided_until(&self) -> Option<Instant> {
        self.ledger.deadline()
    }

    /// Whether the last look left some of the log unread.
    pub fn is_behind(&self) -> bool {
        self.behind
    }

    pub fn look(&mut self, inbox: &Inbox, reason: Reason) {
        let is_timed = self.undecided_until().is_some_and(|at| at <= Instant::now());
        if reason == Reason::Bell || (reason == Reason::Woken && is_timed) {
            self.room.wait(|| inbox.is_awaited());
        }
        let began = Instant::now();
        let is_due = reason > Reason::Woken || is_timed;
        let (logged, gap, caught_up) = self.read_log(inbox, is_due);
        self.behind = !caught_up;
        // Even a kill that looks foreign: in a cgroup namespace the log has other paths than we do.
        let has_kills = !logged.is_empty();
        if has_kills {
            // Again: the job may have filled up while another job's report was read.
            self.room.wait(|| inbox.is_awaited());
        }
        // After the log, so that every task that it can mention is known.
        inbox.take_events().into_iter().for_each(|event| self.learn(event));

        let observe = self.pids_match && self.counters.is_some();
        let place = |kill: Logged| kill.place(&self.step, self.places.as_ref(), observe);
        let logged: Vec<_> = logged.into_iter().filter_map(place).collect();
        if is_due || gap || has_kills {
            let mut listed = Vec::new();
            if let Some(file) = &mut self.oomkilled {
                file.read(|victim| listed.push(victim));
            }
            let rises = self.counters.as_mut().map(|it| it.read().to_vec());
            let rises = rises.unwrap_or_default();
            let any_rose = rises.iter().any(|&rise| rise > 0);
            self.weigh(Evidence {
                began,
                logged,
                gap,
                caught_up,
                listed,
                rises,
                ended: Instant::now(),
                details_may_come: self.kmsg.is_some() || self.oomkilled.is_some(),
                grouped: any_rose
                    && self.places.as_ref().is_some_and(|it| it.tree.dies_in_a_group(&it.leaf)),
                last: reason == Reason::Last,
            });
        }
        if caught_up {
            self.ledger.caught_up(began);
        }
        self.outputs.send();
    }

    fn read_log(&mut self, inbox: &Inbox, urgent: bool) -> (Vec<Logged>, bool, bool) {
        let (mut logged, mut gap) = (Vec::new(), false);
        let outcome = self.kmsg.as_mut().map_or(Ok(true), |kmsg| {
            kmsg.drain(urgent, |news| match news {
                News::Kill(kill) => logged.push(Logged::new(kill)),
                News::Report => self.room.wait(|| inbox.is_awaited()),
                News::Gap => gap = true,
            })
        });
        let caught_up = outcome.unwrap_or_else(|error| {
            log::info(&format!("no longer reading /dev/kmsg: {error}"));
            (self.kmsg, gap) = (None, true);
            true
        });
        (logged, gap, caught_up)
    }

    fn weigh(&mut self, evidence: Evidence) {
        let circumstances = Circumstances::new(&self.step, self.request, self.places.as_ref());
        self.ledger.weigh(evidence, &mut |finding| match finding {
            Finding::Victim(mut victim) => {
                circumstances.add_to(&mut victim);
                self.outputs.victim(&victim);
            }
            Finding::Spread(shares) => self.outputs.spread(&shares),
        });
    }

    fn learn(&mut self, event: Event) {
        match event {
            Event::Request(request) => self.request = request,
            Event::Risen => self.counters.iter_mut().for_each(Counters::expect_a_rise),
            Event::Cgroups { tree, step, leaf } => {
                self.places = Some(Places::new(tree.clone(), step.cgroup.clone(), leaf));
                self.counters = self.wants_counters.then(|| Counters::new(tree, step));
            }
            Event::TaskStarted { id, pid, counter } => {
                let (mut unit, mut owns_unit) = (None, self.step.task_count == 1);
                if let Some((places, counter)) = self.places.as_mut().zip(counter) {
                    let is_new = places.add(&counter.cgroup);
                    unit = places.unit(&counter.cgroup);
                    owns_unit |=
                        SlurmPath::parse(&counter.cgroup).is_some_and(|it| it.task.is_some());
                    if let Some(counters) = self.counters.as_mut().filter(|_| is_new) {
                        counters.add(counter);
                    }
                }
                self.ledger.task_started(id, pid, unit, owns_unit);
            }
            Event::TaskEnded { id, pid, by_sigkill, is_listed, at } => {
                self.ledger.task_ended(id, pid, by_sigkill.then_some(at), is_listed)
            }
        }
    }
}
