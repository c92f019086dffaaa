//! Asks the device service, once, after the first report is out.

use crate::slurm::log;
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use oomreport::{DeviceUse, Line, Source, Victim};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long an answer may take while the step runs on.
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
/// How long after the question the end of a step still waits for it.
const LAST_CHANCE: Duration = Duration::from_millis(550);
const MAX_LINE: usize = 64 << 10;
const MAX_ANSWER: usize = 4 << 20;
const MAX_DEVICES: usize = 64;

#[derive(Debug)]
pub struct Devices {
    /// Until the question has been asked.
    path: Option<PathBuf>,
    node: String,
    socket: Option<Arc<OwnedFd>>,
    asked: Instant,
    received: usize,
    line: Vec<u8>,
    found: Vec<DeviceUse>,
    found_after: Duration,
    has_gpus: bool,
    is_prompt: bool,
}

impl Devices {
    pub fn new(path: PathBuf, node: &str) -> Self {
        Self {
            path: Some(path),
            node: node.into(),
            socket: None,
            asked: Instant::now(),
            received: 0,
            line: Vec::new(),
            found: Vec::new(),
            found_after: Duration::ZERO,
            has_gpus: false,
            is_prompt: false,
        }
    }

    /// The victim that the question follows. Only the log is read at the moment of a kill.
    pub fn follow(&mut self, victim: &Victim) {
        (self.has_gpus, self.is_prompt) =
            (victim.facts.has_gpus, victim.record.source == Source::Kmsg);
    }

    pub fn never_ask(&mut self) {
        self.path = None;
    }

    pub fn socket(&self) -> Option<Arc<OwnedFd>> {
        self.socket.clone()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.socket.is_some().then(|| self.asked + ANSWER_LIMIT)
    }

    pub fn last_chance(&self) -> Instant {
        self.asked + LAST_CHANCE
    }

    /// Asks, or reads what has come. Returns the line once the answer is whole, or overdue.
    pub fn advance(&mut self) -> Option<Line> {
        if let Some(path) = self.path.take() {
            let failed =
                |error| log::info(&format!("no device service at {}: {error}", path.display()));
            (self.socket, self.asked) =
                (ask(&path).map(Arc::new).map_err(failed).ok(), Instant::now());
        }
        let (socket, mut buffer) = (self.socket.clone()?, [0; 4096]);
        while self.received < MAX_ANSWER && self.asked.elapsed() < ANSWER_LIMIT {
            match nix::unistd::read(&socket, &mut buffer) {
                Ok(length @ 1..) => self.take(&buffer[..length]),
                Err(Errno::EAGAIN | Errno::EINTR) => return None,
                _ => break,
            }
        }
        self.hang_up()
    }

    /// Stops waiting, and returns the line for the devices that have answered.
    pub fn hang_up(&mut self) -> Option<Line> {
        self.socket.take()?;
        // A GPU that is no GRES is open to every step, and is not that of one which asked for none.
        self.found.retain(|device| self.has_gpus || !device.is_gpu());
        DeviceUse::line(&self.found, &self.node, self.found_after, self.is_prompt)
    }

    fn take(&mut self, bytes: &[u8]) {
        self.received += bytes.len();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.line.extend(piece.iter().take(MAX_LINE - self.line.len()));
            if piece.ends_with(b"\n") {
                if let Some(device) =
                    DeviceUse::parse(&self.line).filter(|_| self.found.len() < MAX_DEVICES)
                {
                    self.found.push(device);
                    self.found_after = self.asked.elapsed();
                }
                self.line.clear();
            }
        }
    }
}

fn ask(path: &Path) -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    connect(socket.as_raw_fd(), &UnixAddr::new(path)?).map(|()| socket)
}
