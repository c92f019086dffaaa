//! Whose kill is it, and is it new? Pure: observations go in, and each proven kill comes out once.
//!
//! `D` stands for a victim's details, which are passed through unread.

mod bare_lines;
mod counts;
mod pairing;
mod tasks;
mod types;

pub use types::*;

use bare_lines::BareLines;
use counts::Claim;
use pairing::{Pairing, Side};
use serde::{Deserialize, Serialize};
use std::time::Instant;
use tasks::Tasks;

/// What has been reported, for another [`Attribution`] to go on from.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AttributionProgress {
    bare_lines: bare_lines::BareLineProgress,
    reported_tasks: Vec<u32>,
    unpaired: Vec<(u32, Side)>,
    first_victim: Option<u32>,
}

/// The latest victim that the kernel chose. `memory.oom.group` prints and counts it a second time.
#[derive(Clone, Copy, Debug)]
struct FirstVictim {
    pid: u32,
    cgroup: Option<CgroupId>,
    proof: Proof,
}

#[derive(Debug)]
pub struct Attribution<D> {
    identity: Identity,
    tasks: Tasks,
    bare_lines: BareLines<D>,
    /// `None` unless the step reads both the log and `/proc/oomkilled`.
    pairing: Option<Pairing>,
    first: Option<FirstVictim>,
    /// The first victim from before a handover, whose repeat the new parser cannot know as one.
    inherited_first: Option<u32>,
}

impl<D> Attribution<D> {
    pub fn new(identity: Identity, has_log_and_list: bool) -> Self {
        Self {
            identity,
            tasks: Tasks::new(identity.pids_match),
            bare_lines: BareLines::default(),
            pairing: has_log_and_list.then(Pairing::default),
            first: None,
            inherited_first: None,
        }
    }

    /// `owns_cgroup` says that no other task can be put in that cgroup.
    pub fn task_started(&mut self, id: u32, pid: u32, cgroup: Option<CgroupId>, owns_cgroup: bool) {
        self.tasks.start(id, pid, cgroup, owns_cgroup);
    }

    pub fn task_ended(&mut self, id: u32, pid: u32, by_sigkill: bool, at: Instant) {
        self.tasks.end(id, pid, by_sigkill, at);
    }

    pub fn cgroup_of_task(&self, pid: u32) -> Option<CgroupId> {
        self.tasks.cgroup_of(pid)
    }

    /// Whether the counters would show any kill that a task's pid could prove.
    pub fn counts_every_task(&self) -> bool {
        self.tasks.all_have_cgroups()
    }

    /// When to scan again, if something is undecided.
    pub fn deadline(&self) -> Option<Instant> {
        self.bare_lines.deadline()
    }

    pub fn progress(&self) -> AttributionProgress {
        AttributionProgress {
            bare_lines: self.bare_lines.progress(),
            reported_tasks: self.tasks.reported_pids(),
            unpaired: self.pairing.iter().flat_map(Pairing::unpaired).collect(),
            first_victim: self.first.map(|first| first.pid),
        }
    }

    /// Call it once the tasks are known, and before any scan.
    pub fn resume(&mut self, progress: AttributionProgress, now: Instant) {
        self.bare_lines.resume(progress.bare_lines, now);
        progress.reported_tasks.into_iter().for_each(|pid| self.tasks.mark_reported(pid));
        progress.unpaired.into_iter().for_each(|(pid, side)| self.note_seen_by(pid, side, now));
        self.inherited_first = progress.first_victim;
    }

    pub fn weigh(&mut self, observations: Observations<D>, found: &mut dyn FnMut(Finding<D>)) {
        let Observations { logged, listed, counters, scan } = observations;
        self.bare_lines.begin_scan(&counters, &scan);
        for kill in logged {
            if let Some(kill) = self.weigh_logged(kill, scan.began) {
                found(Finding::Kill(kill));
            }
        }
        for kill in listed {
            if let Some(kill) = self.weigh_listed(kill, scan.began) {
                found(Finding::Kill(kill));
            }
        }
        let pairing = &mut self.pairing;
        self.bare_lines.end_scan(&scan, &self.tasks, &mut |finding| {
            if let (Finding::Kill(Kill { pid: Some(pid), .. }), Some(pairing)) =
                (&finding, pairing.as_mut())
            {
                pairing.add(*pid, Side::Log, scan.began);
            }
            found(finding);
        });
        if scan.is_caught_up {
            self.tasks.settle_exits_before(scan.began);
            self.pairing.iter_mut().for_each(|pairing| pairing.expire(scan.began));
        }
    }

