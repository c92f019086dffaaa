//! The lines for the user's stderr, until they can be written.

use crate::log;
use crate::protocol::wire_struct;
use oomreport::{Cause, Line, Narrator, Tally, Timestamp, Victim};
use std::collections::VecDeque;
use std::time::{Duration, Instant};

const MAX_WAITING_LINES: usize = 2048;
/// The pause before a flood's summary doubles with each one.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const MAX_SHARES: usize = 16;

#[derive(Debug, Default)]
pub struct Progress {
    explained: Vec<Cause>,
    last_kill: Option<Timestamp>,
    lines: Vec<Line>,
}
wire_struct!(Progress { explained, last_kill, lines });

#[derive(Debug)]
pub struct UserReport {
    node: String,
    narrator: Narrator,
    lines: VecDeque<Line>,
    dropped: usize,
    /// The victims past `max_reports`, since the last summary.
    tally: Tally,
    pause: Duration,
    summary_due: Option<Instant>,
}

impl UserReport {
    pub(super) fn new(node: &str) -> Self {
        Self {
            node: node.into(),
            narrator: Narrator::new(),
            lines: VecDeque::new(),
            dropped: 0,
            tally: Tally::default(),
            pause: FIRST_PAUSE,
            summary_due: None,
        }
    }

    /// The step has had so many `earlier` victims.
    pub(super) fn add_victim(&mut self, victim: &Victim, earlier: u64, is_in_full: bool) {
        let lines = if is_in_full {
            self.narrator.tell(victim)
        } else {
            if self.tally.is_empty() {
                self.tally = Tally::after(earlier);
            }
            self.tally.add_named(victim.record.task, victim.record.comm.as_deref());
            self.summary_due.get_or_insert_with(|| Instant::now() + self.pause);
            self.narrator.explain(victim)
        };
        lines.into_iter().for_each(|line| self.add_line(line));
    }

    pub(super) fn add_spread(&mut self, shares: &[(u32, u64)]) {
        if (1..=MAX_SHARES).contains(&shares.len()) {
            let list: Vec<_> =
                shares.iter().map(|(task, count)| format!("task {task} lost {count}")).collect();
            let text = format!("Several died at once on {}: {}.", self.node, list.join(", "));
            self.add_line(Line::note(text));
        }
    }

    /// When too many wait, the newest is dropped: the first victims explain the rest.
    pub fn add_line(&mut self, line: Line) {
        if self.lines.len() < MAX_WAITING_LINES {
            self.lines.push_back(line);
        } else {
            self.dropped += 1;
        }
    }

    /// For lines that were taken, and not written.
    pub(crate) fn put_back(&mut self, lines: Vec<Line>) {
        lines.into_iter().rev().for_each(|line| self.lines.push_front(line));
    }

    pub fn has_lines(&self) -> bool {
        !self.lines.is_empty()
    }

    pub fn next_line(&mut self) -> Option<Line> {
        let line = self.lines.pop_front()?;
        if self.lines.is_empty() && self.dropped > 0 {
            let dropped = std::mem::take(&mut self.dropped);
            self.add_line(Line::note(format!(
                "{dropped} lines were dropped while stderr was full."
            )));
        }
        Some(line)
    }

    pub fn sum_up(&mut self) {
        if self.summary_due.take().is_some() {
            let line = std::mem::take(&mut self.tally).line(&self.node);
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
            self.add_line(line);
        }
    }

    pub(super) fn sum_up_if_due(&mut self) {
        if self.summary_due.is_some_and(|due| due <= Instant::now()) {
            self.sum_up();
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.summary_due
    }

    pub(super) fn close(&mut self, lines_in_flight: usize) {
        let lost =
            lines_in_flight + self.lines.drain(..).count() + std::mem::take(&mut self.dropped);
        if lost > 0 {
            log::info(&format!("{lost} lines were dropped: nobody read the user's stderr"));
        }
    }

    pub(super) fn progress(&self) -> Progress {
        let summary = self.summary_due.map(|_| self.tally.line(&self.node));
        Progress {
            explained: self.narrator.explained().into(),
            last_kill: self.narrator.last_kill(),
            lines: self.lines.iter().cloned().chain(summary).collect(),
        }
    }

    pub(super) fn resume(&mut self, progress: Progress) {
        self.narrator = Narrator::resume(progress.explained).with_last_kill(progress.last_kill);
        self.lines = progress.lines.into();
    }
}
