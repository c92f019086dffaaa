//! Holds the counters against the victims told, and so proves bare lines or reports without them.
//!
//! The kernel raises a counter, then prints the line, one kill at a time. So when the bare lines of
//! our user equal the counters' unexplained rise, they are ours, unless one is a stranger's and one
//! of ours has not been read yet. A short quiet, in which no counter moves, rules that out.

use super::tasks::Tasks;
use super::{Evidence, Finding, Found};
use oomreport::{Record, Source, Victim};
use std::time::{Duration, Instant};

const QUIET: Duration = Duration::from_millis(50);
/// How long a counted kill waits for its line.
const PATIENCE: Duration = Duration::from_millis(150);
/// How many lines may be held. A storm that never pauses is then told by the counters alone.
const MAX_HELD: usize = 512;

#[derive(Clone, Copy, Debug, Default)]
struct Unit {
    rise: u64,
    told: u64,
    /// Set aside for batches.
    reserved: u64,
    /// How many have been told without details, so that a late line may be one of those.
    nameless: u64,
}

impl Unit {
    fn owed(&self) -> u64 {
        self.rise.saturating_sub(self.told + self.reserved)
    }
}

/// A kill that may account for one count, in a unit that is not known.
#[derive(Debug)]
struct Candidate {
    pid: u32,
    /// `None` if it has been told already.
    victim: Option<Victim>,
    /// It is surely ours.
    proven: bool,
}

/// Lines that equalled the rise, and wait out the quiet.
#[derive(Debug)]
struct Batch {
    lines: Vec<Candidate>,
    shares: Vec<(usize, u64)>,
}

#[derive(Debug, Default)]
pub struct Counts {
    units: Vec<Unit>,
    pending: Vec<Candidate>,
    batches: Vec<Batch>,
    /// When the counters will have stood still for long enough.
    ripe: Option<Instant>,
    /// Lines were lost or mixed with strangers'. None can be trusted until the counts are even again.
    doubtful: bool,
    /// Until when to wait for the lines of so many kills.
    waiting: Option<(Instant, u64)>,
}

impl Counts {
    pub fn update(&mut self, rises: &[u64], now: Instant) {
        if rises.iter().sum::<u64>() != self.total() {
            self.ripe = Some(now + QUIET);
        }
        self.units.resize(rises.len().max(self.units.len()), Unit::default());
        self.units.iter_mut().zip(rises).for_each(|(unit, &rise)| unit.rise = rise);
    }

    pub fn deadline(&self) -> Option<Instant> {
        // Lines that lack nothing are left pending only by a look that did not reach the log's end.
        let is_unbatched = !self.pending.is_empty() && self.waiting.is_none();
        let ripe = self.ripe.filter(|_| !self.batches.is_empty() || is_unbatched);
        ripe.into_iter().chain(self.waiting.map(|(until, _)| until)).min()
    }

    pub fn has_untold(&self, unit: usize) -> bool {
        self.units.get(unit).is_some_and(|unit| unit.rise > unit.told)
    }

    pub fn sole_untold(&self) -> Option<usize> {
        let mut untold = (0..self.units.len()).filter(|&unit| self.has_untold(unit));
        untold.next().filter(|_| untold.next().is_none())
    }

    /// Books a proven kill. False if it is one that was told without details.
    pub fn claim(&mut self, unit: usize) -> bool {
        let Some(unit) = self.units.get_mut(unit) else { return true };
        let is_late = unit.nameless > 0 && unit.rise <= unit.told;
        unit.told += u64::from(!is_late);
        !is_late
    }

    /// The same, for a kill whose unit may not be known.
    pub fn claim_in(&mut self, unit: Option<usize>, pid: u32) -> bool {
        if let Some(unit) = unit {
            return self.claim(unit);
        }
        let is_late = self.units.iter().any(|unit| unit.nameless > 0)
            && self.units.iter().all(|unit| unit.rise <= unit.told);
        if !is_late {
            self.pending.push(Candidate { pid, victim: None, proven: true });
        }
        !is_late
    }

    /// Holds a bare line until the counters decide.
    pub fn defer(&mut self, pid: u32, victim: Option<Victim>) {
        if !self.doubtful {
            self.pending.push(Candidate { pid, victim, proven: false });
        }
    }

    /// Hands out the held line of a pid that another source has proven.
    pub fn vouch_for(&mut self, pid: u32) -> Option<Victim> {
        let batched = self.batches.iter_mut().flat_map(|batch| &mut batch.lines);
        let line =
            batched.chain(&mut self.pending).find(|it| it.pid == pid && it.victim.is_some())?;
        line.proven = true;
        line.victim.take()
    }

