//! Where reports go. No output can hold up another, and none blocks the caller.

mod backlog;
mod devices;
mod record;
mod record_file;
mod syslog;
mod user;

use crate::settings::Settings;
use crate::sleep;
use crate::step::Step;
use devices::Devices;
use nix::poll::PollFlags;
use oomreport::Victim;
use record::Recorder;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use syslog::Syslog;
use user::User;

/// How long the end of a step waits for the record's file.
const RECORD_LIMIT: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Outputs {
    max_reports: u64,
    victims: u64,
    user: Option<User>,
    syslog: Option<Syslog>,
    recorder: Option<Recorder>,
    devices: Option<Devices>,
}

impl Outputs {
    pub fn new(settings: &Settings, step: &Step) -> Self {
        let has_user = !step.is_extern();
        Self {
            max_reports: settings.max_reports,
            victims: 0,
            user: has_user.then(|| User::new(&step.node)),
            syslog: settings.do_syslog.then(|| Syslog::new(step)),
            recorder: settings.record.clone().map(Recorder::new),
            devices: settings
                .devices
                .clone()
                .filter(|_| has_user)
                .map(|path| Devices::new(path, &step.node)),
        }
    }

    pub fn victim(&mut self, victim: &Victim) {
        self.victims += 1;
        let in_full = self.victims <= self.max_reports;
        if let Some(user) = &mut self.user {
            user.tell(victim, in_full);
        }
        if let Some(syslog) = &mut self.syslog {
            syslog.tell(&victim.record, in_full);
        }
        if let Some(devices) = self.devices.as_mut().filter(|_| self.victims == 1) {
            devices.follow(victim);
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.add(&victim.record);
        }
    }

    pub fn spread(&mut self, shares: &[(u32, u64)]) {
        if let Some(user) = self.user.as_mut().filter(|_| self.victims < self.max_reports) {
            user.spread(shares);
        }
    }

    /// From now on there is no watcher. A hook can keep neither a thread nor a socket.
    pub fn work_in_hooks(&mut self) {
        if let Some(recorder) = &mut self.recorder {
            recorder.start_no_thread();
        }
        if let Some(devices) = &mut self.devices {
            devices.never_ask();
        }
    }

    /// Sends what can go now, the user's report first.
    pub fn send(&mut self) {
        if self.victims == 0 {
            return;
        }
        if let Some(user) = &mut self.user {
            user.send();
            if let Some(line) = self.devices.as_mut().and_then(Devices::advance) {
                user.add(line);
            }
        }
        if let Some(syslog) = &mut self.syslog {
            syslog.send();
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.send();
        }
    }

    /// When `send` has more to do.
    pub fn deadline(&self) -> Option<Instant> {
        let deadlines = [
            self.user.as_ref().and_then(User::deadline),
            self.syslog.as_ref().and_then(Syslog::deadline),
            self.devices.as_ref().and_then(Devices::deadline),
        ];
        deadlines.into_iter().flatten().min()
    }

    /// When this is readable, `send` has more to do.
    pub fn device_socket(&self) -> Option<Arc<OwnedFd>> {
        self.devices.as_ref()?.socket()
    }

    /// Gets everything to the user, whose stderr is about to close. A full one has until `limit`.
    pub fn flush(&mut self, limit: Instant) {
        let Some(user) = &mut self.user else { return };
        user.sum_up();
        if let Some(devices) = &mut self.devices {
            let patience = devices.last_chance();
            while let Some(socket) = devices.socket().filter(|_| Instant::now() < patience) {
                sleep::until([(socket.as_fd(), PollFlags::POLLIN)], Some(patience));
                devices.advance().into_iter().for_each(|line| user.add(line));
            }
            devices.hang_up().into_iter().for_each(|line| user.add(line));
        }
        user.flush(limit);
    }

    pub fn close(&mut self) {
        if let Some(syslog) = self.syslog.take() {
            syslog.close();
        }
        if let Some(recorder) = self.recorder.take() {
            recorder.close(RECORD_LIMIT);
        }
        if let Some(user) = self.user.take() {
            user.close();
        }
        self.devices = None;
    }
}
