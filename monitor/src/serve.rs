//! The monitor's loop, and its side of the hooks' protocol. It runs until the step ends or slurmstepd is gone.

use crate::helper;
use crate::outbox::Urgency;
use crate::sync::SyncRequest;
use crate::watch::{End, Watch};
use nix::poll::PollFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use oomwatch::checkpoint::CheckpointFile;
use oomwatch::config::Config;
use oomwatch::context::Event;
use oomwatch::protocol::{Channel, Doorbell, Received, SyncKind, ToHook, ToMonitor, relay_log};
use oomwatch::sources::kmsg::Position;
use oomwatch::wait;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

const MAX_MESSAGE_BYTES: usize = 64 << 10;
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
    watch: Watch,
}

pub fn run(channel: &Channel) -> io::Result<()> {
    let mut monitor = Monitor::start(channel)?;
    let mut is_ready = false;
    loop {
        monitor.receive()?;
        if monitor.watch.wakeups.after_wait(&mut monitor.watch.scanner, is_ready) {
            let log = monitor.watch.scanner.read_log();
            // A task that the log names has been announced by now.
            monitor.receive()?;
            monitor.watch.scan(log);
        }
        // After the scan, so that a kill is known before any process is read.
        monitor.watch.sample();
        monitor.deliver();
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
            watch: Watch::new(config, step, slurm_version, checkpoint, log)?,
        })
    }

    /// Returns whether the descriptor that `wakeups` is interested in is ready.
    fn wait(&self) -> bool {
        let (source, source_deadline) = self.watch.wakeups.interest(&self.watch.scanner);
        let pause_end =
            self.last_task_event.map(|time| time + BURST_PAUSE).filter(|&end| end > Instant::now());
        let mut events = PollFlags::empty();
        events.set(PollFlags::POLLIN, pause_end.is_none());
        events.set(PollFlags::POLLOUT, self.answer.is_some());
        let interests = std::iter::once((self.doorbell.as_fd(), PollFlags::POLLIN))
            .chain(source)
            .chain((self.shutdown != Shutdown::Orphaned).then_some((self.channel.as_fd(), events)))
            .chain(self.watch.completions());
        let deadlines = [source_deadline, self.watch.deadline(), self.request_deadline, pause_end];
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
                    self.request =
                        Some(SyncRequest::new(None, SyncKind::Exit, &mut self.watch.scanner));
                }
            }
        }
        Ok(())
    }

    fn obey(&mut self, message: ToMonitor, descriptor: Option<OwnedFd>) {
        match (message, descriptor) {
            (ToMonitor::Stderr, Some(stderr)) => self.watch.outbox.set_target(stderr),
            (ToMonitor::StartHelper, Some(channel)) => {
                helper::start(&self.watch.context.step, channel)
            }
            (ToMonitor::Event(event), _) => {
                if matches!(event, Event::TaskStarted { .. } | Event::TaskEnded { .. }) {
                    self.last_task_event = Some(Instant::now());
                }
                self.watch.learn(event);
            }
            (ToMonitor::Sync { number, kind }, _) => {
                if kind == SyncKind::Launch {
                    self.watch.arm_the_stop();
                }
                self.request = Some(SyncRequest::new(Some(number), kind, &mut self.watch.scanner));
            }
            (ToMonitor::Start { .. } | ToMonitor::Stderr | ToMonitor::StartHelper, _) => {}
        }
    }

    fn deliver(&mut self) {
        let (watch, request) = (&mut self.watch, &mut self.request);
        let awaits_the_stop = watch.awaits_the_stop();
        let is_ending =
            request.as_mut().is_some_and(|it| it.conclude(&mut watch.scanner, awaits_the_stop));
        let end =
            if self.shutdown == Shutdown::Orphaned { End::StepdDied } else { End::TasksEnded };
        let urgency = request.as_ref().map_or(Urgency::Normal, SyncRequest::urgency);
        watch.deliver(is_ending.then_some(end), urgency);
        watch.stop_other_nodes_if_due(request.as_ref().is_some_and(|it| it.kind == SyncKind::Exit));
    }

    fn answer(&mut self) {
        let pending = |it: &SyncRequest| {
            it.pending_until(
                &self.watch.scanner,
                &self.watch.outbox,
                self.watch.has_other_work(it.kind == SyncKind::Exit),
            )
        };
        self.request_deadline = self.request.as_ref().and_then(pending);
        if let Some(SyncRequest { number, kind, .. }) =
            self.request.take_if(|_| self.request_deadline.is_none())
        {
            self.answer = number;
            if kind == SyncKind::Exit {
                self.watch.close();
                self.shutdown = if number.is_some() { Shutdown::Answering } else { Shutdown::Done };
            }
        }
        let synced = |number| ToHook::Synced {
            number,
            handoff: self.watch.sinks.handoff.get().cloned(),
            run: self.watch.measured_run(),
        };
        if relay_log(self.channel)
            && let Some(number) = self.answer
            && self.channel.send(&synced(number), &[]).is_ok()
        {
            self.answer = None;
            if self.shutdown == Shutdown::Answering {
                self.shutdown = Shutdown::Done;
            }
        }
    }
}