    fn weigh_logged(&mut self, mut kill: LoggedKill<D>, now: Instant) -> Option<Kill<D>> {
        if kill.chosen_at.is_some() {
            self.inherited_first = None;
        } else if self.inherited_first.take_if(|first| *first == kill.pid).is_some() {
            kill.part = GroupRole::Repeat;
        }
        if kill.part == GroupRole::First {
            self.first = None;
        }
        if kill.part != GroupRole::Repeat && self.was_seen_by(kill.pid, Side::List) {
            return None;
        }
        let Some((proof, cgroup)) = self.prove(&kill) else {
            let may_be_ours = kill.location == Location::Unknown
                && kill.uid.is_none_or(|uid| uid == self.identity.uid);
            if may_be_ours {
                self.bare_lines.hold(kill);
            } else if matches!(kill.location, Location::Observed(_)) {
                self.bare_lines.pass_over_a_line();
            }
            return None;
        };
        if kill.part == GroupRole::First {
            self.first = Some(FirstVictim { pid: kill.pid, cgroup, proof });
            self.bare_lines.is_repeat_booked = false;
        }
        let claim = cgroup.map(|cgroup| self.bare_lines.counts.claim(cgroup, kill.chosen_at, now));
        if claim == Some(Claim::ReportedWithoutDetails) {
            self.bare_lines.pass_over_a_line();
        }
        if kill.part == GroupRole::Repeat {
            self.bare_lines.is_repeat_booked = true;
            return None;
        }
        self.note_seen_by(kill.pid, Side::Log, now);
        if claim == Some(Claim::ReportedWithoutDetails) {
            return None;
        }
        let process = kill.tgid.unwrap_or(kill.pid);
        let relation = match self.tasks.logged_as(process) {
            Some(task) => {
                self.tasks.mark_reported(process);
                Relation::Task { id: task.id }
            }
            None if self.is_stepd(process) => Relation::Unknown,
            None => self.tasks.relation_in(cgroup, kill.tgid.is_some()),
        };
        Some(Kill { pid: Some(kill.pid), details: Some(kill.details), relation, proof })
    }

    /// What proves that a line is the step's, and which counter has it. The strongest proof comes first.
    fn prove(&self, kill: &LoggedKill<D>) -> Option<(Proof, Option<CgroupId>)> {
        if let Location::Logged(cgroup) = kill.location {
            return Some((Proof::CgroupPath, Some(cgroup)));
        }
        if let Some(first) =
            self.first.filter(|it| kill.part == GroupRole::Repeat && it.pid == kill.pid)
        {
            return Some((first.proof, first.cgroup));
        }
        if let Location::Observed(cgroup) = kill.location
            && self.bare_lines.counts.has_unreported(cgroup)
        {
            return Some((Proof::ProcAndCounter, Some(cgroup)));
        }
        let process = kill.tgid.unwrap_or(kill.pid);
        let usual_cgroup = match self.tasks.logged_as(process) {
            Some(task) => task.cgroup,
            None if self.is_stepd(process) => Some(CgroupId::STEP),
            None => return None,
        };
        Some((Proof::KnownPid, usual_cgroup.filter(|_| kill.location != Location::Outside)))
    }

    fn weigh_listed(&mut self, kill: OomKilledEntry<D>, now: Instant) -> Option<Kill<D>> {
        let OomKilledEntry { pid, mut details } = kill;
        if self.was_seen_by(pid, Side::Log) {
            return None;
        }
        let task = self.tasks.listed_as(pid);
        let cgroup = match task {
            Some(task) => task.cgroup,
            None => self.bare_lines.counts.only_unreported(),
        };
        if let Some(logged) = self.bare_lines.release(pid) {
            // The log knows more of a victim than the list does.
            details = logged;
        } else {
            self.note_seen_by(pid, Side::List, now);
            if self.bare_lines.claim_listed(cgroup, now) == Claim::ReportedWithoutDetails {
                return None;
            }
        }
        let relation = match task {
            Some(task) => {
                self.tasks.mark_reported(pid);
                Relation::Task { id: task.id }
            }
            None => self.tasks.relation_in(cgroup, false),
        };
        Some(Kill { pid: Some(pid), details: Some(details), relation, proof: Proof::JobContainer })
    }

    fn is_stepd(&self, pid: u32) -> bool {
        self.identity.pids_match && pid == self.identity.stepd_pid
    }

    /// Whether the other source has had this kill already.
    fn was_seen_by(&mut self, pid: u32, other: Side) -> bool {
        self.pairing.as_mut().is_some_and(|pairing| pairing.remove(pid, other))
    }

    fn note_seen_by(&mut self, pid: u32, side: Side, now: Instant) {
        if let Some(pairing) = &mut self.pairing {
            pairing.add(pid, side, now);
        }
    }
}
