//! Whose kill is it, and is it new? Pure: evidence goes in, and each proven victim comes out once.
//!
//! A unit is a cgroup with a counter. Unit 0 is the step outside its tasks' cgroups.

mod counts;
mod tasks;

use counts::Counts;
use oomreport::Victim;
use std::collections::HashMap;
use std::time::Instant;
use tasks::Tasks;

/// Where a victim of the kernel's log lived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// In this unit, by the path in its report.
    Logged(usize),
    /// In this unit, by `/proc` a moment later. The pid may have been reused, so a count must agree.
    Observed(usize),
    /// In no step of Slurm's.
    Outside,
    Unknown,
}

/// A `Killed process` line that is not known to be another step's.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub victim: Victim,
    pub pid: u32,
    pub tgid: Option<u32>,
    pub place: Place,
    /// `memory.oom.group` printed and counted it a second time.
    pub repeated: bool,
}

/// One look at the sources, which were read in the order of these fields.
#[derive(Debug)]
pub struct Evidence {
    pub began: Instant,
    pub logged: Vec<Sighting>,
    /// The log lost records.
    pub gap: bool,
    /// The log was read to its end.
    pub caught_up: bool,
    /// New victims of `/proc/oomkilled`.
    pub listed: Vec<Victim>,
    /// Each unit's rise. Empty without counters.
    pub rises: Vec<u64>,
    pub ended: Instant,
    /// Another source may yet name a victim that the counters have.
    pub details_may_come: bool,
    /// The step's cgroups have `memory.oom.group` set.
    pub grouped: bool,
    /// There will be no later look.
    pub last: bool,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "passed on at once, never stored")]
pub enum Finding {
    Victim(Victim),
    /// How many each task lost, of the next victims, whose pids cannot be tied to a task.
    Spread(Vec<(u32, u64)>),
}

type Found<'a> = &'a mut dyn FnMut(Finding);

#[derive(Debug)]
pub struct Ledger {
    uid: u32,
    tasks: Tasks,
    counts: Counts,
    /// The latest victim that was not a group's member, and its unit.
    first: Option<(u32, Option<usize>)>,
    /// Per pid, how many more the log has told than `/proc/oomkilled`. `None` without that file.
    balance: Option<HashMap<u32, i32>>,
}

impl Ledger {
    /// `pids_match` is false in a pid namespace, where the kernel logs other pids than Slurm knows.
    pub fn new(uid: u32, pids_match: bool, has_oomkilled: bool) -> Self {
        let balance = has_oomkilled.then(HashMap::new);
        Self { uid, tasks: Tasks::new(pids_match), counts: Counts::default(), first: None, balance }
    }

    /// `owns_unit` says that no other task can be put in that unit.
    pub fn task_started(&mut self, id: u32, pid: u32, unit: Option<usize>, owns_unit: bool) {
        self.tasks.start(id, pid, unit, owns_unit);
    }

    pub fn task_ended(
        &mut self,
        id: u32,
        pid: u32,
        sigkilled_at: Option<Instant>,
        is_listed: bool,
    ) {
        self.tasks.end(id, pid, sigkilled_at, is_listed);
    }

    /// When to look again, if something is undecided.
    pub fn deadline(&self) -> Option<Instant> {
        self.counts.deadline()
    }

    pub fn weigh(&mut self, mut evidence: Evidence, found: Found<'_>) {
        self.counts.update(&evidence.rises, evidence.ended);
        if evidence.gap {
            self.counts.doubt();
        }
        for sighting in std::mem::take(&mut evidence.logged) {
            self.logged(sighting, found);
        }
        for victim in std::mem::take(&mut evidence.listed) {
            self.listed(victim, found);
        }
        self.counts.settle(&evidence, &self.tasks, &mut |finding| {
            if let (Finding::Victim(victim), Some(balance)) = (&finding, &mut self.balance)
                && let Some(pid) = victim.record.pid
            {
                *balance.entry(pid).or_default() += 1;
            }
            found(finding);
        });
    }

    /// The log has been read to its end, in a look that began then.
    pub fn caught_up(&mut self, began: Instant) {
        self.tasks.settle_exits_before(began);
    }

    fn logged(&mut self, sighting: Sighting, found: Found<'_>) {
        let Sighting { mut victim, pid, tgid, place, repeated } = sighting;
        if !repeated && self.other_source_told(pid, 1) {
            return;
        }
        let first = self.first.filter(|&(first, _)| repeated && first == pid);
        if victim.facts.group.is_none() {
            self.first = None;
        }
        let own = self.tasks.with_pid(tgid.unwrap_or(pid));
        let unit = match (place, first, own) {
            (Place::Logged(unit), ..) => Some(unit),
            (_, Some((_, unit)), _) => unit,
            (Place::Observed(unit), ..) if self.counts.has_untold(unit) => Some(unit),
            (Place::Outside, _, Some(_)) => None,
            (_, _, Some(task)) => task.unit,
            (Place::Unknown, ..) if victim.record.uid.is_none_or(|uid| uid == self.uid) => {
                return self.counts.defer(pid, (!repeated).then_some(victim));
            }
            _ => return,
        };
        if victim.facts.group.is_none() {
            self.first = Some((pid, unit));
        }
        let is_new = unit.is_none_or(|unit| self.counts.claim(unit));
        if !repeated {
            self.add_to_balance(pid, 1);
        }
        if is_new && !repeated {
            self.tasks.attribute(&mut victim.record, own, unit);
            self.tasks.note(&victim.record);
            found(Finding::Victim(victim));
        }
    }

    fn listed(&mut self, mut victim: Victim, found: Found<'_>) {
        let Some(pid) = victim.record.pid.filter(|&pid| !self.other_source_told(pid, -1)) else {
            return;
        };
        self.add_to_balance(pid, -1);
        let own = self.tasks.listed_with_pid(pid);
        let unit = own.map_or_else(|| self.counts.sole_untold(), |task| task.unit);
        if let Some(logged) = self.counts.vouch_for(pid) {
            victim = logged;
            self.add_to_balance(pid, 1);
        } else if !self.counts.claim_in(unit, pid) {
            return;
        }
        self.tasks.attribute(&mut victim.record, own, unit);
        self.tasks.note(&victim.record);
        found(Finding::Victim(victim));
    }

    /// If so, the two sightings cancel out, and the pid can come round again.
    fn other_source_told(&mut self, pid: u32, side: i32) -> bool {
        let balance = self.balance.as_ref().and_then(|balance| balance.get(&pid));
        let told = balance.is_some_and(|balance| balance.signum() == -side);
        if told {
            self.add_to_balance(pid, side);
        }
        told
    }

    fn add_to_balance(&mut self, pid: u32, side: i32) {
        if let Some(balance) = &mut self.balance {
            *balance.entry(pid).or_default() += side;
        }
    }
}
