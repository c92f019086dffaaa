//! The report without a monitor: it is made inside the hooks, when tasks exit.

use crate::slurm::log;
use nix::poll::PollFlags;

use oomreport::Line;
use oomwatch::cgroups::{Headroom, Members};
use oomwatch::checkpoint::Checkpoint;
use oomwatch::config::Config;
use oomwatch::context::Context;
use oomwatch::protocol::SyncKind;
use oomwatch::scanner::{Reason, Scanner};
use oomwatch::sinks::{LineQueue, Sinks};
use oomwatch::sources::kmsg::Position;
use oomwatch::step::Step;
use oomwatch::threads::WithoutThread;
use oomwatch::timing::OWN_SCAN_LIMIT;
use oomwatch::{signals, wait};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

const HEADROOM_LIMIT: Duration = Duration::from_millis(200);
const RECORD_LIMIT: Duration = Duration::from_millis(500);

pub struct Standalone {
    pub scanner: Scanner,
    pub sinks: Sinks,
    lines: LineQueue,
    /// A job can stay full, and must not pay for that at every task's exit.
    waits_for_headroom: bool,
    has_stopped: bool,
}

impl Standalone {
    pub fn new(config: &Config, step: &Step, log: Option<Position>) -> Self {
        Self {
            scanner: Scanner::new(config, step, log),
            sinks: Sinks::new(config, step),
            lines: LineQueue::default(),
            waits_for_headroom: true,
            has_stopped: false,
        }
    }

    pub fn resume(&mut self, checkpoint: Checkpoint) {
        self.scanner.resume(checkpoint.scanner);
        self.sinks.resume(checkpoint.sinks);
        self.lines.extend(checkpoint.lines);
    }

    pub fn has_work(&self) -> bool {
        self.scanner.requested_scan().is_some()
    }

    pub fn sync(&mut self, kind: SyncKind, context: &Context) {
        let limit = Instant::now() + OWN_SCAN_LIMIT;
        // All that we allocate counts against the job, whose victim may not be gone yet.
        if self.waits_for_headroom && self.scanner.requested_scan() == Some(Reason::CounterRose) {
            self.waits_for_headroom =
                wait::at_most(HEADROOM_LIMIT, || context.headroom() >= Headroom::Ample);
        }
        self.decide(kind.into(), limit, context);
        if context.stops()
            && self.sinks.has_victims()
            && !std::mem::replace(&mut self.has_stopped, true)
        {
            // This also ends whatever a dead monitor has left suspended.
            signals::kill_parents_first(context.users(Members::Processes));
        }
        self.sinks.handoff.judge(self.scanner.group_kill.was_in_time(context), context);
        self.sinks.send(context);
        let summary = if kind >= SyncKind::Flush { self.sinks.narration.sum_up() } else { None };
        self.write(summary, if kind == SyncKind::Flush { limit } else { Instant::now() });
        if kind == SyncKind::Exit {
            self.write_records();
            self.sinks.close();
            self.lines.close(0);
        }
    }

    /// Scans until nothing is open, since nobody will come back for it.
    fn decide(&mut self, reason: Reason, limit: Instant, context: &Context) {
        loop {
            let is_last = Instant::now() >= limit;
            self.scanner.request_scan(if is_last { Reason::LastChance } else { reason });
            let log = self.scanner.read_log();
            let scan = self.scanner.scan(log, context);
            self.lines.extend(self.sinks.add(&scan.found, context));
            if is_last || self.scanner.is_caught_up() {
                return;
            }
            if let Some(deadline) =
                self.scanner.deadline().filter(|_| !self.scanner.is_log_behind())
            {
                wait::until([], Some(deadline.min(limit)));
            }
        }
    }

    /// Slurm's logger would block for 5 s on a full pipe, holding a lock that all of slurmstepd needs.
    pub fn write(&mut self, more: impl IntoIterator<Item = Line>, limit: Instant) {
        self.lines.extend(more);
        let stderr = std::io::stderr();
        while !self.lines.is_empty()
            && wait::until([(stderr.as_fd(), PollFlags::POLLOUT)], Some(limit)).any()
            && let Some(line) = self.lines.pop()
        {
            log::to_user(&line);
        }
    }

    /// Only the exit hook can start a thread, and only a thread can be left behind on a dead disk.
    /// The library is never unmapped, so that is safe.
    fn write_records(&mut self) {
        let Some(recorder) = &mut self.sinks.recorder else { return };
        let limit = Instant::now() + RECORD_LIMIT;
        recorder.advance(WithoutThread::GiveUp);
        while let Some(signal) = recorder.completion_fd().filter(|_| Instant::now() < limit) {
            wait::until([(signal, PollFlags::POLLIN)], Some(limit));
            recorder.advance(WithoutThread::GiveUp);
        }
    }
}
