//! The second stage: one poll loop, until the step ends or slurmstepd is gone.

use crate::prefix::Prefix;
use crate::stderr::{Stderr, Urgency};
use crate::sync::{Status, SyncRequest};
use crate::wakeups::Wakeups;
use crate::{relay_log, retry_notice};
use nix::poll::PollFlags;
use oomwatch::checkpoint::{Checkpoint, CheckpointFile};
use oomwatch::config::Config;
use oomwatch::pipeline::Pipeline;
use oomwatch::protocol::{Channel, Doorbell, FromMonitor, Received, SyncKind, ToMonitor};
use oomwatch::sinks::Devices;
use oomwatch::sources::kmsg::Position;
use oomwatch::step::{Event, Step};
use oomwatch::threads::{WithoutThread, Worker};
use oomwatch::{fault, log, wait};
use std::io;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// A stop waits so long for a stderr that nobody reads, before it goes on to the step's other nodes.
const REPORT_PATIENCE: Duration = Duration::from_secs(2);
/// Tasks start and end in bursts. So after such an event, only the doorbell wakes the monitor for
/// the next messages. Every scan still reads them first.
const BURST_PAUSE: Duration = Duration::from_millis(100);

struct Monitor<'a> {
    channel: &'a Channel,
    doorbell: Doorbell,
    last_task_event: Option<Instant>,
    buffer: Vec<u8>,
    is_orphaned: bool,
    step: Step,
    slurm_version: u32,
    device_socket: Option<PathBuf>,
    has_epilog: bool,
    retry_notice: Worker<Option<retry_notice::Notice>>,
    stop_deadline: Option<Instant>,
    pipeline: Pipeline,
    checkpoint: CheckpointFile,
    wakeups: Wakeups,
    stderr: Stderr,
    request: Option<SyncRequest>,
    request_deadline: Option<Instant>,
    /// The answer to a request, until the socket has taken it and the log before it.
    answer: Option<(u64, SyncKind)>,
}

