//! The hooks' end of the monitor. Every wait here has a limit.

use super::patience::{Patience, Stage};
use crate::slurm::{SLURM_VERSION, log, orphan};
use nix::errno::Errno;
use nix::poll::PollFlags;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use oomwatch::checkpoint::{Checkpoint, CheckpointFile};
use oomwatch::context::Event;
use oomwatch::handoff::Handoff;
use oomwatch::log::MAX_TEXT_BYTES;
use oomwatch::protocol::{self, Channel, Doorbell, Received, SyncKind, ToHook, ToMonitor, role};
use oomwatch::sizing::MeasuredRun;
use oomwatch::sources::kmsg::Position;
use oomwatch::step::Step;
use oomwatch::timing::{HOOK_PATIENCE, LATE_AFTER, SCAN_PATIENCE};
use std::fs::OpenOptions;
use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

const DEATH_PATIENCE: Duration = LATE_AFTER.saturating_add(Duration::from_millis(50));

#[derive(Clone, Copy, Debug)]
pub enum Failure {
    Ended,
    Silent,
    Garbled,
    Unreachable(Errno),
    Dismissed,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Ended => write!(out, "has ended"),
            Self::Silent => write!(out, "does not answer"),
            Self::Garbled => write!(out, "speaks another protocol"),
            Self::Unreachable(error) => write!(out, "cannot be reached ({error})"),
            Self::Dismissed => write!(out, "has missed a hook"),
        }
    }
}

pub struct MonitorLink {
    channel: Channel,
    doorbell: Doorbell,
    checkpoint: CheckpointFile,
    /// The process group of both its stages. While the socket is open, one of them
    /// lives, and so the kernel gives this number to no other process.
    group: Pid,
    stage: Stage,
    requests: u64,
    answered: u64,
    /// As of its latest answer.
    pub handoff: Option<Handoff>,
    pub run: Option<Box<MeasuredRun>>,
}

impl MonitorLink {
    /// Does not wait for it: the socket holds our messages until it reads them.
    pub fn start(
        path: &Path,
        arguments: Vec<Vec<u8>>,
        step: &Step,
        log: Option<Position>,
    ) -> io::Result<Self> {
        let (channel, other_end) = Channel::pair()?;
        let checkpoint = CheckpointFile::create()?;
        let doorbell = Doorbell::create()?;
        let mut descriptors = vec![checkpoint.as_fd(), doorbell.as_fd()];
        descriptors.extend(log.as_ref().map(|log| log.file.as_fd()));
        let start =
            ToMonitor::Start { arguments, step: step.clone(), slurm_version: SLURM_VERSION };
        channel.send(&start, &descriptors)?;

        let orphan::Orphan { pid, group } =
            orphan::start(path, protocol::arguments(role::LAUNCH_MONITOR, step), other_end)?;
        let stage = Stage::First(pid);
        Ok(Self {
            channel,
            doorbell,
            checkpoint,
            group,
            stage,
            requests: 0,
            answered: 0,
            handoff: None,
            run: None,
        })
    }

    pub fn copy_of_the_channel(&self) -> Option<Channel> {
        self.channel.as_fd().try_clone_to_owned().ok().map(Channel::from)
    }

    pub fn post(&mut self, event: Event) -> Result<(), Failure> {
        let is_exit = matches!(event, Event::TaskEnded { .. });
        self.send(&ToMonitor::Event(event), &[])?;
        if is_exit { self.receive() } else { Ok(()) }
    }

    pub fn after_the_launch(&self) {
        self.doorbell.ring();
    }

    /// Slurm waits until nobody has its pipe or terminal open for writing. So the monitor gets those as
    /// a mere path, which holds up nothing, whatever becomes of the monitor or the launch.
    pub fn hand_over_stderr(&mut self) -> Result<(), Failure> {
        const STDERR: &str = "/proc/self/fd/2";
        let stderr = io::stderr();
        let is_pipe = |link: &Path| link.as_os_str().as_encoded_bytes().starts_with(b"pipe:");
        if stderr.is_terminal() || std::fs::read_link(STDERR).is_ok_and(|link| is_pipe(&link)) {
            let path = OpenOptions::new().read(true).custom_flags(libc::O_PATH).open(STDERR);
            let path = path.map_err(|_| Failure::Unreachable(Errno::last()))?;
            self.send(&ToMonitor::Stderr, &[path.as_fd()])
        } else {
            self.send(&ToMonitor::Stderr, &[stderr.as_fd()])
        }
    }

