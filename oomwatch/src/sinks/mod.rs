//! Where reports go. Victims are first queued, and then sent. No sink can hold up another.

mod devices;
mod record;
mod record_file;
mod syslog;
mod user;

pub use devices::Devices;
pub use record::Recorder;
pub use user::UserReport;

use crate::config::Config;
use crate::protocol::wire_struct;
use crate::step::Step;
use oomreport::Victim;
use std::time::Instant;
use syslog::Syslog;

/// What the sinks have been given, for others to go on from.
#[derive(Debug, Default)]
pub struct Progress {
    victims: u64,
    user: user::Progress,
    unwritten_records: record::Batch,
}
wire_struct!(Progress { victims, user, unwritten_records });

#[derive(Debug)]
pub struct Sinks {
    max_reports: u64,
    victims: u64,
    has_user: bool,
    /// Its lines are for the owner to write, who alone knows how and when.
    pub user: UserReport,
    syslog: Option<Syslog>,
    /// Its writes are for the owner to start, since they take a thread.
    pub recorder: Option<Recorder>,
    /// Only an owner that can keep a socket open sets this.
    pub devices: Option<Devices>,
}

impl Sinks {
    pub fn new(config: &Config, step: &Step) -> Self {
        Self {
            max_reports: config.max_reports,
            victims: 0,
            has_user: !step.is_extern(),
            user: UserReport::new(&step.node),
            syslog: config.do_syslog.then(|| Syslog::new(step)),
            recorder: config.record.clone().map(Recorder::new),
            devices: None,
        }
    }

    pub(crate) fn add_victim(&mut self, victim: &Victim) {
        self.victims += 1;
        let is_first = self.victims == 1;
        let is_in_full = self.victims <= self.max_reports;
        if self.has_user {
            self.user.add_victim(victim, self.victims - 1, is_in_full);
        }
        if let Some(syslog) = &mut self.syslog {
            if is_first {
                syslog.add_alert();
            }
            if is_in_full {
                syslog.add_victim(&victim.record);
            }
        }
        if let Some(devices) = self.devices.as_mut().filter(|_| is_first) {
            devices.follow(victim);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.add(victim);
        }
    }

    pub fn has_victims(&self) -> bool {
        self.victims > 0
    }

    pub(crate) fn add_spread(&mut self, shares: &[(u32, u64)]) {
        if self.has_user && self.victims < self.max_reports {
            self.user.add_spread(shares);
        }
    }

    /// Sends to syslog, and adds to the user's lines what has become due.
    pub fn send(&mut self) {
        if let Some(syslog) = &mut self.syslog {
            syslog.send();
        }
        if let Some(line) = self.devices.as_mut().and_then(Devices::advance) {
            self.user.add_line(line);
        }
        self.user.sum_up_if_due();
    }

    /// When `send` has more to do.
    pub fn deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.user.deadline(),
            self.syslog.as_ref().and_then(Syslog::deadline),
            self.devices.as_ref().and_then(Devices::deadline),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// Logs what has not arrived. `lines_in_flight` were taken from the user's, and not written.
    pub fn close(&mut self, lines_in_flight: usize) {
        if let Some(syslog) = self.syslog.take() {
            syslog.close();
        }
        if let Some(recorder) = self.recorder.take() {
            recorder.close();
        }
        self.user.close(lines_in_flight);
    }

    pub(crate) fn progress(&self) -> Progress {
        let unwritten_records = self.recorder.as_ref().map(Recorder::unwritten).unwrap_or_default();
        Progress { victims: self.victims, user: self.user.progress(), unwritten_records }
    }

    pub(crate) fn resume(&mut self, progress: Progress) {
        self.victims = progress.victims;
        self.user.resume(progress.user);
        if let Some(recorder) = &mut self.recorder {
            recorder.resume(progress.victims, progress.unwritten_records);
        }
    }
}
