//! The watching of one step: from a kill or a sample to the user's lines. It knows nothing of the hooks' messages.

use crate::devices::Devices;
use crate::outbox::{Outbox, Urgency};
use crate::peak_report::PeakReport;
use crate::prefix::Prefix;
use crate::sampling::Sampling;
use crate::site::SiteReader;
use crate::stop::Stop;
use crate::wakeups::Wakeups;
use crate::{helper, retry, step_notes};
use nix::poll::PollFlags;
use oomreport::Line;
use oomwatch::checkpoint::{Checkpoint, CheckpointFile};
use oomwatch::config::Config;
use oomwatch::context::{Context, Event};
use oomwatch::protocol::Duty;
use oomwatch::scanner::{Found, LogRead, Scanner};
use oomwatch::sinks::{Recorder, Sinks};
use oomwatch::sizing::MeasuredRun;
use oomwatch::sources::kmsg::Position;
use oomwatch::step::Step;
use oomwatch::threads::{WithoutThread, Worker};
use oomwatch::{fault, log};
use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

/// A stop waits so long for a stderr that nobody reads, before it goes on to the step's other nodes.
const REPORT_PATIENCE: Duration = Duration::from_secs(2);

/// The stop of the step's other nodes, which follows the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OtherNodes {
    Running,
    StopBy(Instant),
    Stopped,
}

/// How the step has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    TasksEnded,
    StepdDied,
}

pub struct Watch {
    config: Config,
    slurm_version: u32,
    pub context: Context,
    site_reader: SiteReader,
    retry_notice: Worker<Option<Line>>,

    pub wakeups: Wakeups,
    pub scanner: Scanner,
    pub sinks: Sinks,
    pub outbox: Outbox,
    checkpoint: CheckpointFile,

    sampling: Option<Sampling>,
    peak_report: PeakReport,
    devices: Option<Devices>,
    stop: Option<Stop>,
    other_nodes: OtherNodes,
}

impl Watch {
    pub fn new(
        config: Config,
        step: Step,
        slurm_version: u32,
        checkpoint: CheckpointFile,
        log: Option<Position>,
    ) -> io::Result<Self> {
        Ok(Self {
            slurm_version,
            site_reader: SiteReader::new(),
            retry_notice: Worker::new("oom-retry"),
            wakeups: Wakeups::new(),
            scanner: Scanner::new(&config, &step, log),
            sinks: Sinks::new(&config, &step),
            outbox: Outbox::new(
                Prefix::new(slurm_version, &step.node, None),
                checkpoint.begun_lines()?,
            ),
            checkpoint,
            sampling: None,
            peak_report: PeakReport::new(&config),
            devices: None,
            stop: None,
            other_nodes: OtherNodes::Running,
            context: Context::new(config.site.clone(), step),
            config,
        })
    }

    /// The descriptors that become readable when a thread or a service has answered.
    pub fn completions(&self) -> impl Iterator<Item = (BorrowedFd<'_>, PollFlags)> {
        let readable = [
            self.outbox.completion_fd(),
            self.retry_notice.completion_fd(),
            self.peak_report.completion_fd(),
            self.sinks.recorder.as_ref().and_then(Recorder::completion_fd),
            self.devices.as_ref().and_then(Devices::socket),
        ];
        readable.into_iter().flatten().map(|fd| (fd, PollFlags::POLLIN))
    }

