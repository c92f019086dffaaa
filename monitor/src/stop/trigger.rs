//! Notices the step's first kill as early as possible.
//!
//! The kernel prints its report, raises the counter, sends SIGKILL, and prints `Killed process`. Any line of
//! the log wakes this, and one read of the counter then proves a kill. No line is parsed before that.
//! On cgroup v1 the kernel also signals that it is about to choose a victim, which gives a head start.

use crate::notifier::Notifier;
use nix::poll::PollFlags;
use oomparse::cgroup::Version;
use oomparse::{KmsgRecord, Message};
use oomwatch::cgroups::StepCgroups;
use oomwatch::protocol::Doorbell;
use oomwatch::sources::counters::Counters;
use oomwatch::sources::kmsg::{Position, RECORD_BYTES};
use oomwatch::wait;
use std::io::{ErrorKind, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// The log wakes its readers only at the next tick. So after a line, the counter is polled for a while.
const ALERT: Duration = Duration::from_millis(20);
const SHORTEST_PAUSE: Duration = Duration::from_micros(200);
/// This thread has real-time priority. Under a flood of lines it still takes only one part in so many of a core.
const CORE_SHARE: u32 = 5;

pub struct Trigger {
    pub counters: Counters,
    /// No line about a kill of the step's lies before this.
    log: Position,
    spare: Position,
    notifier: Option<Notifier>,
}

impl Trigger {
    pub fn new(counters: Counters, cgroups: &StepCgroups) -> Option<Self> {
        let is_v1 = cgroups.hierarchy.version == Version::V1;
        Some(Self {
            notifier: is_v1.then(|| Notifier::open(cgroups).ok()).flatten(),
            counters,
            log: Position::at_the_end().ok()?,
            spare: Position::at_the_end().ok()?,
        })
    }

    /// Returns at the step's first kill, or when the doorbell rings.
    pub fn wait(&mut self, doorbell: &Doorbell) {
        let (mut alert_until, mut pause) = (Instant::now(), SHORTEST_PAUSE);
        loop {
            let began = Instant::now();
            let has_moved = self.spare.move_to_the_end().is_ok();
            if self.counters.total() > 0 {
                return;
            }
            // A line comes after its count, so none before that place is about the step.
            if has_moved {
                std::mem::swap(&mut self.log, &mut self.spare);
            }
            pause = (pause * 3 + (began.elapsed() * CORE_SHARE).min(pause * 2)) / 4;
            pause = pause.max(SHORTEST_PAUSE);
            let is_alert = began < alert_until;
            if is_alert {
                std::thread::sleep(pause);
            }
            let interests =
                [doorbell.as_fd(), self.log.file.as_fd()].map(|it| (it, PollFlags::POLLIN));
            let interests =
                interests.into_iter().chain(self.notifier.as_ref().map(Notifier::interest));
            let ready = wait::until(interests, is_alert.then_some(began));
            if ready.has(0) {
                return;
            }
            if ready.has(2) {
                self.notifier.iter().for_each(|it| _ = it.reset());
            }
            if ready.any() {
                alert_until = Instant::now() + ALERT;
            }
        }
    }

    /// The pid of the next `Killed process` line, whoever's it is. `None` when the time is over, or at the log's end
    /// unless it `waits`.
    pub fn next_victim(&mut self, limit: Instant, waits: bool) -> Option<u32> {
        let mut buffer = [0; RECORD_BYTES];
        while Instant::now() < limit {
            match self.log.file.read(&mut buffer) {
                Ok(length @ 1..) => {
                    let record =
                        KmsgRecord::parse(&buffer[..length]).filter(KmsgRecord::is_from_kernel);
                    if let Some(Message::Killed(killed)) =
                        record.and_then(|it| Message::parse(it.text))
                    {
                        return Some(killed.pid);
                    }
                }
                Err(error) if waits && error.kind() == ErrorKind::WouldBlock => {
                    std::thread::sleep(SHORTEST_PAUSE)
                }
                _ => return None,
            }
        }
        None
    }
}
