//! The monitor: one poll loop, until the step ends or slurmstepd is gone.

use crate::devices::Devices;
use crate::helper;
use crate::outbox::{Outbox, Urgency};
use crate::peak_report::PeakReport;
use crate::prefix::Prefix;
use crate::retry;
use crate::sampling::Sampling;
use crate::site::SiteReader;
use crate::step_notes;
use crate::stop::Stop;
use crate::sync::SyncRequest;
use crate::wakeups::Wakeups;
use nix::poll::PollFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use oomreport::Line;
use oomwatch::checkpoint::{Checkpoint, CheckpointFile};
use oomwatch::config::Config;
use oomwatch::context::{Context, Event};
use oomwatch::protocol::{
    Channel, Doorbell, Duty, Received, SyncKind, ToHook, ToMonitor, relay_log,
};
use oomwatch::scanner::{Found, Scanner};
use oomwatch::sinks::{Recorder, Sinks};
use oomwatch::sources::kmsg::Position;
use oomwatch::threads::{WithoutThread, Worker};
use oomwatch::{fault, log, wait};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// A stop waits so long for a stderr that nobody reads, before it goes on to the step's other nodes.
const REPORT_PATIENCE: Duration = Duration::from_secs(2);
/// Tasks start and end in bursts. So after such an event, only the doorbell wakes the monitor for
/// the next messages. Every scan still reads them first.
const BURST_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Shutdown {
    NotBegun,
    /// slurmstepd is gone. One last scan finds its own kill.
    Orphaned,
    /// The sinks are closed, and the exit hook is yet to hear that.
    Answering,
    Done,
}

/// The stop of the step's other nodes, which follows the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum OtherNodes {
    Running,
    StopBy(Instant),
    Stopped,
}

struct Monitor<'a> {
    channel: &'a Channel,
    doorbell: Doorbell,
    buffer: Vec<u8>,
    last_task_event: Option<Instant>,
    request: Option<SyncRequest>,
    request_deadline: Option<Instant>,
    /// The number of a request whose answer the socket has not yet taken.
    answer: Option<u64>,
    shutdown: Shutdown,

    config: Config,
    slurm_version: u32,
    context: Context,
    site_reader: SiteReader,
    retry_notice: Worker<Option<Line>>,

    wakeups: Wakeups,
    scanner: Scanner,
    sinks: Sinks,
    outbox: Outbox,
    checkpoint: CheckpointFile,

    sampling: Option<Sampling>,
    peak_report: PeakReport,
    devices: Option<Devices>,
    stop: Option<Stop>,
    other_nodes: OtherNodes,
}

pub fn run(channel: &Channel) -> io::Result<()> {
    let mut monitor = Monitor::start(channel)?;
    let mut is_ready = false;
    loop {
        monitor.receive()?;
        if monitor.wakeups.after_wait(&mut monitor.scanner, is_ready) {
            monitor.scan()?;
        }
        // After the scan, so that a kill is known before any process is read.
        monitor.sample();
        monitor.deliver();
        monitor.stop_other_nodes_if_due();
        monitor.answer();
        if monitor.shutdown == Shutdown::Done {
            return Ok(());
        }
        is_ready = monitor.wait();
    }
}

