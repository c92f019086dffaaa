//! Puts the reports of a newest-first log, such as `journalctl -r` prints, back in the kernel's order.
//!
//! Such a log starts with a report's last line. So kills at the start are held until a line shows the order.

use super::event::Sink;
use super::hosts::Hosts;
use crate::{Message, Stamp};

const MAX_HELD_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum First {
    Unknown,
    Oldest,
    Newest,
}

#[derive(Debug)]
struct Held {
    host: Option<Vec<u8>>,
    stamp: Stamp,
    text: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Order {
    pub hosts: Hosts,
    first: First,
    first_at_the_start: First,
    held: Vec<Held>,
    held_bytes: usize,
}

impl Held {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.text.len()
    }
}

impl Order {
    pub fn new(hosts: Hosts) -> Self {
        Self {
            hosts,
            first: First::Oldest,
            first_at_the_start: First::Oldest,
            held: Vec::new(),
            held_bytes: 0,
        }
    }

    pub fn allow_newest_first(&mut self) {
        (self.first, self.first_at_the_start) = (First::Unknown, First::Unknown);
    }

    pub fn wants_every_line(&self) -> bool {
        self.hosts.wants_every_line() || self.first == First::Newest || !self.held.is_empty()
    }

    pub fn expects_bulk(&self) -> bool {
        self.first == First::Oldest && self.hosts.wants_every_line()
    }

    pub fn is_in_a_report(&self, host: Option<&[u8]>) -> bool {
        let is_its = |held: &Held| host.is_none() || held.host.as_deref() == host;
        self.hosts.is_in_a_report(host) || self.held.last().is_some_and(is_its)
    }

    /// `message` is what `text` parses as.
    #[inline]
    pub fn push(
        &mut self,
        host: Option<&[u8]>,
        text: &[u8],
        message: Message<'_>,
        stamp: &Stamp,
        sink: Sink<'_>,
    ) {
        if self.first == First::Oldest {
            self.hosts.push(host, message, stamp, sink);
        } else {
            self.hold(host, text, message, stamp, sink);
        }
    }

    fn hold(
        &mut self,
        host: Option<&[u8]>,
        text: &[u8],
        message: Message<'_>,
        stamp: &Stamp,
        sink: Sink<'_>,
    ) {
        if self.first == First::Unknown {
            self.first = self.judge(&message, stamp);
        }
        let is_full = self.held_bytes > MAX_HELD_BYTES;
        if is_full
            && (matches!(message, Message::Killed(_)) || self.held_bytes > 2 * MAX_HELD_BYTES)
        {
            self.release(sink);
        }
        let host = host.map(Vec::from).or_else(|| self.held.last()?.host.clone());
        let held = Held { host, stamp: *stamp, text: text.into() };
        self.held_bytes += held.bytes();
        let reports_host = matches!(message, Message::Invoked { .. }).then(|| held.host.clone());
        self.held.push(held);
        match (self.first, reports_host) {
            (First::Oldest, _) => self.release(sink),
            (First::Newest, Some(host)) => {
                let report = self.held.extract_if(.., |held| held.host == host).collect();
                self.replay(report, sink);
            }
            _ => {}
        }
    }

    /// Clocks cannot show that the newest is first: a reboot or a second file also turns them back.
    fn judge(&self, message: &Message<'_>, stamp: &Stamp) -> First {
        let last = self.held.last();
        let before = last.and_then(|held| Message::parse(held.text.trim_ascii_end()));
        match (before, message) {
            _ if last.is_some_and(|last| last.stamp.is_before(stamp)) => First::Oldest,
            (Some(Message::Killed(killed)), Message::Summary(summary))
                if killed.pid == summary.pid =>
            {
                First::Newest
            }
            (Some(Message::Announced { .. }), Message::Row { .. }) => First::Newest,
            (Some(_), Message::Announced { .. } | Message::Group { .. })
            | (_, Message::Killed(_)) => First::Unknown,
            _ => First::Oldest,
        }
    }

    fn release(&mut self, sink: Sink<'_>) {
        let held = std::mem::take(&mut self.held);
        self.replay(held, sink);
    }

    fn replay(&mut self, mut lines: Vec<Held>, sink: Sink<'_>) {
        if self.first == First::Newest {
            lines.reverse();
        }
        for line in lines {
            self.held_bytes -= line.bytes();
            if let Some(message) = Message::parse(line.text.trim_ascii_end()) {
                self.hosts.push(line.host.as_deref(), message, &line.stamp, sink);
            }
        }
    }

    pub fn finish(&mut self, sink: Sink<'_>) {
        self.release(sink);
        self.hosts.finish(sink);
        self.first = self.first_at_the_start;
    }
}
