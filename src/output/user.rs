//! The user's stderr, which is slurmstepd's descriptor 2.

use super::backlog::Backlog;
use crate::sleep;
use crate::slurm::log;
use nix::poll::PollFlags;
use oomreport::{Line, Narrator, Tally, Victim};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

const MAX_HELD_LINES: usize = 2048;
/// The pause before a flood's summary doubles with each one.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const MAX_SHARES: usize = 16;

#[derive(Debug)]
pub struct User {
    node: String,
    narrator: Narrator,
    backlog: Backlog<Line>,
    tally: Tally,
    pause: Duration,
    summary_due: Option<Instant>,
}

/// Slurm's logger can block for 5 s on a full pipe, holding a lock that all of slurmstepd needs.
fn has_room_by(time: Instant) -> bool {
    sleep::until([(std::io::stderr().as_fd(), PollFlags::POLLOUT)], Some(time))
}

impl User {
    pub fn new(node: &str) -> Self {
        Self {
            node: node.into(),
            narrator: Narrator::new(),
            backlog: Backlog::new(MAX_HELD_LINES),
            tally: Tally::default(),
            pause: FIRST_PAUSE,
            summary_due: None,
        }
    }

    pub fn tell(&mut self, victim: &Victim, in_full: bool) {
        let lines = if in_full {
            self.narrator.tell(victim)
        } else {
            self.tally.add(victim.record.task);
            self.summary_due.get_or_insert_with(|| Instant::now() + self.pause);
            self.narrator.explain(victim)
        };
        lines.into_iter().for_each(|line| self.add(line));
    }

    pub fn spread(&mut self, shares: &[(u32, u64)]) {
        if (1..=MAX_SHARES).contains(&shares.len()) {
            let list: Vec<_> =
                shares.iter().map(|(task, count)| format!("task {task} lost {count}")).collect();
            self.add(Line::note(format!(
                "Several died at once on {}: {}.",
                self.node,
                list.join(", ")
            )));
        }
    }

    pub fn add(&mut self, line: Line) {
        self.backlog.push(line);
        self.deliver();
    }

    pub fn sum_up(&mut self) {
        if self.summary_due.take().is_some() {
            let line = std::mem::take(&mut self.tally).line(&self.node);
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            self.add(line);
        }
    }

    pub fn send(&mut self) {
        if self.summary_due.is_some_and(|due| due <= Instant::now()) {
            self.sum_up();
        }
        self.deliver();
    }

    fn deliver(&mut self) {
        self.backlog.send(|line| has_room_by(Instant::now()).then(|| log::to_user(line)).is_some());
        if self.backlog.is_empty()
            && let dropped @ 1.. = self.backlog.take_dropped()
        {
            self.add(Line::note(format!("{dropped} lines were dropped while stderr was full.")));
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.backlog.deadline().into_iter().chain(self.summary_due).min()
    }

    pub fn flush(&mut self, limit: Instant) {
        self.deliver();
        while !self.backlog.is_empty() && Instant::now() < limit {
            has_room_by(limit);
            self.deliver();
        }
    }

    pub fn close(self) {
        if let lines @ 1.. = self.backlog.undelivered() {
            log::info(&format!("{lines} lines were dropped: nobody read the user's stderr"));
        }
    }
}
