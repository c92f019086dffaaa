//! The stop's own group kill: the plugin has set `memory.oom.group` on each task's cgroup.
//!
//! The kernel then kills a task's other processes along with its victim. Their deaths are our doing. So this
//! takes them out of the log and the counters, and the attribution sees only each task's first victim.
//!
//! The kernel prints that victim's line, the cgroup's path, and then a line for each process, oldest first.

use super::details::Details;
use super::kmsg::{GroupLine, LoggedVictim};
use super::location::Locator;
use crate::attribution::{CgroupId, CounterReadings, GroupRole, Location, LoggedKill};
use crate::context::Context;
use crate::timing::LINE_PATIENCE;
use oomreport::Victim;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Instant;

/// A dying process's other threads can still fault in a few pages.
const LAST_PAGES_KB: u64 = 256;

/// What tells a process's lines from those of others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Signature {
    thread: u32,
    total_vm_kb: Option<u64>,
    anon_kb: Option<u64>,
    /// The report's table has it as a process, and so it is no other process's thread.
    is_a_process: bool,
}

impl Signature {
    fn of(entry: &LoggedVictim) -> Self {
        let Victim { record, facts } = &*entry.details.victim;
        let is_a_process = facts.processes.iter().any(|it| it.pid == entry.pid);
        Self {
            thread: entry.pid,
            total_vm_kb: record.total_vm_kb,
            anon_kb: record.anon_rss_kb,
            is_a_process,
        }
    }

    /// Once its main thread has ended, the kernel names a process by another.
    fn may_be_a_thread_of(&self, first: &Self) -> bool {
        let gain_kb = self.anon_kb.zip(first.anon_kb).and_then(|(now, then)| now.checked_sub(then));
        !self.is_a_process
            && self.total_vm_kb == first.total_vm_kb
            && gain_kb.is_some_and(|kb| kb <= LAST_PAGES_KB)
    }
}

/// Whether the kernel has met the first victim again, on its way through the cgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum SecondLine {
    #[default]
    NotSeen,
    /// The latest line has its sizes, and another thread's id. It may yet turn out to be another job's.
    Probable,
    Seen,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupKillProgress {
    /// The cgroups that the kernel has begun to empty.
    emptied: BTreeSet<usize>,
    /// Of the log's latest kill, whoever's it was.
    latest: Option<Signature>,
    /// The first victim of the cgroup that is being emptied, while that is one of ours.
    first: Option<Signature>,
    second_line: SecondLine,
}

#[derive(Debug, Default)]
pub struct GroupKill {
    cgroups: BTreeSet<CgroupId>,
    pub progress: GroupKillProgress,
    /// The latest line, unless the attribution has got it.
    withheld: Option<LoggedKill<Details>>,
    /// The rest of the kernel's lines are awaited until then.
    awaits_until: Option<Instant>,
}

impl GroupKill {
    pub fn add(&mut self, cgroup: CgroupId) {
        self.cgroups.insert(cgroup);
    }

    pub fn is_on(&self) -> bool {
        !self.cgroups.is_empty()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.awaits_until
    }

    /// Whether the victim still had its memory when every older process of its task had been signalled.
    /// Its parents, up to the script, are older. So none of them has seen its end.
    ///
    /// That says nothing of other tasks, which may be waiting for the victim too.
    pub fn was_in_time(&self, context: &Context) -> bool {
        context.step.task_count == 1 && self.progress.second_line != SecondLine::NotSeen
    }

    /// Each task's counter shows at most its first victim. `readings` are those of v2.
    pub fn hide_members(&self, readings: &mut CounterReadings) {
        let mut hidden = 0;
        for id in &self.cgroups {
            if let Some(Ok(rise @ 1..)) = readings.rises.get_mut(id.0) {
                hidden += std::mem::replace(rise, 1) - 1;
            }
        }
        if let Some(Ok(step)) = readings.rises.first_mut() {
            *step = step.saturating_sub(hidden);
        }
    }

    /// The lines that are for the attribution.
    pub(crate) fn first_victims(
        &mut self,
        entries: Vec<LoggedVictim>,
        groups: Vec<GroupLine>,
        locator: &Locator<'_>,
    ) -> Vec<LoggedKill<Details>> {
        let now = Instant::now();
        self.awaits_until.take_if(|until| *until <= now);
        let (mut kept, mut groups) = (Vec::new(), groups.into_iter().peekable());
        for (place, entry) in entries.into_iter().map(Some).chain([None]).enumerate() {
            while let Some(group) = groups.next_if(|it| it.place <= place) {
                let cgroup =
                    locator.own_cgroup(&group.cgroup).filter(|id| self.cgroups.contains(id));
                // In a cgroup namespace, another container can have the same path.
                let is_proven =
                    |_: &CgroupId| locator.paths_match || locator.has_had_a_kill(&group.cgroup);
                kept.extend(self.take_group(cgroup.filter(is_proven), &group));
            }
            kept.extend(entry.and_then(|it| self.take_line(it, locator)));
        }
        if self.progress.second_line == SecondLine::Seen {
            self.awaits_until = None;
        }
        kept
    }

