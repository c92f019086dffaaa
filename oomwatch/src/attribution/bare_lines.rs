//! Proves bare lines by the counters, and reports the counts that no line explains.
//!
//! The kernel raises a counter, then prints the line, one kill at a time. So when the bare lines of
//! our user equal the counters' unexplained rise, they are ours, unless one is a stranger's and one
//! of ours has not been read yet. A short quiet, in which no counter moves, rules that out.

use super::counts::{Claim, Counts, ReportedCount};
use super::tasks::Tasks;
use super::types::{
    CgroupId, CounterReadings, Finding, GroupRole, Kill, LoggedKill, Proof, Relation, ScanFacts,
};
use crate::timing::{COUNTERS_QUIET, LINE_PATIENCE};
use serde::{Deserialize, Serialize};
use std::time::Instant;

/// A storm that goes on for more lines without a pause is reported by the counters alone.
const MAX_HELD: u64 = 512;

type Found<'a, D> = &'a mut dyn FnMut(Finding<D>);

/// Kills that each account for one count, in a cgroup that is not known.
#[derive(Debug)]
struct Candidates<D> {
    /// Bare lines of the job's user, which may be another job's.
    lines: Vec<LoggedKill<D>>,
    /// Kills that `/proc/oomkilled` has proven, and that have been reported.
    reported: u64,
}

impl<D> Default for Candidates<D> {
    fn default() -> Self {
        Self { lines: Vec::new(), reported: 0 }
    }
}

impl<D> Candidates<D> {
    fn count(&self) -> u64 {
        self.lines.len() as u64 + self.reported
    }
}

/// Candidates that equalled the rise, and wait out the quiet.
#[derive(Debug)]
struct Batch<D> {
    candidates: Candidates<D>,
    shares: Vec<(CgroupId, u64)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Trust {
    Sound,
    /// Lines were lost, or mixed with strangers'. None counts until every rise is accounted for.
    Broken,
}

/// A wait for the lines of the first `kills` that were counted.
#[derive(Clone, Copy, Debug)]
struct Wait {
    kills: u64,
    until: Instant,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BareLineProgress {
    ledger: Vec<ReportedCount>,
    reported_in_unknown_cgroups: u64,
    /// Lines had been read that were not yet reported. They cannot be read again.
    has_lost_lines: bool,
}

#[derive(Debug)]
pub struct BareLines<D> {
    pub counts: Counts,
    /// The second line of the latest group's first victim has been booked.
    pub is_repeat_booked: bool,
    unmatched: Candidates<D>,
    batches: Vec<Batch<D>>,
    /// When the counters will have stood still for long enough.
    quiet_at: Option<Instant>,
    /// A kill whose line has been read may be missing from the counts.
    are_counts_short: bool,
    trust: Trust,
    wait: Option<Wait>,
}

impl<D> Default for BareLines<D> {
    fn default() -> Self {
        Self {
            counts: Counts::default(),
            is_repeat_booked: false,
            unmatched: Candidates::default(),
            batches: Vec::new(),
            quiet_at: None,
            are_counts_short: false,
            trust: Trust::Sound,
            wait: None,
        }
    }
}

impl<D> BareLines<D> {
    pub fn deadline(&self) -> Option<Instant> {
        // Lines that lack nothing stay unmatched only after a scan that did not see everything.
        let is_unbatched = !self.unmatched.lines.is_empty() && self.wait.is_none();
        let quiet_at = self.quiet_at.filter(|_| !self.batches.is_empty() || is_unbatched);
        quiet_at.into_iter().chain(self.wait.map(|wait| wait.until)).min()
    }

    fn all_candidates(&self) -> impl Iterator<Item = &Candidates<D>> {
        self.batches.iter().map(|batch| &batch.candidates).chain([&self.unmatched])
    }

    pub fn progress(&self) -> BareLineProgress {
        BareLineProgress {
            ledger: self.counts.ledger(),
            reported_in_unknown_cgroups: self.all_candidates().map(|it| it.reported).sum(),
            has_lost_lines: self.trust == Trust::Broken
                || self.are_counts_short
                || self.all_candidates().any(|it| !it.lines.is_empty()),
        }
    }

    pub fn resume(&mut self, progress: BareLineProgress, now: Instant) {
        self.counts = Counts::resume(progress.ledger, now);
        self.unmatched.reported = progress.reported_in_unknown_cgroups;
        if progress.has_lost_lines {
            self.trust = Trust::Broken;
        }
    }

    pub fn begin_scan(&mut self, readings: &CounterReadings, scan: &ScanFacts) {
        if self.counts.update(readings, scan.ended) {
            self.quiet_at = Some(scan.ended + COUNTERS_QUIET);
        }
        self.are_counts_short = readings.step_has_moved || self.counts.has_unreadable();
        if scan.has_gap || self.counts.has_unreadable() {
            self.break_trust();
        }
    }

    /// Holds a bare line until the counters decide.
    pub fn hold(&mut self, line: LoggedKill<D>) {
        if self.trust == Trust::Sound {
            self.unmatched.lines.push(line);
        }
    }

    /// A line was not booked, since no count was free for it. If that count shows later, a stranger's
    /// line must not take it.
    pub fn pass_over_a_line(&mut self) {
        if self.are_counts_short {
            self.break_trust();
        }
    }

    /// Hands out the held line of a pid that another source has proven.
    pub fn release(&mut self, pid: u32) -> Option<D> {
        let batched = self.batches.iter_mut().map(|batch| &mut batch.candidates);
        for candidates in batched.chain([&mut self.unmatched]) {
            let is_it = |line: &LoggedKill<D>| line.pid == pid && line.part != GroupRole::Repeat;
            if let Some(index) = candidates.lines.iter().position(is_it) {
                candidates.reported += 1;
                return Some(candidates.lines.remove(index).details);
            }
        }
        None
    }