    pub fn doubt(&mut self) {
        self.pending.extend(self.batches.drain(..).flat_map(|batch| batch.lines));
        self.pending.retain(|line| line.proven);
        self.units.iter_mut().for_each(|unit| unit.reserved = 0);
        self.doubtful = true;
    }

    fn total(&self) -> u64 {
        self.units.iter().map(|unit| unit.rise).sum()
    }

    fn owed(&self) -> u64 {
        self.units.iter().map(Unit::owed).sum()
    }

    fn shares(&self) -> Vec<(usize, u64)> {
        self.units.iter().map(Unit::owed).enumerate().filter(|&(_, owed)| owed > 0).collect()
    }

    pub fn settle(&mut self, evidence: &Evidence, tasks: &Tasks, found: Found<'_>) {
        let overdrawn = |unit: &Unit| unit.reserved > 0 && unit.rise < unit.told + unit.reserved;
        let lines = self.pending.len();
        let held = lines + self.batches.iter().map(|batch| batch.lines.len()).sum::<usize>();
        if lines as u64 > self.owed() || held > MAX_HELD || self.units.iter().any(overdrawn) {
            self.doubt();
        }
        if evidence.caught_up && self.ripe.is_some_and(|ripe| ripe <= evidence.began) {
            for batch in std::mem::take(&mut self.batches) {
                self.confirm(batch, tasks, found);
            }
        }
        if evidence.last {
            self.doubt();
        }

        let (lines, owed) = (self.pending.len() as u64, self.owed());
        if self.doubtful && lines >= owed {
            self.tell_without_details(evidence, tasks, found);
        } else if !self.doubtful && lines == owed && owed > 0 && evidence.caught_up {
            let (lines, shares) = (std::mem::take(&mut self.pending), self.shares());
            shares.iter().for_each(|&(unit, count)| self.units[unit].reserved += count);
            self.batches.push(Batch { lines, shares });
        }

        // In a storm some line is always on its way. Only waiting for the same kills runs out.
        let total = self.total();
        let explained = total - self.owed() + self.pending.len() as u64;
        if self.waiting.is_none_or(|(_, awaited)| explained >= awaited) {
            self.waiting = (explained < total).then_some((evidence.ended + PATIENCE, total));
        }
        let Some((until, _)) = self.waiting else { return };
        let has_run_out = until <= evidence.began && (evidence.caught_up || self.doubtful);
        if has_run_out || evidence.last || !evidence.details_may_come {
            self.tell_without_details(evidence, tasks, found);
        }
    }

    fn confirm(&mut self, batch: Batch, tasks: &Tasks, found: Found<'_>) {
        for &(unit, count) in &batch.shares {
            self.units[unit].reserved -= count;
            self.units[unit].told += count;
        }
        let unit = Some(batch.shares[0].0).filter(|_| batch.shares.len() == 1);
        if unit.is_none() && batch.lines.iter().all(|line| line.victim.is_some()) {
            let of_task = |&(unit, count): &(usize, u64)| Some((tasks.id_of_unit(unit)?, count));
            found(Finding::Spread(batch.shares.iter().filter_map(of_task).collect()));
        }
        for mut victim in batch.lines.into_iter().filter_map(|line| line.victim) {
            tasks.attribute(&mut victim.record, None, unit);
            found(Finding::Victim(victim));
        }
    }

    /// Evens the counts.
    fn tell_without_details(&mut self, evidence: &Evidence, tasks: &Tasks, found: Found<'_>) {
        let mut told_already = self.pending.drain(..).filter(|line| line.proven).count() as u64;
        let shares = self.shares();
        // Nobody knows which units those came from, and so which are left.
        let units_are_known = told_already == 0 || shares.len() == 1;
        for (index, owed) in shares {
            let unit = &mut self.units[index];
            let mut count = owed.saturating_sub(told_already);
            told_already -= owed - count;
            // A group's first victim is counted twice, and any unit may be the one that had it.
            if evidence.grouped && unit.told < 2 && unit.told + owed >= 2 {
                count = count.saturating_sub(1);
            }
            (unit.told, unit.nameless) = (unit.told + owed, unit.nameless + count);

            let mut record = Record::default();
            record.source = Source::Counters;
            tasks.attribute(&mut record, None, Some(index).filter(|_| units_are_known));
            let mut victim = Victim::from(record);
            victim.facts.uncounted = evidence.grouped;
            (0..count).for_each(|_| found(Finding::Victim(victim.clone())));
        }
        (self.doubtful, self.waiting) = (false, None);
    }
}