    /// `cgroup` is `None` if it is not one of ours.
    fn take_group(
        &mut self,
        cgroup: Option<CgroupId>,
        line: &GroupLine,
    ) -> Option<LoggedKill<Details>> {
        let progress = &mut self.progress;
        if progress.second_line == SecondLine::Probable {
            progress.second_line =
                if line.follows_a_kill { SecondLine::NotSeen } else { SecondLine::Seen };
        }
        let cgroup = cgroup.filter(|id| progress.emptied.insert(id.0));
        let cgroup = cgroup.filter(|_| line.follows_a_kill);
        progress.first = progress.latest.take().filter(|_| cgroup.is_some());
        let withheld = self.withheld.take();
        let location = Location::Logged(cgroup?);
        self.awaits_until = Some(Instant::now() + LINE_PATIENCE);
        let mut kill = withheld?;
        // The parser may have taken it for a member of the group before.
        kill.details.drop_report();
        Some(LoggedKill { location, part: GroupRole::First, ..kill })
    }

    fn take_line(
        &mut self,
        mut entry: LoggedVictim,
        locator: &Locator<'_>,
    ) -> Option<LoggedKill<Details>> {
        let (signature, has_report) = (Signature::of(&entry), entry.cgroup.is_some());
        let progress = &mut self.progress;
        progress.first.take_if(|_| has_report);
        progress.latest = Some(signature);
        progress.second_line = match progress.first {
            _ if progress.second_line != SecondLine::NotSeen => SecondLine::Seen,
            Some(first) if first.thread == signature.thread => SecondLine::Seen,
            Some(first) if signature.may_be_a_thread_of(&first) => SecondLine::Probable,
            _ => SecondLine::NotSeen,
        };
        self.withheld = None;
        if entry.group.take().is_some() | std::mem::take(&mut entry.is_repeat) {
            entry.details.drop_report();
        }
        let kill = locator.locate(entry)?;
        let is_for_the_attribution = match kill.location {
            Location::Logged(id) | Location::Observed(id) => !progress.emptied.contains(&id.0),
            // slurmstepd is in no task's cgroup. The first victim of a task is known by the line that follows.
            Location::Unknown | Location::Outside => {
                has_report || kill.pid == locator.step.stepd_pid
            }
        };
        if !is_for_the_attribution {
            self.withheld = Some(kill);
            return None;
        }
        if kill.location != Location::Unknown && kill.location != Location::Outside {
            self.awaits_until = Some(Instant::now() + LINE_PATIENCE);
        }
        Some(kill)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cgroups::{Hierarchy, StepCgroups};
    use crate::step::Step;
    use oomparse::cgroup::Version;

    const STEP: &str = "/slurmstepd.scope/job_7/step_batch";

    /// Each word is `ours` or `theirs` for a group's line, or `THREAD:ANON_KB` for a kill's.
    fn has_a_second_line(log: &str) -> bool {
        let task = format!("{STEP}/user/task_0").into_bytes();
        let mut cgroups =
            StepCgroups::new(Hierarchy::find(Version::V2, b"/"), STEP.into(), task.clone(), None);
        cgroups.add_task(&task);
        let step = Step::default();
        let locator = Locator {
            step: &step,
            cgroups: Some(&cgroups),
            may_ask_proc: false,
            paths_match: true,
        };
        let (mut entries, mut groups, mut group_kill) =
            (Vec::new(), Vec::new(), GroupKill::default());
        for word in log.split(' ') {
            let Some((thread, kb)) = word.split_once(':') else {
                let cgroup = if word == "ours" { task.clone() } else { b"/other".into() };
                groups.push(GroupLine { cgroup, place: entries.len(), follows_a_kill: true });
                continue;
            };
            let mut kill = oomparse::Kill::default();
            (kill.pid, kill.sizes.anon_rss_kb) = (thread.parse().unwrap(), kb.parse().ok());
            entries.push(LoggedVictim::new(&kill, None, Instant::now()));
        }
        group_kill.add(CgroupId(1));
        assert_eq!(group_kill.first_victims(entries, groups, &locator).len(), 1, "{log}");
        group_kill.progress.second_line != SecondLine::NotSeen
    }

    #[test]
    fn only_the_victims_own_second_line_is_a_proof() {
        assert!(has_a_second_line("50:9000 ours 40:100 50:9000 60:100"));
        assert!(has_a_second_line("50:9000 ours 40:100 51:9004"));
        assert!(has_a_second_line("50:9000 ours 40:100 51:9004 80:9000 theirs"));
        assert!(!has_a_second_line("50:9000 ours 40:100 60:100"));
        assert!(!has_a_second_line("50:9000 ours 40:100 51:7000"));
        assert!(!has_a_second_line("50:9000 ours 40:100 80:9000 theirs 80:9000"));
    }
}
