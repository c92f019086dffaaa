//! Turns victims into the user's lines. Past `max_reports` they are summed up.

use oomreport::{Line, Narrator, Tally, Victim};
use std::time::{Duration, Instant};

/// The pause before a flood's summary doubles with each one.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
const MAX_SHARES: usize = 16;

#[derive(Debug)]
pub struct Narration {
    node: String,
    pub(super) narrator: Narrator,
    /// The victims past `max_reports`, since the last summary.
    tally: Tally,
    pause: Duration,
    summary_due: Option<Instant>,
}

impl Narration {
    pub(super) fn new(node: &str) -> Self {
        let (narrator, tally) = Default::default();
        Self { node: node.into(), narrator, tally, pause: FIRST_PAUSE, summary_due: None }
    }

    /// The step has had so many `earlier` victims.
    pub(super) fn tell(&mut self, victim: &Victim, earlier: u64, is_in_full: bool) -> Vec<Line> {
        if is_in_full {
            return self.narrator.tell(victim);
        }
        if self.tally.is_empty() {
            self.tally = Tally::after(earlier);
        }
        self.tally.add(victim.record.task, victim.record.comm.as_deref());
        self.summary_due.get_or_insert_with(|| Instant::now() + self.pause);
        self.narrator.explain(victim)
    }

    pub(super) fn tell_spread(&self, shares: &[(u32, u64)]) -> Option<Line> {
        let list =
            Vec::from_iter(shares.iter().map(|(task, count)| format!("task {task} lost {count}")));
        (1..=MAX_SHARES).contains(&list.len()).then(|| {
            Line::note(format!("Several died at once on {}: {}.", self.node, list.join(", ")))
        })
    }

    pub fn summary_due(&self) -> Option<Instant> {
        self.summary_due
    }

    /// The line that `sum_up` would give.
    pub fn pending_summary(&self) -> Option<Line> {
        self.summary_due.map(|_| self.tally.line(&self.node))
    }

    pub fn sum_up(&mut self) -> Option<Line> {
        let line = self.pending_summary()?;
        (self.summary_due, self.tally) = Default::default();
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Some(line)
    }
}
