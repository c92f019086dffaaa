//! The pipeline without a monitor: it runs inside the hooks, when tasks exit.

use crate::slurm::log;
use nix::poll::PollFlags;
use oomwatch::cgroups::Headroom;
use oomwatch::pipeline::{Pipeline, Reason};
use oomwatch::protocol::SyncKind;
use oomwatch::threads::WithoutThread;
use oomwatch::wait;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// For headroom, for lines of the log that are on their way, and for a full stderr, all together.
const SCAN_LIMIT: Duration = Duration::from_millis(400);
const HEADROOM_LIMIT: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(5);
const SCANCEL_LIMIT: Duration = Duration::from_secs(2);
const RECORD_LIMIT: Duration = Duration::from_millis(500);

pub struct Standalone {
    pub pipeline: Pipeline,
    /// A job can stay full, and must not pay for that at every task's exit.
    waits_for_headroom: bool,
}

impl Standalone {
    pub fn new(pipeline: Pipeline) -> Self {
        Self { pipeline, waits_for_headroom: true }
    }

    pub fn scan_if_requested(&mut self) {
        if self.pipeline.requested_scan().is_some() {
            self.sync(SyncKind::Scan);
        }
    }

    pub fn sync(&mut self, kind: SyncKind) {
        let limit = Instant::now() + SCAN_LIMIT;
        if self.pipeline.requested_scan() == Some(Reason::CounterRose) {
            self.wait_for_headroom();
        }
        self.decide(kind.into(), limit);
        self.pipeline.sinks.send();
        if kind >= SyncKind::Flush {
            self.pipeline.sinks.user.sum_up();
        }
        self.write_lines(if kind == SyncKind::Flush { limit } else { Instant::now() });
        self.stop_other_nodes();
        if kind == SyncKind::Stop {
            self.write_records();
            self.pipeline.sinks.close(0);
        }
    }

    /// All that we allocate counts against the job, whose victim may not be gone yet.
    fn wait_for_headroom(&mut self) {
        let limit = Instant::now() + HEADROOM_LIMIT;
        while self.waits_for_headroom && self.pipeline.headroom() < Headroom::Ample {
            self.waits_for_headroom = Instant::now() < limit;
            wait::until([], Some(Instant::now() + PAUSE));
        }
    }

    /// Scans until nothing is open, since nobody will come back for it.
    fn decide(&mut self, reason: Reason, limit: Instant) {
        loop {
            let is_last = Instant::now() >= limit;
            self.pipeline.request_scan(if is_last { Reason::LastChance } else { reason });
            let log = self.pipeline.read_log();
            self.pipeline.scan(log);
            if is_last || self.pipeline.is_decided() {
                return;
            }
            if let Some(deadline) =
                self.pipeline.deadline().filter(|_| !self.pipeline.is_log_behind())
            {
                wait::until([], Some(deadline.min(limit)));
            }
        }
    }

    /// Slurm's logger would block for 5 s on a full pipe, holding a lock that all of slurmstepd needs.
    pub fn write_lines(&mut self, limit: Instant) {
        let (user, stderr) = (&mut self.pipeline.sinks.user, std::io::stderr());
        while user.has_lines()
            && wait::until([(stderr.as_fd(), PollFlags::POLLOUT)], Some(limit)).any()
            && let Some(line) = user.next_line()
        {
            log::to_user(&line);
        }
    }

    /// Slurm kills what is left in the step's cgroup, so this waits for the command.
    fn stop_other_nodes(&mut self) {
        let Some(mut scancel) = self.pipeline.stop_other_nodes() else { return };
        let limit = Instant::now() + SCANCEL_LIMIT;
        while matches!(scancel.try_wait(), Ok(None)) && Instant::now() < limit {
            wait::until([], Some(Instant::now() + PAUSE));
        }
    }

    /// Only the exit hook can start a thread, and only a thread can be left behind on a dead disk.
    /// The library is never unmapped, so that is safe.
    fn write_records(&mut self) {
        let Some(recorder) = &mut self.pipeline.sinks.recorder else { return };
        let limit = Instant::now() + RECORD_LIMIT;
        recorder.advance(WithoutThread::GiveUp);
        while let Some(signal) = recorder.busy_signal().filter(|_| Instant::now() < limit) {
            wait::until([(signal, PollFlags::POLLIN)], Some(limit));
            recorder.advance(WithoutThread::GiveUp);
        }
    }
}