    /// Its answer shows that the helper has been started.
    pub fn start_helper(&mut self, helpers_end: BorrowedFd<'_>) -> Result<(), Failure> {
        self.send(&ToMonitor::StartHelper, &[helpers_end])?;
        self.sync(SyncKind::Flush)
    }

    pub fn has_answered(&self) -> bool {
        self.answered == self.requests
    }

    pub fn sync(&mut self, kind: SyncKind) -> Result<(), Failure> {
        let patience = match kind {
            SyncKind::Scan if self.has_answered() => SCAN_PATIENCE,
            SyncKind::Scan => return Ok(()),
            SyncKind::Launch | SyncKind::Flush | SyncKind::Exit => HOOK_PATIENCE,
        };
        let mut patience = Patience::new(patience);
        self.requests += 1;
        self.send(&ToMonitor::Sync { number: self.requests, kind }, &[])?;
        self.doorbell.ring();
        while !self.has_answered() && !patience.is_used_up() {
            patience.wait((self.channel.as_fd(), PollFlags::POLLIN), self.stage);
            match self.receive() {
                // It ends as soon as it has answered the exit hook.
                Err(Failure::Ended) if kind == SyncKind::Exit && self.has_answered() => {
                    return Ok(());
                }
                received => received?,
            }
        }
        if !self.has_answered() && kind >= SyncKind::Flush {
            return Err(Failure::Silent);
        }
        Ok(())
    }

    fn send(&mut self, message: &ToMonitor, descriptors: &[BorrowedFd<'_>]) -> Result<(), Failure> {
        let mut patience = Patience::new(HOOK_PATIENCE);
        loop {
            match self.channel.send(message, descriptors) {
                Ok(()) => return Ok(()),
                Err(Errno::EAGAIN | Errno::EINTR) if !patience.is_used_up() => {
                    self.doorbell.ring();
                    self.receive()?;
                    patience.wait((self.channel.as_fd(), PollFlags::POLLOUT), self.stage);
                }
                Err(Errno::EAGAIN | Errno::EINTR) => return Err(Failure::Silent),
                Err(Errno::EPIPE | Errno::ECONNRESET) => return Err(Failure::Ended),
                Err(error) => return Err(Failure::Unreachable(error)),
            }
        }
    }

    /// Takes in answers, and passes the monitor's messages on to slurmd's log.
    fn receive(&mut self) -> Result<(), Failure> {
        let mut buffer = [0; MAX_TEXT_BYTES + 64];
        loop {
            match self.channel.receive(&mut buffer) {
                Received::Message(ToHook::Log(entry), _) => log::write(&entry),
                Received::Message(ToHook::Synced { number, handoff, run }, _) => {
                    (self.answered, self.handoff, self.run) = (number, handoff, run)
                }
                Received::Message(ToHook::Launched { pid }, _) => self.stage = Stage::Second(pid),
                Received::Nothing => return Ok(()),
                Received::Closed => return Err(Failure::Ended),
                Received::Garbled
                | Received::Message(ToHook::Release | ToHook::ReleaseAt(_) | ToHook::Size(_), _) => {
                    return Err(Failure::Garbled);
                }
            }
        }
    }

    /// Makes sure that it reports nothing more, and returns how far it got.
    pub fn kill(mut self) -> Option<Checkpoint> {
        if !self.channel.is_closed() {
            let _ = killpg(self.group, Signal::SIGKILL);
            // A first stage must be gone before Slurm removes the job's cgroups. A thread that is stuck in the
            // kernel keeps the socket open, and can start nothing new.
            let mut patience = Patience::new(DEATH_PATIENCE);
            while !patience.is_used_up()
                && !patience.wait((self.channel.as_fd(), PollFlags::empty()), self.stage)
            {
            }
        }
        let _ = self.receive();
        self.checkpoint.load()
    }
}
