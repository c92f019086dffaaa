use std::collections::VecDeque;
use std::time::{Duration, Instant};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Messages for a receiver that may be full. They are tried again at a slowing pace.
#[derive(Debug)]
pub struct Backlog<T> {
    messages: VecDeque<T>,
    capacity: usize,
    dropped: u64,
    pause: Duration,
    retry: Option<Instant>,
}

impl<T> Backlog<T> {
    pub fn new(capacity: usize) -> Self {
        Self { messages: VecDeque::new(), capacity, dropped: 0, pause: FIRST_PAUSE, retry: None }
    }

    /// When it is full, the newest is dropped: the first victims explain the rest.
    pub fn push(&mut self, message: T) {
        match self.messages.len() < self.capacity {
            true => self.messages.push_back(message),
            false => self.dropped += 1,
        }
    }

    /// Passes messages on for as long as `deliver` takes them.
    pub fn send(&mut self, mut deliver: impl FnMut(&T) -> bool) {
        while self.messages.front().is_some_and(&mut deliver) {
            self.messages.pop_front();
            (self.pause, self.retry) = (FIRST_PAUSE, None);
        }
        let now = Instant::now();
        if !self.messages.is_empty() && self.retry.is_none_or(|retry| retry <= now) {
            self.retry = Some(now + self.pause);
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// `None` when nothing waits.
    pub fn deadline(&self) -> Option<Instant> {
        self.retry
    }

    /// Whether it has been tried for about ten seconds.
    pub fn is_stale(&self) -> bool {
        self.pause == LONGEST_PAUSE
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Takes the count of dropped messages.
    pub fn take_dropped(&mut self) -> u64 {
        std::mem::take(&mut self.dropped)
    }

    pub fn undelivered(&self) -> u64 {
        self.dropped + self.messages.len() as u64
    }
}
