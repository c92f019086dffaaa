//! What the samples can say of a kill where the kernel's log cannot be read.
//!
//! These read processes, so call them only when the job has room again.

use crate::cmdline::Command;
use crate::history::ms;
use crate::node::{Node, Stat};
use crate::table::{Process, Remembered};
use oomreport::{Certainty, SeenVictim};
use std::time::Instant;

impl Command {
    pub fn as_a_victim(&self, pid: u32) -> SeenVictim {
        SeenVictim {
            pid,
            certainty: Certainty::Probable,
            command: self.text.to_string(),
            rank: self.rank,
            tunables: self.tunables.clone(),
            java_heap_kb: self.java_heap_kb,
            ..SeenVictim::default()
        }
    }
}

impl<N: Node> Remembered<'_, N> {
    /// Whether a remembered process has lost its memory.
    pub fn is_gone(&self, pid: u32) -> bool {
        self.handle(pid).is_some_and(|handle| self.node.sizes(handle).is_none())
    }

    /// The same for a process that has not been reaped, remembered or not.
    pub fn is_exiting(&self, pid: u32) -> bool {
        self.node.open(pid).is_none_or(|handle| self.node.sizes(&handle).is_none())
    }

    pub fn stat_now(&self, pid: u32) -> Option<Stat> {
        self.node.stat(&self.node.open(pid)?)
    }

    pub fn as_a_victim(&self, pid: u32, process: &Process, now: Instant) -> SeenVictim {
        let by_name =
            || SeenVictim { pid, command: process.stat.name.to_string(), ..Default::default() };
        let run_time =
            self.node.since_boot(now).and_then(|it| it.checked_sub(process.stat.started));
        SeenVictim {
            run_time_ms: run_time.map(ms),
            tunables: self.tunables(process),
            anon_kb: process.sizes.anon_kb,
            ..process.command.as_ref().map_or_else(by_name, |it| it.as_a_victim(pid))
        }
    }
}