    /// ReportedCount a kill of `/proc/oomkilled`, whose cgroup may not be known.
    pub fn claim_listed(&mut self, cgroup: Option<CgroupId>, now: Instant) -> Claim {
        match cgroup {
            Some(cgroup) => self.counts.claim(cgroup, None, now),
            None if self.counts.absorb_late_kill() => Claim::ReportedWithoutDetails,
            None => {
                self.unmatched.reported += 1;
                Claim::New
            }
        }
    }

    pub fn end_scan(&mut self, scan: &ScanFacts, tasks: &Tasks, found: Found<'_, D>) {
        let held: u64 = self.all_candidates().map(Candidates::count).sum();
        let has_excess = self.unmatched.count() > self.counts.unexplained();
        if has_excess || held > MAX_HELD || self.counts.is_overbooked() {
            self.break_trust();
        }
        let is_quiet = self.quiet_at.is_some_and(|at| at <= scan.began);
        if scan.is_caught_up && is_quiet {
            for batch in std::mem::take(&mut self.batches) {
                self.confirm(batch, tasks, found);
            }
        }
        if scan.is_last {
            self.break_trust();
        }

        let (candidates, unexplained) = (self.unmatched.count(), self.counts.unexplained());
        let is_whole = scan.is_caught_up && !self.are_counts_short;
        match self.trust {
            Trust::Broken if candidates >= unexplained => self.write_off(scan, tasks, found),
            Trust::Sound if candidates == unexplained && candidates > 0 && is_whole => {
                self.start_batch();
            }
            _ => {}
        }
        if self.is_done_waiting(scan) {
            self.write_off(scan, tasks, found);
        }
    }

    /// In a storm some line is always on its way. Only the wait for the same kills runs out.
    fn is_done_waiting(&mut self, scan: &ScanFacts) -> bool {
        let kills = self.counts.total();
        let explained = kills - self.counts.unexplained() + self.unmatched.count();
        if self.wait.is_none_or(|wait| explained >= wait.kills) {
            self.wait =
                (explained < kills).then_some(Wait { kills, until: scan.ended + LINE_PATIENCE });
        }
        let Some(wait) = self.wait else { return false };
        let has_run_out =
            wait.until <= scan.began && (scan.is_caught_up || self.trust == Trust::Broken);
        has_run_out || scan.is_last || !scan.details_may_come
    }

    fn break_trust(&mut self) {
        self.unmatched.reported = self.all_candidates().map(|it| it.reported).sum();
        self.unmatched.lines.clear();
        self.batches.clear();
        self.counts.cancel_reservations();
        self.trust = Trust::Broken;
    }

    fn start_batch(&mut self) {
        let shares = self.counts.shares();
        shares.iter().for_each(|&(cgroup, kills)| self.counts.reserve(cgroup, kills));
        self.batches.push(Batch { candidates: std::mem::take(&mut self.unmatched), shares });
    }

    fn confirm(&mut self, batch: Batch<D>, tasks: &Tasks, found: Found<'_, D>) {
        let Batch { candidates: Candidates { mut lines, reported }, shares } = batch;
        shares.iter().for_each(|&(cgroup, kills)| self.counts.report_reserved(cgroup, kills));
        let cgroup = match shares[..] {
            [(only, _)] => Some(only),
            _ => None,
        };
        let are_all_new = reported == 0 && lines.iter().all(|line| line.part != GroupRole::Repeat);
        if cgroup.is_none() && are_all_new {
            let of_task = |&(cgroup, kills): &(_, u64)| Some((tasks.id_of_owner(cgroup)?, kills));
            found(Finding::KillsPerTask(shares.iter().filter_map(of_task).collect()));
        }
        self.is_repeat_booked |= lines.iter().any(|line| line.part == GroupRole::Repeat);
        lines.retain(|line| line.part != GroupRole::Repeat);
        for line in lines {
            found(Finding::Kill(Kill {
                pid: Some(line.pid),
                relation: tasks.relation_in(cgroup, line.tgid.is_some()),
                details: Some(line.details),
                proof: Proof::EqualCounts,
            }));
        }
    }

    /// Reports the unexplained counts without details. Once none is left, lines can be trusted again.
    fn write_off(&mut self, scan: &ScanFacts, tasks: &Tasks, found: Found<'_, D>) {
        let mut reported = std::mem::take(&mut self.unmatched).reported;
        let shares = self.counts.shares();
        // Nobody knows which cgroups the reported kills were in, and so which are left.
        let cgroups_are_known = reported == 0 || shares.len() == 1;
        let may_be_group = scan.may_be_group;
        let may_have_repeat = may_be_group && !self.is_repeat_booked;
        for (cgroup, unexplained) in shares {
            let known = reported.min(unexplained);
            reported -= known;
            let owner = tasks.id_of_owner(cgroup).filter(|_| cgroups_are_known);
            let relation = owner.map_or(Relation::Unknown, |id| Relation::InCgroupOf { id });
            for seen_at in self.counts.write_off(cgroup, known, may_have_repeat, scan) {
                let proof = Proof::CounterAlone { seen_at, may_be_group };
                found(Finding::Kill(Kill { pid: None, details: None, relation, proof }));
            }
        }
        let is_even = self.counts.unexplained() == 0;
        let kills = self.counts.total();
        self.wait = (!is_even).then_some(Wait { kills, until: scan.ended + LINE_PATIENCE });
        // Short counts may yet show kills whose lines have passed.
        self.trust = if is_even && !self.are_counts_short { Trust::Sound } else { Trust::Broken };
        if self.are_counts_short {
            self.unmatched.reported = reported;
        }
    }
}