pub fn run(channel: &Channel) -> io::Result<()> {
    let mut monitor = Monitor::start(channel)?;
    let mut is_ready = false;
    loop {
        monitor.receive()?;
        if monitor.wakeups.after_wait(&mut monitor.pipeline, is_ready) {
            monitor.scan()?;
        }
        monitor.pipeline.sample_if_due();
        monitor.deliver();
        monitor.stop_other_nodes_if_due();
        if monitor.answer().is_break() {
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
        let mut descriptors = descriptors.into_iter();
        let mut required = || descriptors.next().ok_or(io::ErrorKind::InvalidData);
        let checkpoint = CheckpointFile::from(required()?);
        let doorbell = Doorbell::from(required()?);
        let begun = checkpoint.begun_lines()?;
        let log = descriptors.next().map(Position::handed_over);
        let (config, _) = Config::parse(arguments.iter().map(Vec::as_slice), &step.node);
        Ok(Self {
            channel,
            doorbell,
            last_task_event: None,
            buffer,
            is_orphaned: false,
            slurm_version,
            device_socket: config.devices.clone().filter(|_| !step.is_extern()),
            has_epilog: config.epilog,
            retry_notice: Worker::new("oom-retry"),
            stop_deadline: None,
            pipeline: Pipeline::new(&config, step.clone(), log).in_the_monitor(&config),
            checkpoint,
            wakeups: Wakeups::new(),
            stderr: Stderr::new(Prefix::new(slurm_version, &step.node, None), begun),
            step,
            request: None,
            request_deadline: None,
            answer: None,
        })
    }

    /// Returns whether the descriptor that `wakeups` is interested in is ready.
    fn wait(&self) -> bool {
        let sinks = &self.pipeline.sinks;
        let (source, source_deadline) = self.wakeups.interest(&self.pipeline);
        let pause_end =
            self.last_task_event.map(|time| time + BURST_PAUSE).filter(|&end| end > Instant::now());
        let mut events = PollFlags::empty();
        events.set(PollFlags::POLLIN, pause_end.is_none());
        events.set(PollFlags::POLLOUT, self.answer.is_some());
        let readable = [
            self.stderr.busy_signal(),
            self.retry_notice.busy_signal(),
            sinks.recorder.as_ref().and_then(|recorder| recorder.busy_signal()),
            sinks.devices.as_ref().and_then(Devices::socket),
        ];
        let interests = std::iter::once((self.doorbell.as_fd(), PollFlags::POLLIN))
            .chain(source)
            .chain((!self.is_orphaned).then_some((self.channel.as_fd(), events)))
            .chain(readable.into_iter().flatten().map(|fd| (fd, PollFlags::POLLIN)));
        let deadlines = [
            source_deadline,
            self.pipeline.deadline(),
            self.pipeline.sample_deadline(),
            sinks.deadline(),
            self.stderr.deadline(),
            self.request_deadline,
            self.stop_deadline,
            pause_end,
        ];
        let ready = wait::until(interests, deadlines.into_iter().flatten().min());
        if ready.has(0) {
            self.doorbell.reset();
        }
        ready.has(1) && source.is_some()
    }

    fn receive(&mut self) -> io::Result<()> {
        while !self.is_orphaned {
            match self.channel.receive(&mut self.buffer) {
                Received::Message(message, descriptors) => self.obey(message, descriptors),
                Received::Nothing => break,
                Received::Garbled => {
                    return Err(io::Error::other("the plugin's message is garbled"));
                }
                // If slurmstepd was killed for memory, its line is in the log by now.
                Received::Closed => {
                    self.is_orphaned = true;
                    self.request = Some(SyncRequest::new(None, SyncKind::Stop, &mut self.pipeline));
                }
            }
        }
        Ok(())
    }

    fn obey(&mut self, message: ToMonitor, descriptors: Vec<OwnedFd>) {
        match message {
            ToMonitor::Start { .. } => {}
            ToMonitor::Stderr {} => {
                descriptors.into_iter().for_each(|it| self.stderr.set_target(it))
            }
            ToMonitor::Event { event } => {
                if matches!(event, Event::TaskStarted { .. } | Event::TaskEnded { .. }) {
                    self.last_task_event = Some(Instant::now());
                }
                if let Event::Cgroups { hierarchy, step, .. } = &event {
                    let node = &self.step.node;
                    self.stderr.prefix = Prefix::new(self.slurm_version, node, Some(&step.cgroup));
                    let devices = |path| Devices::new(path, node, hierarchy.version, &step.cgroup);
                    self.pipeline.sinks.devices = self.device_socket.take().map(devices);
                }
                // A shared GPU's figures are several jobs'.
                if matches!(&event, Event::Request { request } if request.shares_gpus) {
                    (self.device_socket, self.pipeline.sinks.devices) = (None, None);
                }
                if let Event::Request { request } = &event
                    && self.has_epilog
                {
                    let stderr = self.stderr.target();
                    retry_notice::start(&mut self.retry_notice, &self.step, request, stderr);
                }
                self.pipeline.learn(event);
            }
            ToMonitor::Sync { number, kind } => {
                self.request = Some(SyncRequest::new(Some(number), kind, &mut self.pipeline));
            }
        }
    }

    fn scan(&mut self) -> io::Result<()> {
        let log = self.pipeline.read_log();
        self.receive()?;
        let outcome = self.pipeline.scan(log);
        if outcome.reported > 0 {
            fault::panic_if("monitor");
        }
        // A line can also change the books without a report, when it comes after its count.
        if outcome.reported > 0 || (outcome.logged > 0 && self.pipeline.sinks.has_victims()) {
            self.save_checkpoint();
        }
        self.wakeups.after_scan(&self.pipeline, outcome);
        Ok(())
    }

    fn save_checkpoint(&mut self) {
        let checkpoint =
            Checkpoint { outgoing: self.stderr.outgoing(), ..self.pipeline.checkpoint() };
        if let Err(error) = self.checkpoint.save(&checkpoint) {
            log::info(&format!("cannot save the monitor's checkpoint: {error}"));
        }
    }

    fn deliver(&mut self) {
        if let Some(notice) = self.retry_notice.take_result().flatten() {
            self.pipeline.set_restarts(notice.restarts);
            notice.line.into_iter().for_each(|line| self.pipeline.sinks.user.add_line(line));
        }
        self.pipeline.sinks.send();
        if let Some(request) = &mut self.request {
            request.conclude(&mut self.pipeline);
        }
        let urgency = self.request.as_ref().map_or(Urgency::Normal, SyncRequest::urgency);
        if self.stderr.take_due_lines(&mut self.pipeline, urgency) {
            self.save_checkpoint();
            self.stderr.write();
        }
        if let Some(recorder) = &mut self.pipeline.sinks.recorder {
            let had_unwritten = recorder.has_unwritten();
            recorder.advance(WithoutThread::RunHere);
            if had_unwritten && !recorder.has_unwritten() {
                self.save_checkpoint();
            }
        }
    }

    fn stop_other_nodes_if_due(&mut self) {
        if !self.pipeline.must_stop_other_nodes() {
            return;
        }
        let now = Instant::now();
        let is_out = !self.pipeline.sinks.user.has_lines() && self.stderr.busy_since().is_none();
        let is_ending = self.request.as_ref().is_some_and(|it| it.kind == SyncKind::Stop);
        if is_out || is_ending || now >= *self.stop_deadline.get_or_insert(now + REPORT_PATIENCE) {
            self.stop_deadline = None;
            self.pipeline.stop_other_nodes();
        }
    }

    /// Breaks when the monitor's work is over.
    fn answer(&mut self) -> ControlFlow<()> {
        let status = self
            .request
            .as_ref()
            .map(|it| it.status(&self.pipeline, &self.stderr, self.retry_notice.is_busy()));
        self.request_deadline = None;
        if let Some(Status::Pending(until)) = status {
            self.request_deadline = Some(until);
        } else if let Some(SyncRequest { number, kind, .. }) = self.request.take() {
            if kind == SyncKind::Stop {
                self.pipeline.sinks.close(self.stderr.close());
                self.save_checkpoint();
            }
            let Some(number) = number else { return ControlFlow::Break(()) };
            self.answer = Some((number, kind));
        }
        if relay_log(self.channel)
            && let Some((number, kind)) = self.answer
            && self.channel.send(&FromMonitor::Synced { number }, &[]).is_ok()
        {
            self.answer = None;
            if kind == SyncKind::Stop {
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }
}
