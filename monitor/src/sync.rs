//! A hook's sync request, from its arrival until it can be answered.
//!
//! Every limit here counts from the arrival, and is within the hook's own patience. Only a monitor that is
//! too slow to begin its write lets that run out, so that the hook takes over and writes the lines.

use crate::outbox::{Outbox, Urgency};
use oomwatch::protocol::SyncKind;
use oomwatch::scanner::{Reason, Scanner};
use oomwatch::timing::{BRIEF_WRITE, DECIDE_LIMIT, WRITE_LIMIT};
use std::time::{Duration, Instant};

/// For what gives no signal, such as the start of a write.
const POLL_PAUSE: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub struct SyncRequest {
    /// `None` if slurmstepd is gone, and nobody waits for an answer.
    pub number: Option<u64>,
    pub kind: SyncKind,
    arrived: Instant,
    is_deciding: bool,
}

impl SyncRequest {
    pub fn new(number: Option<u64>, kind: SyncKind, scanner: &mut Scanner) -> Self {
        scanner.request_scan(kind.into());
        Self { number, kind, arrived: Instant::now(), is_deciding: kind >= SyncKind::Flush }
    }

    pub fn urgency(&self) -> Urgency {
        if self.kind >= SyncKind::Flush && self.arrived.elapsed() >= DECIDE_LIMIT {
            Urgency::Now
        } else {
            Urgency::Prompt
        }
    }

    /// Has the scanner decide what is open. Returns whether the step's last lines are due. Call it after a scan.
    pub fn conclude(&mut self, scanner: &mut Scanner, awaits_the_stop: bool) -> bool {
        if self.is_deciding && scanner.is_caught_up() && !awaits_the_stop {
            self.is_deciding = false;
        } else if self.is_deciding && self.arrived.elapsed() >= DECIDE_LIMIT {
            scanner.request_scan(Reason::LastChance);
            self.is_deciding = false;
        }
        self.kind >= SyncKind::Flush && !self.is_deciding && scanner.requested_scan().is_none()
    }

    /// `None` if it can be answered. `has_other_work` is about lines that are yet to come, and the record.
    pub fn pending_until(
        &self,
        scanner: &Scanner,
        outbox: &Outbox,
        has_other_work: bool,
    ) -> Option<Instant> {
        let now = Instant::now();
        if scanner.requested_scan().is_some() {
            return Some(now);
        }
        if self.kind < SyncKind::Flush {
            return outbox
                .busy_since()
                .map(|since| since + BRIEF_WRITE)
                .filter(|&limit| limit > now);
        }
        let has_work = (has_other_work || !outbox.is_idle()) && now < self.arrived + WRITE_LIMIT;
        (self.is_deciding || has_work || outbox.is_behind()).then_some(now + POLL_PAUSE)
    }
}
