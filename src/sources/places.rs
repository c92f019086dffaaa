//! Maps cgroup paths to the ledger's units, and kills to places.

use super::cgroup::{self, Tree};
use crate::ledger::{Place, Sighting};
use crate::step::Step;
use oomparse::cgroup::is_within;
use oomparse::{Kill, Printable, SlurmPath};
use oomreport::{Cause, Victim};
use std::collections::BTreeMap;

/// The cgroups that Slurm made for the step. Their names are never computed, only read.
#[derive(Debug)]
pub struct Places {
    pub tree: Tree,
    pub step: Vec<u8>,
    /// The first process's cgroup. Every limit of Slurm's is on it or above it.
    pub leaf: Vec<u8>,
    units: BTreeMap<Vec<u8>, usize>,
}

impl Places {
    pub fn new(tree: Tree, step: Vec<u8>, leaf: Vec<u8>) -> Self {
        Self { tree, units: BTreeMap::from([(step.clone(), 0)]), step, leaf }
    }

    pub fn job(&self) -> &[u8] {
        cgroup::ancestors(&self.step).nth(1).unwrap_or(&self.step)
    }

    /// Makes the cgroup a unit. False if it is one already.
    pub fn add(&mut self, cgroup: &[u8]) -> bool {
        let next = self.units.len();
        *self.units.entry(cgroup.to_vec()).or_insert(next) == next
    }

    pub fn unit(&self, path: &[u8]) -> Option<usize> {
        cgroup::ancestors(path).find_map(|each| self.units.get(each).copied())
    }
}

/// A kill of the log, copied out of the parser's buffers.
#[derive(Debug)]
pub struct Logged {
    sighting: Sighting,
    cgroup: Option<Vec<u8>>,
    group: Option<Vec<u8>>,
}

impl Logged {
    pub fn new(kill: &Kill<'_>) -> Self {
        let (pid, tgid, repeated) = (kill.pid, kill.tgid, kill.repeated);
        let victim = Victim::from_kill(kill);
        Self {
            sighting: Sighting { victim, pid, tgid, place: Place::Unknown, repeated },
            cgroup: kill.cgroup.map(Vec::from),
            group: kill.group.map(|group| group.cgroup.into()),
        }
    }

    /// `None` for another step's kill. With `observe`, `/proc` is asked about a bare line's pid.
    pub fn place(self, step: &Step, places: Option<&Places>, observe: bool) -> Option<Sighting> {
        let Self { mut sighting, cgroup, group } = self;
        let unit = |path: &[u8]| places?.unit(path);
        let is_foreign = |path: &[u8]| {
            let in_a_step = SlurmPath::parse(path).is_some_and(|path| path.step.is_some());
            in_a_step
                && unit(path).is_none()
                && (places.is_some() || step.cgroup_in(path).is_none())
        };
        if let Some(path) = cgroup {
            sighting.place = unit(&path).map_or(Place::Outside, Place::Logged);
            return (!is_foreign(&path)).then_some(sighting);
        }

        let is_ours = |group: &[u8]| {
            places.is_some_and(|it| unit(group).is_some() || is_within(&it.step, group))
        };
        if group.is_some_and(|group| !is_ours(&group)) {
            if sighting.repeated {
                return None;
            }
            // The line only follows another job's group, and must not show that job's figures.
            let Victim { record, facts, .. } = &mut sighting.victim;
            (record.limit_kb, *facts) = (None, Default::default());
            if matches!(record.cause, Cause::JobLimit | Cause::StepLimit) {
                record.cause = Cause::CgroupLimit;
            }
        }
        if observe && let Some((_, path)) = cgroup::of_process(sighting.pid) {
            if is_foreign(&path) {
                return None;
            }
            if let Some(unit) = unit(&path) {
                sighting.place = Place::Observed(unit);
                sighting.victim.record.cgroup = Some(Printable::new(&path).to_string());
            }
        }
        Some(sighting)
    }
}
