//! For each cgroup, the kills that the kernel has counted against those that have been reported.

use super::types::{CgroupId, CounterReadings, ScanFacts};
use crate::cgroups::ReadError;
use crate::timing::LINE_DELAY;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// How late a line can be, where no counter says whether it is a new kill.
const LATEST_LINE: Duration = Duration::from_secs(10);

const MAX_SIGHTINGS: usize = 1024;

/// What a proven kill turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    New,
    ReportedWithoutDetails,
}

/// The part of a count that outlives a handover.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ReportedCount {
    reported: u64,
    /// Of those, how many had no details. Their lines may still come.
    undetailed: u64,
    /// Its counter has failed once, so the step's counter, which includes it, stands for it.
    is_merged: bool,
}

#[derive(Clone, Debug, Default)]
struct Count {
    rise: u64,
    ledger: ReportedCount,
    /// Set aside for batches of bare lines.
    reserved: u64,
    /// Why the latest read failed.
    error: Option<ReadError>,
    /// When the rise was first seen at each value.
    sightings: VecDeque<(u64, Instant)>,
    moved_at: Option<Instant>,
    undetailed_at: Option<Instant>,
}

impl Count {
    fn unexplained(&self) -> u64 {
        self.rise.saturating_sub(self.ledger.reported + self.reserved)
    }

    fn raise_to(&mut self, rise: u64, now: Instant) {
        self.sightings.retain(|&(value, _)| value > self.ledger.reported);
        if rise > self.rise {
            self.rise = rise;
            self.moved_at = Some(now);
            if self.sightings.len() < MAX_SIGHTINGS {
                self.sightings.push_back((rise, now));
            }
        }
    }
}

#[derive(Debug, Default)]
pub struct Counts(Vec<Count>);

impl Counts {
    /// Returns whether a counter has moved.
    pub fn update(&mut self, readings: &CounterReadings, now: Instant) -> bool {
        let before = self.total();
        self.0.resize(readings.rises.len().max(self.0.len()), Count::default());
        let Some((&step, tasks)) = readings.rises.split_first() else { return false };
        for (index, &rise) in (1..).zip(tasks) {
            if readings.step_includes_tasks && step.is_ok() && rise.is_err() {
                self.merge_into_step(index);
            }
            let count = &mut self.0[index];
            count.error = rise.err();
            if !count.ledger.is_merged {
                count.raise_to(rise.unwrap_or(0), now);
            }
        }
        let mut own = step.unwrap_or(0);
        if readings.step_includes_tasks {
            own = own.saturating_sub(self.0[1..].iter().map(|count| count.rise).sum());
        }
        self.0[0].error = step.err();
        self.0[0].raise_to(own, now);
        self.total() != before
    }

    /// Else a kill there would be booked in one cgroup, and counted in another.
    fn merge_into_step(&mut self, index: usize) {
        let task = std::mem::take(&mut self.0[index]);
        self.0[index].ledger.is_merged = true;
        let step = &mut self.0[0];
        step.rise += task.rise;
        step.reserved += task.reserved;
        step.ledger.reported += task.ledger.reported;
        step.ledger.undetailed += task.ledger.undetailed;
        step.moved_at = step.moved_at.max(task.moved_at);
        step.undetailed_at = step.undetailed_at.max(task.undetailed_at);
    }

    /// The index of the count that has this cgroup's kills.
    fn index_for(&self, cgroup: CgroupId) -> Option<usize> {
        self.0.get(cgroup.0).map(|count| if count.ledger.is_merged { 0 } else { cgroup.0 })
    }

