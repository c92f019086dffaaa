//! Proves that a pid has not been given out again. The kernel gives pids in a cycle.

use oomparse::cgroup::counter;
use std::fs;

#[derive(Clone, Copy, Debug)]
pub struct PidCounter {
    last_pid: u64,
    /// Of processes and threads, since the node's boot.
    forks: u64,
}

fn last_pid() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse().ok()
}

fn forks() -> Option<u64> {
    counter(&fs::read("/proc/stat").ok()?, "processes")
}

impl PidCounter {
    /// The two orders of reading keep a fork in between from looking like a full cycle.
    pub fn at_the_start() -> Option<Self> {
        let last_pid = last_pid()?;
        Some(Self { last_pid, forks: forks()? })
    }

    pub fn at_the_end() -> Option<Self> {
        let forks = forks()?;
        Some(Self { forks, last_pid: last_pid()? })
    }

    /// Whether no process can have got this pid between the two readings.
    pub fn has_not_reached(self, pid: u32, later: Self) -> bool {
        // Each fork moves the counter on. More forks than steps mean that it has gone round.
        let steps = later.last_pid.checked_sub(self.last_pid);
        steps.is_some_and(|steps| later.forks.saturating_sub(self.forks) <= steps)
            && !self.has_passed(pid, later)
    }

    pub fn has_passed(self, pid: u32, later: Self) -> bool {
        (self.last_pid + 1..=later.last_pid).contains(&pid.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_is_safe_only_while_the_counter_has_neither_passed_it_nor_gone_round() {
        let start = PidCounter { last_pid: 500, forks: 1000 };
        let is_safe =
            |pid, last_pid, forks| start.has_not_reached(pid, PidCounter { last_pid, forks });
        assert!(is_safe(400, 500, 1000) && is_safe(400, 600, 1090) && is_safe(700, 600, 1100));
        assert!(!is_safe(550, 600, 1090) && !is_safe(400, 600, 33_000) && !is_safe(400, 450, 1001));
    }
}
