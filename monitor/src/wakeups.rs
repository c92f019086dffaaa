//! What wakes the monitor for a scan. While the node is quiet, nothing does.

use crate::notifier::Notifier;
use nix::poll::PollFlags;
use oomparse::cgroup::Version;
use oomwatch::cgroups::StepCgroups;
use oomwatch::context::Context;
use oomwatch::scanner::{Reason, Scan, Scanner};
use oomwatch::sources::counters::Counters;
use oomwatch::sources::kmsg::{Interest, Position};
use oomwatch::{log, wait};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

/// So many kills of others within this time are a storm.
const STORM_KILLS: usize = 2;
const STORM_WINDOW: Duration = Duration::from_secs(5);
/// In a storm, so much of the log is always kept: our report is printed before our counter rises.
const SKIP_PACE: Duration = Duration::from_secs(1);
/// Without the log, the counters are read at this pace for a while after the notifier. That bounds the
/// work when a job churns its page cache, and on v1 it finds the kill that follows.
const POLL_PACE: Duration = Duration::from_millis(100);
const POLLS: u32 = 10;

#[derive(Debug)]
enum Mode {
    /// Every record of the log.
    Log {
        foreign_kills: usize,
        since: Instant,
    },
    /// Others have a storm, and the log is skipped for as long as our counters stand still.
    Skipping {
        notifier: Notifier,
        mark: Position,
    },
    /// There is no log.
    Notifier {
        notifier: Notifier,
        polls_left: u32,
        next_poll: Instant,
    },
    HooksOnly,
}

#[derive(Debug)]
pub struct Wakeups(Mode);

impl Mode {
    fn log() -> Self {
        Self::Log { foreign_kills: 0, since: Instant::now() }
    }
}

impl Wakeups {
    pub fn new() -> Self {
        Self(Mode::log())
    }

    /// What to wait for, and until when.
    pub fn interest<'a>(
        &'a self,
        scanner: &'a Scanner,
    ) -> (Option<(BorrowedFd<'a>, PollFlags)>, Option<Instant>) {
        match &self.0 {
            Mode::Log { .. } => {
                match scanner.kmsg.as_ref().map(|kmsg| kmsg.interest(Instant::now())) {
                    Some(Interest::Readable(log)) => (Some((log, PollFlags::POLLIN)), None),
                    Some(Interest::Time(time)) => (None, Some(time)),
                    None => (None, None),
                }
            }
            Mode::Skipping { notifier, mark } => {
                (Some(notifier.interest()), Some(mark.since + SKIP_PACE))
            }
            Mode::Notifier { notifier, polls_left: 0, .. } => (Some(notifier.interest()), None),
            Mode::Notifier { next_poll, .. } => (None, Some(*next_poll)),
            Mode::HooksOnly => (None, None),
        }
    }

    /// Returns whether to read the log now. `is_ready` is about the descriptor of `interest`.
    pub fn after_wait(&mut self, scanner: &mut Scanner, is_ready: bool) -> bool {
        let now = Instant::now();
        match &mut self.0 {
            Mode::Skipping { mark, .. } => {
                let is_wanted = is_ready || scanner.deadline().is_some();
                if !is_wanted && (now < mark.since + SKIP_PACE || skip(scanner, mark)) {
                    return false;
                }
                self.0 = Mode::log();
                scanner.request_scan(Reason::Routine);
            }
            Mode::Notifier { notifier, polls_left, next_poll } => {
                if is_ready {
                    *polls_left = POLLS;
                }
                if is_ready || (*polls_left > 0 && *next_poll <= now) {
                    *polls_left -= 1;
                    *next_poll = now + POLL_PACE;
                    scanner.request_scan(Reason::Routine);
                    if notifier.reset().is_err() {
                        self.0 = Mode::HooksOnly;
                    }
                }
            }
            Mode::Log { .. } | Mode::HooksOnly => {}
        }
        true
    }

    pub fn after_scan(&mut self, scanner: &Scanner, scan: &Scan, context: &Context) {
        let now = Instant::now();
        let Mode::Log { foreign_kills, since } = &mut self.0 else { return };
        let counted = scanner.counters.as_ref().and(context.cgroups.as_ref());
        if scanner.kmsg.is_none() {
            if let Some(cgroups) = counted {
                self.0 = match Notifier::open(cgroups) {
                    Ok(notifier) => Mode::Notifier { notifier, polls_left: 1, next_poll: now },
                    Err(error) => {
                        log::verbose(&format!("cannot watch the counters: {error}"));
                        Mode::HooksOnly
                    }
                };
            }
            return;
        }
        let is_ours = !scan.found.is_empty() || scanner.deadline().is_some();
        if is_ours || now > *since + STORM_WINDOW {
            *foreign_kills = 0;
            *since = now;
        }
        if !is_ours {
            *foreign_kills += scan.logged;
        }
        if *foreign_kills >= STORM_KILLS && scanner.is_caught_up() {
            self.0 = counted.and_then(|it| start_skipping(scanner, it)).unwrap_or_else(Mode::log);
        }
    }
}

fn counters_stand_still(scanner: &Scanner) -> bool {
    scanner.counters.as_ref().is_some_and(Counters::stand_still)
}

fn start_skipping(scanner: &Scanner, cgroups: &StepCgroups) -> Option<Mode> {
    let StepCgroups { hierarchy, step, .. } = cgroups;
    let counts_all_cgroups = hierarchy.version == Version::V1 || hierarchy.counts_descendants(step);
    if !(scanner.counts_every_task() && counts_all_cgroups) {
        return None;
    }
    let notifier = Notifier::open(cgroups).ok()?;
    notifier.reset().ok()?;
    let mark = Position::at_the_end().ok()?;
    counters_stand_still(scanner).then_some(Mode::Skipping { notifier, mark })
}

/// Skips to the mark and sets a new one. Returns false if the storm is over, or a kill may be ours.
fn skip(scanner: &mut Scanner, mark: &mut Position) -> bool {
    // The kernel counts a kill before it prints the last line. So none before the mark is ours.
    if !counters_stand_still(scanner) {
        return false;
    }
    let has_more =
        wait::until([(mark.file.as_fd(), PollFlags::POLLIN)], Some(Instant::now())).any();
    if let Some(kmsg) = &mut scanner.kmsg {
        kmsg.skip_to(mark);
    }
    has_more && mark.move_to_the_end().is_ok()
}
