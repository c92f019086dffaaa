//! Who reports: the monitor, or from the moment that it fails, the hooks themselves.

use super::helper_link::HelperLink;
use super::monitor_link::{Failure, MonitorLink};
use super::standalone::Standalone;
use crate::slurm::{self, orphan, plugin_path};
use oomreport::{Line, Outcome};
use oomwatch::config::{Config, MONITOR_NAME};
use oomwatch::context::{Context, Event};
use oomwatch::handoff::{Handoff, Script};
use oomwatch::protocol::{self, Channel, Duty, Order, SyncKind, role};
use oomwatch::sources::kmsg::Position;
use oomwatch::step::Step;
use oomwatch::timing::{HOLD_LIMIT, LATE_LIMIT};
use oomwatch::{log, wait};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant, SystemTime};

/// Slurm kills what is left in the step's cgroup, so a helper that a hook has started must get out first.
const HELPER_START_LIMIT: Duration = LATE_LIMIT;

pub struct Reporter {
    pub context: Context,
    /// Idle while there is a monitor.
    standalone: Standalone,
    monitor: Option<MonitorLink>,
    /// `None` for the usual place.
    program: Option<PathBuf>,
    /// The step's events so far, which `standalone` learns when it takes over.
    events: Vec<Event>,
    has_stopped_other_nodes: bool,
}

impl Reporter {
    pub fn start(config: Config, arguments: Vec<Vec<u8>>, step: Step) -> Self {
        // Each side has a position of its own. Both start now, before any task can be killed.
        let own_log = config.sources.kmsg.then(Position::at_the_end).and_then(|opened| {
            opened.map_err(|error| log::verbose(&format!("not using /dev/kmsg: {error}"))).ok()
        });
        let program = config.monitor.path(plugin_path);
        let monitor = program.as_ref().and_then(|path| {
            let log = own_log.is_some().then(Position::at_the_end).transpose();
            let started = log.and_then(|log| MonitorLink::start(path, arguments, &step, log));
            started
                .map_err(|error| explain(&format!("cannot start {}: {error}", path.display())))
                .ok()
        });
        Self {
            standalone: Standalone::new(&config, &step, own_log),
            context: Context::new(config.site, step),
            monitor,
            program,
            events: Vec::new(),
            has_stopped_other_nodes: false,
        }
    }

    pub fn post(&mut self, event: Event) {
        self.context.learn(&event);
        self.events.push(event.clone());
        self.with_monitor(|monitor| monitor.post(event));
    }

    pub fn channel_to_the_monitor(&self) -> Option<Channel> {
        self.monitor.as_ref()?.copy_of_the_channel()
    }

    pub fn hand_over_stderr(&mut self) {
        self.with_monitor(MonitorLink::hand_over_stderr);
    }

    /// The tasks run when this returns.
    pub fn after_the_launch(&mut self) {
        if self.context.stops() {
            self.with_monitor(|monitor| monitor.sync(SyncKind::Launch));
        }
        self.monitor.iter().for_each(MonitorLink::after_the_launch);
    }

    /// Without a monitor, nothing else would reach the user before a task's exit.
    pub fn write_early_lines(&mut self) {
        if self.monitor.is_none() {
            self.standalone.write(self.context.options_without_effect(false), Instant::now());
        }
    }

    pub fn task_ended(&mut self, id: u32, pid: u32, status: i32) {
        let by_sigkill = libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGKILL;
        self.post(Event::TaskEnded { id, pid, by_sigkill, has_failed: status != 0 });
        // Slurm's own message about the task comes next, and its pid is free to be used again.
        if by_sigkill || self.context.step.container.is_some() {
            self.with_monitor(|monitor| monitor.sync(SyncKind::Scan));
            // Once the monitor has judged this exit, its pid must prove nothing after a handover.
            if self.monitor.as_ref().is_some_and(MonitorLink::has_answered)
                && let Some(Event::TaskEnded { by_sigkill, .. }) = self.events.last_mut()
            {
                *by_sigkill = false;
            }
        }
        if self.monitor.is_none() && self.standalone.has_work() {
            self.sync(SyncKind::Scan);
        }
    }

