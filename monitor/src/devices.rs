//! Asks the device service, once, at the step's first kill.

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr};
use nix::sys::socket::{connect, send, socket};
use oomparse::cgroup::Version;
use oomreport::{DeviceUse, Line, Source, Victim};
use oomwatch::log;
use oomwatch::timing::DEVICES_LIMIT;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How long an answer may take while the step runs on.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);

const MAX_LINE: usize = 64 << 10;
const MAX_ANSWER: usize = 4 << 20;
const MAX_DEVICES: usize = 64;

#[derive(Debug)]
enum State {
    NoKillYet,
    Due,
    Asked { socket: OwnedFd, at: Instant },
    Over,
}

#[derive(Debug)]
pub struct Devices {
    path: PathBuf,
    /// The step's cgroup, as a line of `/proc/PID/cgroup`.
    question: Vec<u8>,
    node: String,
    state: State,
    received: usize,
    line: Vec<u8>,
    found: Vec<DeviceUse>,
    found_after: Duration,
    has_gpus: bool,
    is_prompt: bool,
}

impl Devices {
    /// `cgroup` is the step's, which a hook has read before any task ran.
    pub fn new(path: PathBuf, node: &str, version: Version, cgroup: &[u8]) -> Self {
        let hierarchy: &[u8] = if version == Version::V1 { b"1:memory:" } else { b"0::" };
        Self {
            path,
            question: [hierarchy, cgroup, b"\n"].concat(),
            node: node.into(),
            state: State::NoKillYet,
            received: 0,
            line: Vec::new(),
            found: Vec::new(),
            found_after: Duration::ZERO,
            has_gpus: false,
            is_prompt: false,
        }
    }

    /// The question follows the first victim. Only the log is read at the moment of a kill.
    pub fn follow(&mut self, victim: &Victim) {
        if !matches!(self.state, State::NoKillYet) {
            return;
        }
        self.has_gpus = victim.facts.has_gpus;
        self.is_prompt = victim.record.source == Source::Kmsg;
        self.state = State::Due;
    }

    fn asked_at(&self) -> Option<Instant> {
        if let State::Asked { at, .. } = self.state { Some(at) } else { None }
    }

    /// Readable when more of the answer has come.
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        if let State::Asked { socket, .. } = &self.state { Some(socket.as_fd()) } else { None }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.asked_at().map(|at| at + ANSWER_LIMIT)
    }

    /// Until when the end of the step waits. `None` if no answer is awaited.
    pub fn last_chance(&self) -> Option<Instant> {
        self.asked_at().map(|at| at + DEVICES_LIMIT)
    }

    /// Asks, or reads what has come. Returns the line once the answer is whole, or overdue.
    pub fn advance(&mut self) -> Option<Line> {
        if matches!(self.state, State::Due) {
            self.state = self.ask().unwrap_or_else(|error| {
                log::info(&format!("no device service at {}: {error}", self.path.display()));
                State::Over
            });
        }
        let (asked_at, mut buffer) = (self.asked_at()?, [0; 4096]);
        while self.received < MAX_ANSWER && asked_at.elapsed() < ANSWER_LIMIT {
            match nix::unistd::read(self.socket()?, &mut buffer) {
                Ok(length @ 1..) => self.take(&buffer[..length], asked_at),
                Err(Errno::EAGAIN | Errno::EINTR) => return None,
                _ => break,
            }
        }
        self.hang_up()
    }

    fn ask(&self) -> nix::Result<State> {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
        connect(socket.as_raw_fd(), &UnixAddr::new(&self.path)?)?;
        // If this fails, the service has hung up, and what it sent before can still be read.
        let _ = send(socket.as_raw_fd(), &self.question, MsgFlags::MSG_NOSIGNAL);
        Ok(State::Asked { socket, at: Instant::now() })
    }

    /// Stops waiting, and returns the line for the devices that have answered.
    pub fn hang_up(&mut self) -> Option<Line> {
        self.asked_at()?;
        self.state = State::Over;
        // A GPU that is no GRES is open to every step, and is not that of one which asked for none.
        self.found.retain(|device| self.has_gpus || !device.is_gpu());
        DeviceUse::line(&self.found, &self.node, self.found_after, self.is_prompt)
    }

    fn take(&mut self, bytes: &[u8], asked_at: Instant) {
        self.received += bytes.len();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece.iter().take(MAX_LINE - self.line.len()));
            if piece.ends_with(b"\n") {
                if let Some(device) = DeviceUse::parse(&self.line)
                    && self.found.len() < MAX_DEVICES
                {
                    self.found.push(device);
                    self.found_after = asked_at.elapsed();
                }
                self.line.clear();
            }
        }
    }
}
