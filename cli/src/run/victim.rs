//! Whose process a kill has taken. Without the kernel's log, that is the sampled process that has disappeared.

use super::wrapped::Wrapped;
use nix::sys::signal::Signal;
use oomreport::{Certainty, SeenVictim};
use oomsample::{Command, LinuxNode, Process, Remembered};
use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::time::Instant;

/// A smaller process that has disappeared has most likely just ended.
const SMALLEST_KB: u64 = 1 << 10;

pub enum Blame {
    /// The command or a descendant of it, if that is known.
    Ours(Option<SeenVictim>),
    /// It was never sampled, and the cgroup has other processes too.
    Unclear,
    Others,
    /// The command itself is dying. Its exit status will show more.
    NotYetKnown,
}

pub struct Judge {
    /// No other process starts any in our cgroup.
    is_alone: bool,
    named: BTreeSet<u32>,
}

impl Judge {
    pub fn new(is_alone: bool) -> Self {
        Self { is_alone, named: BTreeSet::new() }
    }

    /// For one kill.
    pub fn blame(
        &mut self,
        all: &Remembered<'_, LinuxNode>,
        wrapped: &Wrapped,
        limit_kb: Option<u64>,
    ) -> Blame {
        let (own_pid, now) = (std::process::id(), Instant::now());
        let is_ours = |process: &Process| all.lineage(process).any(|it| it.stat.parent == own_pid);
        let is_alone = self.is_alone && all.all().all(|(_, it)| is_ours(it));
        // Among other processes, one that we never saw is the likelier victim than a small one of ours.
        let least_kb = if is_alone { 0 } else { limit_kb.unwrap_or(0) / 16 }.max(SMALLEST_KB);
        let was_killed =
            wrapped.status.is_some_and(|it| it.signal() == Some(Signal::SIGKILL as i32));
        let is_a_suspect = |&(pid, process): &(u32, &Process)| {
            let has_ended_in_order = pid == wrapped.pid && wrapped.status.is_some() && !was_killed;
            process.anon_kb() >= least_kb && !self.named.contains(&pid) && !has_ended_in_order
        };
        let suspect = all.all().filter(is_a_suspect).filter(|&(pid, _)| all.is_gone(pid));
        let suspect = suspect.max_by_key(|(_, process)| process.anon_kb());

        // `timeout` and some shells pass their child's signal on by dying of it too.
        let did_the_work = wrapped.last_stat.is_some_and(|it| it.faults > it.faults_of_children);
        let own = all.all().find(|&(pid, _)| pid == wrapped.pid).map(|(_, process)| process);
        let has_a_larger_child = suspect
            .is_some_and(|(_, it)| is_ours(it) && Some(it.anon_kb()) > own.map(Process::anon_kb));
        if was_killed && did_the_work && !has_a_larger_child && self.named.insert(wrapped.pid) {
            let name = wrapped.last_stat.map(|it| it.name);
            let sampled = own.filter(|it| Some(it.stat.name) == name);
            let victim = sampled
                .map(|it| all.as_a_victim(wrapped.pid, it, now))
                .or_else(|| as_typed(wrapped));
            return Blame::Ours(
                victim.map(|it| SeenVictim { certainty: Certainty::TheCommand, ..it }),
            );
        }
        match suspect {
            Some((pid, _)) if pid == wrapped.pid && wrapped.status.is_none() => Blame::NotYetKnown,
            None if wrapped.status.is_none() && all.is_exiting(wrapped.pid) => Blame::NotYetKnown,
            Some((pid, process)) => {
                self.named.insert(pid);
                if is_ours(process) {
                    Blame::Ours(Some(all.as_a_victim(pid, process, now)))
                } else {
                    Blame::Others
                }
            }
            None if is_alone => Blame::Ours(None),
            None => {
                let has_had_children =
                    |pid| all.stat_now(pid).is_none_or(|it| it.faults_of_children > 0);
                let mut ours = all.all().filter(|&(pid, it)| is_ours(it) && pid != wrapped.pid);
                let of_the_command = wrapped.last_stat.or_else(|| all.stat_now(wrapped.pid));
                match ours.any(|(pid, _)| has_had_children(pid))
                    || of_the_command.is_none_or(|it| it.faults_of_children > 0)
                {
                    true => Blame::Unclear,
                    false => Blame::Others,
                }
            }
        }
    }
}

/// For a command that died before any sample. It may have become another program.
fn as_typed(wrapped: &Wrapped) -> Option<SeenVictim> {
    let words = Vec::from_iter(wrapped.words.iter().map(|it| it.as_encoded_bytes()));
    Some(Command::parse(&words.join(&0), false, b"")?.as_a_victim(wrapped.pid))
}
