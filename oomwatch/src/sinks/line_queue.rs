//! The user's lines that wait for their stderr, in bounded memory.

use crate::log;
use oomreport::Line;
use std::collections::VecDeque;

const MAX_LINES: usize = 2048;

#[derive(Debug, Default)]
pub struct LineQueue {
    lines: VecDeque<Line>,
    dropped: usize,
}

impl LineQueue {
    /// When too many wait, the newest are dropped: the first victims explain the rest.
    pub fn extend(&mut self, lines: impl IntoIterator<Item = Line>) {
        let mut lines = lines.into_iter();
        self.lines.extend(lines.by_ref().take(MAX_LINES.saturating_sub(self.lines.len())));
        self.dropped += lines.count();
    }

    pub fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter()
    }

    pub fn pop(&mut self) -> Option<Line> {
        let line = self.lines.pop_front()?;
        if self.lines.is_empty() && self.dropped > 0 {
            let dropped = std::mem::take(&mut self.dropped);
            self.lines.push_back(Line::note(format!(
                "{dropped} lines were dropped while stderr was full."
            )));
        }
        Some(line)
    }

    /// Logs how many were lost, with those that were taken out and may not have arrived.
    pub fn close(&mut self, in_flight: usize) {
        let lost = in_flight + self.lines.drain(..).count() + std::mem::take(&mut self.dropped);
        if lost > 0 {
            log::info(&format!("{lost} lines were dropped: nobody read the user's stderr"));
        }
    }
}
