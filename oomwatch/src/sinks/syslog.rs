//! Syslog, on a socket of our own: libc's would block, and its tag belongs to Slurm.

use crate::log;
use crate::step::Step;
use jiff::Timestamp;
use oomreport::Record;
use std::collections::VecDeque;
use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};
use syslog::{Facility, LogFormat, Logger, LoggerBackend, Severity};

const SOCKET: &str = "/dev/log";

const MAX_WAITING: usize = 1024;
/// A daemon that is full or absent is tried again after pauses that double. A node can have none at
/// all, so after the longest, only the next kill and the step's end try again.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Syslog {
    alert: String,
    stepd_pid: u32,
    /// Each with its tag.
    waiting: VecDeque<(&'static str, String)>,
    dropped: usize,
    pause: Duration,
    retry_at: Option<Instant>,
}

impl Syslog {
    pub fn new(step: &Step) -> Self {
        Self {
            alert: format!("OOM detected: jobid={}.{} uid={}", step.job, step.name, step.uid),
            stepd_pid: step.stepd_pid,
            waiting: VecDeque::new(),
            dropped: 0,
            pause: FIRST_PAUSE,
            retry_at: None,
        }
    }

    pub fn add_alert(&mut self) {
        self.add("slurmd", self.alert.clone());
    }

    pub fn add_victim(&mut self, record: &Record) {
        self.add("oom-detect", record.key_values());
    }

    fn add(&mut self, tag: &'static str, text: String) {
        if self.waiting.len() < MAX_WAITING {
            self.waiting.push_back((tag, text));
        } else {
            self.dropped += 1;
        }
        self.pause = FIRST_PAUSE;
        self.retry_at = Some(Instant::now());
    }

    pub fn send(&mut self) {
        if self.retry_at.is_some_and(|at| at <= Instant::now()) {
            self.send_now();
        }
    }

    fn send_now(&mut self) {
        while let Some((tag, text)) = self.waiting.front() {
            if deliver(tag, self.stepd_pid, text).is_err() {
                self.retry_at = (self.pause < LONGEST_PAUSE).then(|| Instant::now() + self.pause);
                self.pause = (self.pause * 2).min(LONGEST_PAUSE);
                return;
            }
            self.waiting.pop_front();
            self.pause = FIRST_PAUSE;
        }
        self.retry_at = None;
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn close(mut self) {
        self.send_now();
        if let count @ 1.. = self.dropped + self.waiting.len() {
            log::info(&format!("{count} syslog messages were dropped: {SOCKET} is absent or full"));
        }
    }
}

/// Connects anew each time, so a restart of the daemon costs nothing.
fn deliver(tag: &str, pid: u32, text: &str) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.connect(SOCKET)?;
    let header = Header { time: Timestamp::now(), tag, pid };
    Logger::new(LoggerBackend::Unix(socket), header).warning(text).map_err(io::Error::other)
}

/// RFC 3164. The crate's own formatter would link a second library for dates into slurmstepd.
struct Header<'a> {
    time: Timestamp,
    tag: &'a str,
    pid: u32,
}

impl LogFormat<&str> for Header<'_> {
    fn format<W: Write>(&self, out: &mut W, severity: Severity, text: &str) -> syslog::Result<()> {
        let Self { time, tag, pid } = self;
        let priority = Facility::LOG_USER as u8 | severity as u8;
        let message =
            format!("<{priority}>{} {tag}[{pid}]: {text}", time.strftime("%b %d %H:%M:%S"));
        out.write_all(message.as_bytes()).map_err(syslog::Error::Write)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_header_has_the_priority_the_time_and_the_tag() {
        let time = Timestamp::from_second(1_796_202_245).unwrap();
        let mut message = Vec::new();
        Header { time, tag: "slurmd", pid: 7 }.warning(&mut message, "text").unwrap();
        assert_eq!(String::from_utf8(message).unwrap(), "<12>Dec 02 09:04:05 slurmd[7]: text");
    }
}