impl<'a> Monitor<'a> {
    fn start(channel: &'a Channel) -> io::Result<Self> {
        let mut buffer = vec![0; MAX_MESSAGE_BYTES];
        // The plugin sends this before it starts the monitor.
        let Received::Message(ToMonitor::Start { arguments, step, slurm_version }, descriptors) =
            channel.receive(&mut buffer)
        else {
            return Err(io::Error::other("the plugin has sent no start"));
        };
        // The sampler takes a descriptor for each process, and a stop two for each task.
        let _ = getrlimit(Resource::RLIMIT_NOFILE)
            .and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most));
        let mut descriptors = descriptors.into_iter();
        let mut required = || descriptors.next().ok_or(io::ErrorKind::InvalidData);
        let checkpoint = CheckpointFile::from(required()?);
        let doorbell = Doorbell::from(required()?);
        let log = descriptors.next().map(Position::handed_over);
        let (config, _) = Config::parse(arguments.iter().map(Vec::as_slice), &step.node);
        Ok(Self {
            channel,
            doorbell,
            buffer,
            last_task_event: None,
            request: None,
            request_deadline: None,
            answer: None,
            shutdown: Shutdown::NotBegun,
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

    /// Returns whether the descriptor that `wakeups` is interested in is ready.
    fn wait(&self) -> bool {
        let (source, source_deadline) = self.wakeups.interest(&self.scanner);
        let pause_end =
            self.last_task_event.map(|time| time + BURST_PAUSE).filter(|&end| end > Instant::now());
        let mut events = PollFlags::empty();
        events.set(PollFlags::POLLIN, pause_end.is_none());
        events.set(PollFlags::POLLOUT, self.answer.is_some());
        let readable = [
            self.outbox.completion_fd(),
            self.retry_notice.completion_fd(),
            self.peak_report.completion_fd(),
            self.sinks.recorder.as_ref().and_then(Recorder::completion_fd),
            self.devices.as_ref().and_then(Devices::socket),
        ];
        let interests = std::iter::once((self.doorbell.as_fd(), PollFlags::POLLIN))
            .chain(source)
            .chain((self.shutdown != Shutdown::Orphaned).then_some((self.channel.as_fd(), events)))
            .chain(readable.into_iter().flatten().map(|fd| (fd, PollFlags::POLLIN)));
        let deadlines = [
            source_deadline,
            self.scanner.deadline(),
            self.sinks.deadline(),
            self.sinks.narration.summary_due(),
            self.outbox.deadline(),
            self.sampling.as_ref().and_then(|sampling| sampling.deadline(&self.context)),
            self.devices.as_ref().and_then(Devices::deadline),
            if let OtherNodes::StopBy(time) = self.other_nodes { Some(time) } else { None },
            self.request_deadline,
            pause_end,
        ];
        let ready = wait::until(interests, deadlines.into_iter().flatten().min());
        if ready.has(0) {
            self.doorbell.reset();
        }
        ready.has(1) && source.is_some()
    }

    fn receive(&mut self) -> io::Result<()> {
        while self.shutdown != Shutdown::Orphaned {
            match self.channel.receive(&mut self.buffer) {
                Received::Message(message, descriptors) => {
                    self.obey(message, descriptors.into_iter().next())
                }
                Received::Nothing => break,
                Received::Garbled => {
                    return Err(io::Error::other("the plugin's message is garbled"));
                }
                Received::Closed => {
                    self.shutdown = Shutdown::Orphaned;
                    self.request = Some(SyncRequest::new(None, SyncKind::Exit, &mut self.scanner));
                }
            }
        }
        Ok(())
    }

    fn obey(&mut self, message: ToMonitor, descriptor: Option<OwnedFd>) {
        match (message, descriptor) {
            (ToMonitor::Stderr, Some(stderr)) => self.outbox.set_target(stderr),
            (ToMonitor::StartHelper, Some(channel)) => helper::start(&self.context.step, channel),
            (ToMonitor::Event(event), _) => self.learn(event),
            (ToMonitor::Sync { number, kind }, _) => {
                if kind == SyncKind::Launch {
                    self.arm_the_stop();
                }
                self.request = Some(SyncRequest::new(Some(number), kind, &mut self.scanner));
            }
            (ToMonitor::Start { .. } | ToMonitor::Stderr | ToMonitor::StartHelper, _) => {}
        }
    }

    fn learn(&mut self, event: Event) {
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
                self.last_task_event = Some(Instant::now());
                self.sampling.iter_mut().for_each(|sampling| sampling.sampler.note_task());
            }
            Event::TaskEnded { .. } => self.last_task_event = Some(Instant::now()),
            Event::Restarts(_) => {}
        }
        self.scanner.learn(event, &self.context);
    }

    fn arm_the_stop(&mut self) {
        let armed =
            Stop::arm(&self.context, self.scanner.counters.clone(), self.scanner.kmsg.is_some());
        self.stop =
            armed.map_err(|error| log::info(&format!("cannot prepare the stop: {error}"))).ok();
    }

    fn scan(&mut self) -> io::Result<()> {
        let log = self.scanner.read_log();
        self.receive()?;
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
        Ok(())
    }

    fn sample(&mut self) {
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

    fn deliver(&mut self) {
        let awaits_the_stop = self.stop.as_ref().is_some_and(Stop::is_pending);
        let is_ending =
            self.request.as_mut().is_some_and(|it| it.conclude(&mut self.scanner, awaits_the_stop));
        if self.sinks.handoff.awaits_judgement()
            && (is_ending || (self.scanner.is_caught_up() && !awaits_the_stop))
        {
            let was_in_time =
                self.stop.as_ref().is_some_and(|it| it.was_in_time(&self.scanner, &self.context));
            self.sinks.handoff.judge(was_in_time, &self.context);
            self.save_checkpoint();
        }
        self.sinks.send(&self.context);
        self.collect_lines(is_ending);
        if self.outbox.needs_a_checkpoint() {
            self.save_checkpoint();
        }
        let urgency = self.request.as_ref().map_or(Urgency::Normal, SyncRequest::urgency);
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
    fn collect_lines(&mut self, is_ending: bool) {
        let now = Instant::now();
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
            let has_succeeded = self.shutdown != Shutdown::Orphaned
                && !self.context.has_a_failed_task
                && !self.sinks.has_victims();
            if self.config.peaks.is_some() {
                self.site_reader.update(&mut self.context.site);
            }
            self.peak_report.conclude(sampling, &self.context, has_succeeded);
        }
        self.outbox.add(self.peak_report.advance());
    }

    fn stop_other_nodes_if_due(&mut self) {
        if self.other_nodes == OtherNodes::Running
            && self.sinks.has_victims()
            && self.context.must_stop_other_nodes()
        {
            self.other_nodes = OtherNodes::StopBy(Instant::now() + REPORT_PATIENCE);
        }
        let is_ending = self.request.as_ref().is_some_and(|it| it.kind == SyncKind::Exit);
        if let OtherNodes::StopBy(time) = self.other_nodes
            && (self.outbox.is_idle() || is_ending || time <= Instant::now())
        {
            self.other_nodes = OtherNodes::Stopped;
            helper::order(Duty::StopStep, &self.context, None);
        }
    }

    /// Whether a request of this kind is still to wait for a thread or a service.
    fn has_other_work(&self, kind: SyncKind) -> bool {
        let is_recording =
            self.sinks.recorder.as_ref().is_some_and(|it| it.completion_fd().is_some());
        self.devices.as_ref().is_some_and(|it| it.last_chance().is_some())
            || self.peak_report.has_lines_to_come()
            || match kind {
                SyncKind::Exit => is_recording || self.peak_report.completion_fd().is_some(),
                _ => self.retry_notice.is_busy(),
            }
    }

    fn answer(&mut self) {
        let pending = |it: &SyncRequest| {
            it.pending_until(&self.scanner, &self.outbox, self.has_other_work(it.kind))
        };
        self.request_deadline = self.request.as_ref().and_then(pending);
        if let Some(SyncRequest { number, kind, .. }) =
            self.request.take_if(|_| self.request_deadline.is_none())
        {
            self.answer = number;
            if kind == SyncKind::Exit {
                self.sinks.close();
                self.peak_report.close();
                self.outbox.close();
                self.save_checkpoint();
                self.shutdown = if number.is_some() { Shutdown::Answering } else { Shutdown::Done };
            }
        }
        let handoff = || self.sinks.handoff.get().cloned();
        if relay_log(self.channel)
            && let Some(number) = self.answer
            && self.channel.send(&ToHook::Synced { number, handoff: handoff() }, &[]).is_ok()
        {
            self.answer = None;
            if self.shutdown == Shutdown::Answering {
                self.shutdown = Shutdown::Done;
            }
        }
    }
}
