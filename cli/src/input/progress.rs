use crate::terminal::{counted, status};
use oomreport::Size;
use std::io::{self, IsTerminal};
use std::time::{Duration, Instant};

const PACE: Duration = Duration::from_millis(500);

/// Shows on a terminal how far a long input has been read.
pub struct Progress<'a> {
    name: &'a str,
    size: Option<u64>,
    read: u64,
    next: Option<Instant>,
}

impl<'a> Progress<'a> {
    pub fn new(name: &'a str, size: Option<u64>) -> Self {
        let next = io::stderr().is_terminal().then(|| Instant::now() + PACE);
        Self { name, size: size.filter(|&size| size > 0), read: 0, next }
    }

    pub fn advance(&mut self, bytes: usize, kills: u64) {
        self.read += bytes as u64;
        if self.next.is_some_and(|next| next <= Instant::now()) {
            self.next = Some(Instant::now() + PACE);
            let share = self.size.map(|size| format!(" ({}%)", (self.read * 100 / size).min(100)));
            let (read, share) = (Size::kb(self.read >> 10), share.unwrap_or_default());
            status(format_args!("{}: {read}{share} read, {}", self.name, counted(kills, "kill")));
        }
    }
}
