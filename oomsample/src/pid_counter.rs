//! Proves that a pid has not been given out again. The kernel gives pids in a cycle.

#[derive(Clone, Copy, Debug)]
pub struct PidCounter {
    pub last_pid: u64,
    /// Of processes and threads, since the node's boot.
    pub forks: u64,
}

impl PidCounter {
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