    pub fn sync(&mut self, kind: SyncKind) {
        self.with_monitor(|monitor| monitor.sync(kind));
        if self.monitor.is_some() {
            return;
        }
        self.standalone.sync(kind, &self.context);
        let must_stop = self.context.must_stop_other_nodes() && self.standalone.sinks.has_victims();
        if must_stop && !std::mem::replace(&mut self.has_stopped_other_nodes, true) {
            self.run_helper(Duty::StopStep, &[], Instant::now() + HELPER_START_LIMIT);
        }
    }

    fn handoff(&self) -> Option<&Handoff> {
        match &self.monitor {
            Some(monitor) => monitor.handoff.as_ref(),
            None => self.standalone.sinks.handoff.get(),
        }
    }

    /// Slurm counts the job as running until the batch step's last exit returns, and `srun` waits for its step's.
    pub fn hold_for_a_retry(&mut self, script_status: i32, output_channel: Option<&OwnedFd>) {
        let limit = Instant::now() + HOLD_LIMIT;
        if self.context.retries() == 0 && !self.context.learns_a_size() {
            return;
        }
        let script = self.handoff().filter(|it| it.is_kill()).map(|it| it.script);
        if self.context.step.is_batch() {
            let stderr = io::stderr();
            let descriptors =
                Vec::from_iter([stderr.as_fd()].into_iter().chain(output_channel.map(AsFd::as_fd)));
            if !self.run_helper(Duty::Conclude { script_status }, &descriptors, limit)
                && script.is_some()
                && self.context.retries() > 0
            {
                log::info("the helper did not finish the retry");
                self.standalone.write([Line::note(Outcome::UNFINISHED)], Instant::now());
            }
        } else if script.is_some() && !self.run_helper(Duty::TellBatchStep, &[], limit) {
            // The batch step may have read our promise that `srun` waits.
            wait::at_most(limit.saturating_duration_since(Instant::now()), || {
                script == Some(Script::WentOn)
            });
        }
    }

    /// Returns whether it has let the step go in time.
    fn run_helper(&mut self, duty: Duty, descriptors: &[BorrowedFd<'_>], limit: Instant) -> bool {
        let order = Order {
            duty,
            context: self.context.clone(),
            handoff: self.handoff().cloned(),
            run: self.monitor.as_ref().and_then(|it| it.run.clone()),
            hold_ends: SystemTime::now() + limit.saturating_duration_since(Instant::now()),
        };
        let Ok((helper, helpers_end)) = HelperLink::new(&order, descriptors) else { return false };
        self.with_monitor(|monitor| monitor.start_helper(helpers_end.as_fd()));
        if self.monitor.is_some() {
            drop(helpers_end);
            return helper.await_release(limit, false);
        }
        // If a failed monitor has started one too, only one of them gets the order.
        let program =
            self.program.clone().unwrap_or_else(|| plugin_path().with_file_name(MONITOR_NAME));
        let step = &self.context.step;
        match orphan::start(&program, protocol::arguments(role::LAUNCH_HELPER, step), helpers_end) {
            Ok(_) => helper.await_release(limit, true),
            Err(error) => {
                slurm::log::error(&format!("cannot start {}: {error}", program.display()));
                false
            }
        }
    }

    /// Lets the monitor finish what it has begun, and goes on without it.
    pub fn dismiss_monitor(&mut self) {
        self.with_monitor(|monitor| monitor.sync(SyncKind::Exit).and(Err(Failure::Dismissed)));
    }

    /// Takes over if the call fails. Without a monitor, passes the events on to `standalone`.
    fn with_monitor(&mut self, call: impl FnOnce(&mut MonitorLink) -> Result<(), Failure>) {
        let mut checkpoint = None;
        if let Some(monitor) = &mut self.monitor {
            let Err(failure) = call(monitor) else { return };
            checkpoint = self.monitor.take().and_then(MonitorLink::kill);
            explain(&format!("the monitor {failure}"));
        }
        for event in self.events.drain(..) {
            self.standalone.scanner.learn(event, &self.context);
        }
        if let Some(checkpoint) = checkpoint {
            self.standalone.resume(checkpoint);
        }
    }
}

fn explain(reason: &str) {
    log::info(&format!("{reason}; kills are reported when tasks exit"));
}