    pub fn deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.scanner.deadline(),
            self.sinks.deadline(),
            self.sinks.narration.summary_due(),
            self.outbox.deadline(),
            self.sampling.as_ref().and_then(|sampling| sampling.deadline(&self.context)),
            self.devices.as_ref().and_then(Devices::deadline),
            if let OtherNodes::StopBy(time) = self.other_nodes { Some(time) } else { None },
        ];
        deadlines.into_iter().flatten().min()
    }

    pub fn learn(&mut self, event: Event) {
        self.context.learn(&event);
        let context = &self.context;
        match &event {
            Event::Request(_) => {
                self.site_reader.start(context);
                retry::notice::start(&mut self.retry_notice, context);
                self.outbox.add(context.options_without_effect(self.config.sample.is_some()));
            }
            Event::Cgroups { hierarchy, step, .. } => {
                let node = &context.step.node;
                self.outbox.prefix = Prefix::new(self.slurm_version, node, Some(&step.cgroup));
                // A shared GPU's figures are several jobs'.
                let socket = self
                    .config
                    .devices
                    .clone()
                    .filter(|_| !context.step.is_extern() && !context.request.shares_gpus);
                self.devices =
                    socket.map(|path| Devices::new(path, node, hierarchy.version, &step.cgroup));
                let wants_peak = self.peak_report.prepare(context, self.outbox.target());
                // The extern step has no request, which starts this for the others.
                if wants_peak && context.step.is_extern() {
                    self.site_reader.start(context);
                }
                self.sampling = Sampling::new(context, self.config.sample, wants_peak);
            }
            Event::TaskStarted { .. } => {
                self.sampling.iter_mut().for_each(|sampling| sampling.sampler.note_task());
            }
            Event::TaskEnded { .. } | Event::Restarts(_) => {}
        }
        self.scanner.learn(event, &self.context);
    }

    pub fn arm_the_stop(&mut self) {
        let armed =
            Stop::arm(&self.context, self.scanner.counters.clone(), self.scanner.kmsg.is_some());
        self.stop =
            armed.map_err(|error| log::info(&format!("cannot prepare the stop: {error}"))).ok();
    }

    pub fn scan(&mut self, log: LogRead) {
        self.context.has_been_stopped =
            self.stop.as_ref().is_some_and(Stop::has_suspended_the_step);
        if log.may_have_a_kill() {
            self.site_reader.update(&mut self.context.site);
        }
        let mut scan = self.scanner.scan(log, &self.context);
        for found in &mut scan.found {
            let Found::Victim { victim, killed_at } = found else { continue };
            if self.stop.is_none() && self.context.stops() {
                self.arm_the_stop();
            }
            self.stop.iter_mut().for_each(|stop| stop.add_victim(victim));
            self.sampling
                .iter()
                .for_each(|sampling| sampling.sampler.add_evidence(victim, *killed_at));
            self.devices.iter_mut().for_each(|devices| devices.follow(victim));
            self.outbox.note_kill(Instant::now());
        }
        self.outbox.add(self.sinks.add(&scan.found, &self.context));
        if let Some(sampling) = self
            .sampling
            .as_mut()
            .filter(|_| !scan.found.is_empty() || self.scanner.has_a_pending_kill())
        {
            sampling.sampler.note_kill();
        }
        if !scan.found.is_empty() {
            step_notes::leave_kills(&self.context, self.sinks.victims());
            fault::panic_if("monitor");
        }
        // A line that comes after its count changes the kill counts, and gives no report.
        if !scan.found.is_empty() || (scan.logged > 0 && self.sinks.has_victims()) {
            self.save_checkpoint();
        }
        self.wakeups.after_scan(&self.scanner, &scan, &self.context);
    }

    pub fn sample(&mut self) {
        // That frees the kernel's peak counter for the batch step.
        self.sampling.take_if(|_| PeakReport::is_left_to_the_batch_step(&self.context));
        let Some(sampling) = &mut self.sampling else { return };
        for alert in sampling.sample_if_due(&self.context) {
            self.site_reader.update(&mut self.context.site);
            self.outbox.add(sampling.act_on(alert, &self.context, &mut self.sinks.handoff));
        }
    }

    fn save_checkpoint(&mut self) {
        let (mut lines, lines_before) = self.outbox.for_the_checkpoint();
        lines.extend(self.sinks.narration.pending_summary());
        let checkpoint = Checkpoint {
            scanner: self.scanner.progress(),
            sinks: self.sinks.progress(),
            lines,
            lines_before,
        };
        if let Err(error) = self.checkpoint.save(&checkpoint) {
            log::info(&format!("cannot save the monitor's checkpoint: {error}"));
        }
    }

    /// For the user's history, once the step has ended.
    pub fn measured_run(&self) -> Option<Box<MeasuredRun>> {
        self.peak_report.for_the_history.clone()
    }

    pub fn awaits_the_stop(&self) -> bool {
        self.stop.as_ref().is_some_and(Stop::is_pending)
    }

    /// With an `end`, the step's last lines are due.
    pub fn deliver(&mut self, end: Option<End>, urgency: Urgency) {
        if self.sinks.handoff.awaits_judgement()
            && (end.is_some() || (self.scanner.is_caught_up() && !self.awaits_the_stop()))
        {
            let was_in_time =
                self.stop.as_ref().is_some_and(|it| it.was_in_time(&self.scanner, &self.context));
            self.sinks.handoff.judge(was_in_time, &self.context);
            self.save_checkpoint();
        }
        self.sinks.send(&self.context);
        self.collect_lines(end);
        if self.outbox.needs_a_checkpoint() {
            self.save_checkpoint();
        }
        self.outbox.advance(urgency, || self.context.headroom());
        if let Some(recorder) = &mut self.sinks.recorder {
            let had_unwritten = recorder.has_unwritten();
            recorder.advance(WithoutThread::RunHere);
            if had_unwritten && !recorder.has_unwritten() {
                self.save_checkpoint();
            }
        }
    }

    /// The lines that follow no scan.
    fn collect_lines(&mut self, end: Option<End>) {
        let (now, is_ending) = (Instant::now(), end.is_some());
        self.outbox.add(self.retry_notice.take_result().flatten());
        if let Some(devices) = &mut self.devices {
            self.outbox.add(devices.advance());
            if is_ending && devices.last_chance().is_some_and(|last| last <= now) {
                self.outbox.add(devices.hang_up());
            }
        }
        if is_ending || self.sinks.narration.summary_due().is_some_and(|due| due <= now) {
            self.outbox.add(self.sinks.narration.sum_up());
        }
        if let Some(sampling) = self.sampling.as_mut().filter(|_| is_ending) {
            let has_succeeded = end == Some(End::TasksEnded)
                && !self.context.has_a_failed_task
                && !self.sinks.has_victims();
            if self.config.peaks.is_some() {
                self.site_reader.update(&mut self.context.site);
            }
            self.peak_report.conclude(sampling, &self.context, has_succeeded);
        }
        self.outbox.add(self.peak_report.advance());
    }

    pub fn stop_other_nodes_if_due(&mut self, is_exiting: bool) {
        if self.other_nodes == OtherNodes::Running
            && self.sinks.has_victims()
            && self.context.must_stop_other_nodes()
        {
            self.other_nodes = OtherNodes::StopBy(Instant::now() + REPORT_PATIENCE);
        }
        if let OtherNodes::StopBy(time) = self.other_nodes
            && (self.outbox.is_idle() || is_exiting || time <= Instant::now())
        {
            self.other_nodes = OtherNodes::Stopped;
            helper::order(Duty::StopStep, &self.context, None);
        }
    }

    /// Whether a thread or a service is yet to answer.
    pub fn has_other_work(&self, is_exiting: bool) -> bool {
        let is_recording =
            self.sinks.recorder.as_ref().is_some_and(|it| it.completion_fd().is_some());
        self.devices.as_ref().is_some_and(|it| it.last_chance().is_some())
            || self.peak_report.has_lines_to_come()
            || match is_exiting {
                true => is_recording || self.peak_report.completion_fd().is_some(),
                false => self.retry_notice.is_busy(),
            }
    }

    pub fn close(&mut self) {
        self.sinks.close();
        self.peak_report.close();
        self.outbox.close();
        self.save_checkpoint();
    }
}
