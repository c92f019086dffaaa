//! Where a victim of the kernel's log lived, by its report or else by `/proc`.

use super::details::Details;
use super::kmsg::LoggedVictim;
use crate::attribution::{CgroupId, GroupRole, Location, LoggedKill};
use crate::cgroups::{self, StepCgroups};
use crate::step::Step;
use oomparse::SlurmPath;
use oomparse::cgroup::is_within;

pub struct Locator<'a> {
    pub step: &'a Step,
    pub cgroups: Option<&'a StepCgroups>,
    /// The log's pids are those of our `/proc`, and there are counters to check it against.
    pub may_ask_proc: bool,
    /// The log's paths are those that we see. In a cgroup namespace they have a start that we cannot know.
    pub paths_match: bool,
}

impl Locator<'_> {
    /// `None` for another step's kill.
    pub fn locate(&self, mut entry: LoggedVictim) -> Option<LoggedKill<Details>> {
        let location = match &entry.cgroup {
            // Another container can have the same paths, so the counters must prove it.
            Some(path) if !self.paths_match && self.own_cgroup(path).is_some() => Location::Unknown,
            Some(path) if self.is_another_steps(path) => return None,
            Some(path) => self.id_of(path).map_or(Location::Outside, Location::Logged),
            None => self.locate_bare_line(&mut entry)?,
        };
        let LoggedVictim { pid, tgid, uid, group, is_repeat, chosen_at, details, .. } = entry;
        let part = match group {
            _ if is_repeat => GroupRole::Repeat,
            Some(_) => GroupRole::Member,
            None => GroupRole::First,
        };
        Some(LoggedKill { pid, tgid, uid, location, part, chosen_at, details })
    }

    fn locate_bare_line(&self, entry: &mut LoggedVictim) -> Option<Location> {
        if entry.group.as_ref().is_some_and(|group| !self.overlaps_the_step(group)) {
            if entry.is_repeat {
                return None;
            }
            // If it is ours after all, it only followed that group, and must not show its figures.
            entry.group = None;
            entry.details.drop_report();
        }
        if self.may_ask_proc
            && let Ok((_, path)) = cgroups::of_process(entry.pid)
        {
            if self.is_another_steps(&path) {
                return None;
            }
            if let Some(id) = self.id_of(&path) {
                entry.details.observed_cgroup = Some(path);
                return Some(Location::Observed(id));
            }
        }
        Some(Location::Unknown)
    }

    /// The id of a cgroup of the log's, if it is the step's or, in a cgroup namespace, may be.
    pub fn own_cgroup(&self, logged: &[u8]) -> Option<CgroupId> {
        match self.paths_match {
            true => self.id_of(logged),
            false => cgroups::ends(logged).find_map(|end| self.id_of(end)),
        }
    }

    /// Whether our own cgroup of that path has counted a kill.
    pub fn has_had_a_kill(&self, logged: &[u8]) -> bool {
        let kills = |it: &StepCgroups| it.hierarchy.kills(it.own_path_of(logged)?).ok();
        self.cgroups.and_then(kills) > Some(0)
    }

    fn id_of(&self, path: &[u8]) -> Option<CgroupId> {
        self.cgroups?.id_of(path)
    }

    fn is_another_steps(&self, path: &[u8]) -> bool {
        let is_in_a_step = SlurmPath::parse(path).is_some_and(|path| path.step.is_some());
        let may_be_ours = match self.cgroups {
            Some(cgroups) => cgroups.id_of(path).is_some(),
            None => self.step.cgroup_in(path).is_some(),
        };
        is_in_a_step && !may_be_ours
    }

    fn overlaps_the_step(&self, group: &[u8]) -> bool {
        self.cgroups.is_some_and(|it| match self.paths_match {
            true => it.id_of(group).is_some() || is_within(&it.step, group),
            false => it.own_path_of(group).is_some(),
        })
    }
}
