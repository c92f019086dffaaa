//! Who reports: the monitor, or from the moment that it fails, the hooks themselves.

use super::monitor::{Failure, Monitor};
use super::standalone::Standalone;
use crate::slurm::plugin_path;
use oomwatch::config::Config;
use oomwatch::log;
use oomwatch::pipeline::Pipeline;
use oomwatch::protocol::SyncKind;
use oomwatch::sources::kmsg::Position;
use oomwatch::step::{Event, Step};
use std::time::Instant;

pub struct Reporter {
    /// Idle while there is a monitor.
    standalone: Standalone,
    monitor: Option<Monitor>,
    /// The step's events so far, which `standalone` learns when it takes over.
    events: Vec<Event>,
    reads_oomkilled: bool,
}

impl Reporter {
    pub fn start(config: Config, arguments: Vec<Vec<u8>>, step: &Step) -> Self {
        // Each side has a position of its own. Both start now, before any task can be killed.
        let own_log = config.sources.kmsg.then(Position::at_the_end).and_then(|opened| {
            opened.map_err(|error| log::verbose(&format!("not using /dev/kmsg: {error}"))).ok()
        });
        let monitor = config.monitor.path(plugin_path).and_then(|path| {
            let log = own_log.is_some().then(Position::at_the_end).transpose();
            let started = log.and_then(|log| Monitor::start(&path, arguments, step, log));
            started
                .map_err(|error| explain(&format!("cannot start {}: {error}", path.display())))
                .ok()
        });
        Self {
            standalone: Standalone::new(Pipeline::new(&config, step.clone(), own_log)),
            monitor,
            events: Vec::new(),
            reads_oomkilled: step.container.is_some(),
        }
    }

    pub fn post(&mut self, event: Event) {
        self.events.push(event.clone());
        self.with_monitor(|monitor| monitor.post(event));
    }

    pub fn hand_over_stderr(&mut self) {
        self.with_monitor(Monitor::hand_over_stderr);
    }

    pub fn after_the_launch(&self) {
        self.monitor.iter().for_each(Monitor::after_the_launch);
    }

    /// Without a monitor, nothing else would reach the user before a task's exit.
    pub fn write_early_lines(&mut self) {
        self.standalone.write_lines(Instant::now());
    }

    pub fn task_ended(&mut self, id: u32, pid: u32, by_sigkill: bool) {
        self.post(Event::TaskEnded { id, pid, by_sigkill });
        // Slurm's own message about the task comes next, and its pid is free to be used again.
        if by_sigkill || self.reads_oomkilled {
            self.with_monitor(|monitor| monitor.sync(SyncKind::Scan));
            if self.monitor.as_ref().is_some_and(Monitor::has_answered) {
                // The monitor has judged this exit. After a handover its pid must prove nothing.
                self.events.pop();
                self.events.push(Event::TaskEnded { id, pid, by_sigkill: false });
            }
        }
        if self.monitor.is_none() {
            self.standalone.scan_if_requested();
        }
    }

    pub fn sync(&mut self, kind: SyncKind) {
        self.with_monitor(|monitor| monitor.sync(kind));
        if self.monitor.is_none() {
            self.standalone.sync(kind);
        }
    }

    /// Lets the monitor finish what it has begun, and goes on without it.
    pub fn dismiss_monitor(&mut self) {
        self.with_monitor(|monitor| monitor.sync(SyncKind::Stop).and(Err(Failure::Dismissed)));
    }

    /// Takes over if the call fails. Without a monitor, passes the events on to `standalone`.
    fn with_monitor(&mut self, call: impl FnOnce(&mut Monitor) -> Result<(), Failure>) {
        let mut checkpoint = None;
        if let Some(monitor) = &mut self.monitor {
            let Err(failure) = call(monitor) else { return };
            checkpoint = self.monitor.take().and_then(Monitor::kill);
            explain(&format!("the monitor {failure}"));
        }
        for event in self.events.drain(..) {
            self.standalone.pipeline.learn(event);
        }
        if let Some(checkpoint) = checkpoint {
            self.standalone.pipeline.resume(checkpoint);
        }
    }
}

fn explain(reason: &str) {
    log::info(&format!("{reason}; kills are reported when tasks exit"));
}
