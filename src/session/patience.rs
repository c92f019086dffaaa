//! How long a hook waits for the monitor. One that is stuck is soon given up. One that only waits for a
//! processor, as when many jobs die at once, gets more time and a higher priority.

use nix::poll::PollFlags;
use oomwatch::priority::{self, Priority};
use oomwatch::signals::threads_of;
use oomwatch::timing::{LATE_AFTER, LATE_LIMIT};
use oomwatch::wait;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

const SLICE: Duration = Duration::from_millis(50);
/// Counted from the first field after the name, in `/proc/PID/stat`.
const POLICY_FIELD: usize = 38;

/// The monitor's current process. While its socket is open, no other has this pid.
#[derive(Clone, Copy, Debug)]
pub enum Stage {
    First(u32),
    Second(u32),
}

pub struct Patience {
    began: Instant,
    left: Duration,
    /// The threads that have got a higher priority, each with its process.
    raised: Vec<(u32, u32)>,
}

impl Patience {
    pub fn new(left: Duration) -> Self {
        Self { began: Instant::now(), left, raised: Vec::new() }
    }

    pub fn is_used_up(&self) -> bool {
        self.left.is_zero()
    }

    /// Waits for a part of the time that is left. Returns whether the socket is ready.
    pub fn wait(&mut self, socket: (BorrowedFd<'_>, PollFlags), monitor: Stage) -> bool {
        let (start, slice) = (Instant::now(), self.left.min(SLICE));
        let is_ready = wait::until([socket], Some(start + slice)).any();
        let may_be_late = !is_ready && (LATE_AFTER..LATE_LIMIT).contains(&self.began.elapsed());
        if !(may_be_late && self.help(monitor)) {
            self.left = self.left.saturating_sub(start.elapsed().min(slice));
        }
        is_ready
    }

    /// Returns whether the monitor waits for a processor.
    fn help(&mut self, monitor: Stage) -> bool {
        let pid = match monitor {
            // Its move to another cgroup waits in the kernel for those of other processes.
            Stage::First(pid) => return matches!(state_and_policy(pid, pid), Some(('R' | 'D', _))),
            Stage::Second(pid) => pid,
        };
        let mut is_late = false;
        for (pid, thread) in threads_of(pid).map(|thread| at_work_for(pid, thread)) {
            let Some(('R', policy)) = state_and_policy(pid, thread) else { continue };
            is_late = true;
            if policy == libc::SCHED_OTHER && !self.raised.contains(&(thread, pid)) {
                priority::set(thread, Priority::Awaited);
                self.raised.push((thread, pid));
            }
        }
        is_late
    }
}

impl Drop for Patience {
    fn drop(&mut self) {
        let living =
            self.raised.iter().filter(|&&(thread, pid)| state_and_policy(pid, thread).is_some());
        living.for_each(|&(thread, _)| priority::set(thread, Priority::Normal));
    }
}

/// A thread that starts the helper sleeps until that process has run as far as its exec.
fn at_work_for(pid: u32, thread: u32) -> (u32, u32) {
    let child = || {
        state_and_policy(pid, thread).filter(|&(state, _)| state == 'D')?;
        let children =
            std::fs::read_to_string(format!("/proc/{pid}/task/{thread}/children")).ok()?;
        children.split_whitespace().next_back()?.parse().ok()
    };
    child().map_or((pid, thread), |child| (child, child))
}

/// The monitor is in no job's cgroup, so this read keeps no victim's memory alive.
fn state_and_policy(pid: u32, thread: u32) -> Option<(char, i32)> {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/task/{thread}/stat")).ok()?;
    let fields = stat.rsplit_once(") ")?.1;
    Some((fields.chars().next()?, fields.split(' ').nth(POLICY_FIELD)?.parse().ok()?))
}