    fn count_for(&mut self, cgroup: CgroupId) -> Option<&mut Count> {
        self.index_for(cgroup).map(|index| &mut self.0[index])
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|count| count.rise).sum()
    }

    /// The kills that are counted, and neither reported nor reserved.
    pub fn unexplained(&self) -> u64 {
        self.0.iter().map(Count::unexplained).sum()
    }

    /// The same, by cgroup.
    pub fn shares(&self) -> Vec<(CgroupId, u64)> {
        let all = self.0.iter().enumerate().map(|(id, count)| (CgroupId(id), count.unexplained()));
        all.filter(|&(_, unexplained)| unexplained > 0).collect()
    }

    /// Whether a counter that could not be read may yet show more kills.
    pub fn has_unreadable(&self) -> bool {
        self.0
            .iter()
            .any(|count| count.error == Some(ReadError::Unreadable) && !count.ledger.is_merged)
    }

    pub fn has_unreported(&self, cgroup: CgroupId) -> bool {
        let count = self.index_for(cgroup).map(|index| &self.0[index]);
        count.is_some_and(|count| count.rise > count.ledger.reported)
    }

    /// The one cgroup that an unreported kill can have been in.
    pub fn only_unreported(&self) -> Option<CgroupId> {
        let mut ids = (0..self.0.len()).filter(|&id| self.0[id].rise > self.0[id].ledger.reported);
        let first = ids.next()?;
        (ids.next().is_none() && !self.has_unreadable()).then_some(CgroupId(first))
    }

    /// ReportedCount a proven kill. `chosen_at` is when its report was read, if it has one.
    pub fn claim(&mut self, cgroup: CgroupId, chosen_at: Option<Instant>, now: Instant) -> Claim {
        let Some(count) = self.count_for(cgroup) else { return Claim::New };
        let may_be_late = if count.error.is_none() {
            count.rise <= count.ledger.reported
        } else {
            // The kernel prints a report before it counts, so a later report is a later kill's.
            count.undetailed_at.is_some_and(|then| {
                now < then + LATEST_LINE && chosen_at.is_none_or(|chosen| chosen <= then)
            })
        };
        if may_be_late && count.ledger.undetailed > 0 {
            count.ledger.undetailed -= 1;
            return Claim::ReportedWithoutDetails;
        }
        count.ledger.reported += 1;
        Claim::New
    }

    /// Whether a kill in an unknown cgroup can only be one that was reported without details.
    pub fn absorb_late_kill(&mut self) -> bool {
        if self.0.iter().any(|count| count.rise > count.ledger.reported) {
            return false;
        }
        let count = self.0.iter_mut().find(|count| count.ledger.undetailed > 0);
        count.map(|count| count.ledger.undetailed -= 1).is_some()
    }

    pub fn reserve(&mut self, cgroup: CgroupId, kills: u64) {
        if let Some(count) = self.count_for(cgroup) {
            count.reserved += kills;
        }
    }

    pub fn report_reserved(&mut self, cgroup: CgroupId, kills: u64) {
        if let Some(count) = self.count_for(cgroup) {
            count.reserved -= kills;
            count.ledger.reported += kills;
        }
    }

    pub fn cancel_reservations(&mut self) {
        self.0.iter_mut().for_each(|count| count.reserved = 0);
    }

    /// Whether a proven kill has taken a count that was reserved for a bare line.
    pub fn is_overbooked(&self) -> bool {
        self.0.iter().any(|it| it.reserved > 0 && it.rise < it.ledger.reported + it.reserved)
    }

    /// ReportedCount a cgroup's unexplained kills, of which `known` have been reported. Returns when each
    /// of the others was first seen. One whose line may be on its way is left, unless none will be read.
    pub fn write_off(
        &mut self,
        cgroup: CgroupId,
        known: u64,
        may_have_repeat: bool,
        scan: &ScanFacts,
    ) -> Vec<Instant> {
        let now = scan.ended;
        let Some(count) = self.count_for(cgroup) else { return Vec::new() };
        let before = count.ledger.reported;
        let is_fresh = count.moved_at.is_some_and(|moved| now < moved + LINE_DELAY);
        let is_awaited = is_fresh && scan.details_may_come && !scan.is_last;
        let after = before + count.unexplained().saturating_sub(is_awaited.into()).max(known);
        // A group's first victim is counted twice, and any cgroup may be the one that had it.
        let repeats = u64::from(may_have_repeat && before < 2 && after >= 2);
        let seen_at = |kill| {
            let sighting = count.sightings.iter().find(|&&(rise, _)| rise > kill);
            sighting.map_or(now, |&(_, at)| at)
        };
        let times: Vec<_> = (before + known + repeats..after).map(seen_at).collect();
        count.ledger.reported = after;
        count.ledger.undetailed += times.len() as u64;
        count.undetailed_at = Some(now);
        times
    }

    pub fn ledger(&self) -> Vec<ReportedCount> {
        self.0.iter().map(|count| count.ledger).collect()
    }

    pub fn resume(ledger: Vec<ReportedCount>, now: Instant) -> Self {
        let count = |ledger| Count { ledger, undetailed_at: Some(now), ..Count::default() };
        Self(ledger.into_iter().map(count).collect())
    }
}
