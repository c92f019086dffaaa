//! Syslog, on a socket of our own: libc's would block, and its tag belongs to Slurm.

use super::backlog::Backlog;
use crate::slurm::log;
use crate::step::Step;
use oomreport::Record;
use std::io;
use std::os::unix::net::UnixDatagram;
use std::time::Instant;
use syslog::{Facility, Formatter3164, Logger, LoggerBackend};

const SOCKET: &str = "/dev/log";
const MAX_HELD_MESSAGES: usize = 1024;

#[derive(Debug)]
pub struct Syslog {
    /// The step's one alert, until it has had a kill.
    alert: Option<String>,
    /// Each with its tag.
    backlog: Backlog<(&'static str, String)>,
    /// Read in init: under `contain_spank` a hook has another.
    pid: u32,
}

impl Syslog {
    pub fn new(step: &Step) -> Self {
        let alert = format!("OOM detected: jobid={}.{} uid={}", step.job, step.name, step.uid);
        Self {
            alert: Some(alert),
            backlog: Backlog::new(MAX_HELD_MESSAGES),
            pid: std::process::id(),
        }
    }

    pub fn tell(&mut self, record: &Record, in_full: bool) {
        if let Some(alert) = self.alert.take() {
            self.backlog.push(("slurmd", alert));
        }
        if in_full {
            self.backlog.push(("oom-detect", record.key_values()));
        }
    }

    pub fn send(&mut self) {
        self.backlog.send(|(tag, text)| deliver(tag, self.pid, text).is_ok());
    }

    /// A node can have no syslog at all. Then only the next kill and the step's end try again.
    pub fn deadline(&self) -> Option<Instant> {
        self.backlog.deadline().filter(|_| !self.backlog.is_stale())
    }

    pub fn close(mut self) {
        self.send();
        if let count @ 1.. = self.backlog.undelivered() {
            log::info(&format!("{count} syslog messages were dropped: {SOCKET} is absent or full"));
        }
    }
}

/// Connects anew each time, so a restart of the daemon costs nothing.
fn deliver(tag: &str, pid: u32, text: &str) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.connect(SOCKET)?;
    let format =
        Formatter3164 { facility: Facility::LOG_USER, hostname: None, process: tag.into(), pid };
    Logger::new(LoggerBackend::Unix(socket), format).warning(text).map_err(io::Error::other)
}
