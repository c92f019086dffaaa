//! Decides what each line of a log is, and passes the kernel's messages on.

use super::bulk::{Bulk, LastPrefix};
use super::event::{Event, Sink};
use super::hosts::Hosts;
use super::order::Order;
use super::prefix::{Entry, unquote};
use super::sections::Sections;
use super::verbose::{self, Verbose};
use super::wrapped::{Wrapped, stops_short};
use super::{clean, embedded};
use crate::message::REASONS;
use crate::scan::{find_all, lines, set, split_once};
use crate::{Message, Stamp, Time};
use std::mem::take;

/// So many lines are read one by one at the start, to learn the format, and after the last line of
/// an open report, past other hosts' chatter.
const LINES_READ_IN_FULL: u32 = 1000;

/// A table that is followed by so many other messages of its own kernel has lost its end.
const INTERRUPTIONS: u32 = 50;

#[derive(Debug)]
pub(super) struct Lines {
    pub order: Order,
    pub details: bool,
    wrapped: Wrapped,
    verbose: Verbose,
    sections: Sections,
    last_prefix: LastPrefix,
    /// For lines that have no time of their own.
    time: Option<Time>,
    opening_lines: u32,
    report_lines: u32,
    /// The format hides or spreads out the words that a search looks for.
    structured: bool,
    unstyled: Vec<u8>,
    decoded: Vec<u8>,
}

impl Lines {
    pub fn new(hosts: Hosts) -> Self {
        Self {
            order: Order::new(hosts),
            details: true,
            wrapped: Wrapped::default(),
            verbose: Verbose::default(),
            sections: Sections::default(),
            last_prefix: LastPrefix::default(),
            time: None,
            opening_lines: LINES_READ_IN_FULL,
            report_lines: 0,
            structured: false,
            unstyled: Vec::new(),
            decoded: Vec::new(),
        }
    }

    /// Whether the next line must be read even if no search finds it.
    pub fn wants_next(&self) -> bool {
        self.opening_lines > 0
            || self.structured
            || self.wrapped.is_held()
            || (self.report_lines > 0 && self.order.wants_every_line())
    }

    pub fn has_just_opened_a_report(&self) -> bool {
        self.report_lines == LINES_READ_IN_FULL && self.order.hosts.has_only_an_opened_report()
    }

    /// Whether nothing before this line matters. A cgroup's report has only its stack trace before its usage.
    pub fn may_skip_to(&self, line: &[u8]) -> bool {
        let is_usage =
            self.last_prefix.strip(line).is_some_and(|text| text.starts_with(b"memory: usage "));
        is_usage && self.opening_lines == 0 && !self.structured
    }

    pub fn push_field(
        &mut self,
        host: Option<&[u8]>,
        time: Option<Time>,
        text: &[u8],
        sink: Sink<'_>,
    ) {
        set(&mut self.sections.host, host.unwrap_or_default());
        self.time = time;
        self.last_prefix.forget();
        lines(text).for_each(|line| self.push(line, sink));
        self.end_wrapped(sink);
    }

    #[inline]
    pub fn push(&mut self, line: &[u8], sink: Sink<'_>) {
        self.opening_lines = self.opening_lines.saturating_sub(1);
        self.report_lines = self.report_lines.saturating_sub(1);
        let text = self.last_prefix.strip(line);
        // The line before has chosen the host.
        if self.details && text.is_some_and(|text| self.order.hosts.add_statistic(text)) {
            self.report_lines = LINES_READ_IN_FULL;
            return;
        }
        match text.and_then(Bulk::parse) {
            Some(Bulk::Trace) => {}
            Some(Bulk::Detail(Message::Stats(_))) if !self.details => {}
            Some(Bulk::Detail(message)) => {
                let host = self.last_prefix.host().or(named(&self.sections.host));
                // The time of such a line is never used.
                self.order.hosts.push(host, message, &Stamp::default(), sink);
                self.report_lines = LINES_READ_IN_FULL;
            }
            None if clean::starts_styled(line) && !self.verbose.in_sized_message => {
                let mut plain = take(&mut self.unstyled);
                clean::strip_styles(line, &mut plain);
                self.take_apart(&plain, sink);
                self.unstyled = plain;
            }
            None => self.take_apart(line, sink),
        }
    }

    fn take_apart(&mut self, mut line: &[u8], sink: Sink<'_>) {
        self.last_prefix.forget();
        while let [rest @ .., b'\r'] = line {
            line = rest;
        }
        let unquoted = unquote(line);
        if self.verbose.open && self.verbose.add(line, unquoted) {
            return;
        }
        self.end_verbose(sink);
        self.structured |= self.sections.add(unquoted.trim_ascii_end());
        if matches!(unquoted, [b'{', b'"', ..] | [b'{', b' ', b'"', ..]) {
            self.structured = true;
            self.end_wrapped(sink);
            return sink(Event::Json(unquoted));
        }
        let entry = Entry::split(unquoted);
        let is_understood = self.decode(line, entry, sink);
        let stands_alone = !self.verbose.open && !self.wrapped.is_held();
        if entry.is_kernels && !entry.foreign && stands_alone && self.order.expects_bulk() {
            self.last_prefix.remember(line, &entry);
        }
        if is_understood {
            return;
        }
        if entry.is_kernels && self.order.hosts.is_alone_in_its_table(entry.host) {
            self.report_lines =
                self.report_lines.saturating_sub(LINES_READ_IN_FULL / INTERRUPTIONS);
        }
        let mut unstyled = take(&mut self.unstyled);
        let restyled = clean::strip_styles(line, &mut unstyled);
        let is_understood = if restyled {
            let entry = Entry::split(unquote(&unstyled));
            self.decode(&unstyled, entry, sink) || self.embedded(&unstyled, &entry, sink)
        } else {
            self.embedded(line, &entry, sink)
        };
        if !is_understood && mentions_kill(line) {
            sink(Event::Unread(line));
        }
        self.unstyled = unstyled;
    }

    fn embedded(&mut self, line: &[u8], entry: &Entry<'_>, sink: Sink<'_>) -> bool {
        embedded::find(unquote(line), entry, |host| self.order.is_in_a_report(host))
            .is_some_and(|inner| !inner.foreign && self.decode(line, inner, sink))
    }

    /// Returns whether the line was understood.
    fn decode(&mut self, line: &[u8], entry: Entry<'_>, sink: Sink<'_>) -> bool {
        let (mut entry, section) = (entry, take(&mut self.sections.host));
        entry.host = entry.host.or(named(&section));
        entry.stamp.time = entry.stamp.time.or(self.time);
        let mut decoded = take(&mut self.decoded);
        let text = match entry.from_syslog {
            true => clean::decode_octal(entry.text, &mut decoded),
            false => entry.text.strip_prefix(b"MESSAGE=").unwrap_or(entry.text),
        };
        let understood = self.entry(line, &entry, text, sink);
        (self.decoded, self.sections.host) = (decoded, section);
        understood
    }

    fn entry(&mut self, line: &[u8], entry: &Entry<'_>, text: &[u8], sink: Sink<'_>) -> bool {
        let mut message = Message::parse(text.trim_ascii_end());
        if self.wrapped.is_held() {
            let stands_alone = !matches!(message, None | Some(Message::SummaryPiece([b',', ..])));
            // A terminal can break the line inside "Memory cgroup out of memory: Killed process".
            let completes =
                self.wrapped.lacks_verb() && matches!(message, Some(Message::Killed(_)));
            if !entry.prefixed && !text.is_empty() && (completes || !stands_alone) {
                if !self.wrapped.add(line, text) {
                    self.end_wrapped(sink);
                }
                return true;
            }
            self.end_wrapped(sink);
        }
        if let Some(stamp) = verbose::header(text, entry.stamp) {
            self.structured = true;
            self.verbose.start(stamp);
            return true;
        }
        if entry.foreign {
            return true;
        }
        let mut text = text;
        if message.is_none()
            && !entry.prefixed
            && let Some(rest) = after_cut_reason(text)
        {
            (text, message) = (rest, Message::parse(rest));
        }
        if stops_short(text, message.as_ref()) && !text.contains(&0x1b) {
            self.wrapped.hold(entry, text, line.len());
            self.report_lines = LINES_READ_IN_FULL;
            return true;
        }
        let Some(message) = message else { return false };
        if self.details || !matches!(message, Message::Stats(_)) {
            self.order.push(entry.host, text, message, &entry.stamp, sink);
            self.report_lines = LINES_READ_IN_FULL;
        }
        true
    }

    fn end_wrapped(&mut self, sink: Sink<'_>) {
        if !self.wrapped.is_held() {
            return;
        }
        self.wrapped.release();
        let Wrapped { host, stamp, best, .. } = &self.wrapped;
        match Message::parse(best.trim_ascii_end()) {
            Some(message) => self.order.push(named(host), best, message, stamp, sink),
            None if mentions_kill(best) => sink(Event::Unread(best)),
            None => {}
        }
    }

    fn end_verbose(&mut self, sink: Sink<'_>) {
        let Verbose { host, stamp, message, foreign, open, .. } = &mut self.verbose;
        if take(open)
            && !*foreign
            && let Some(parsed) = Message::parse(message.trim_ascii_end())
        {
            self.order.push(named(host), message, parsed, stamp, sink);
        }
    }

    pub fn finish(&mut self, sink: Sink<'_>) {
        self.end_verbose(sink);
        self.end_wrapped(sink);
        self.order.finish(sink);
        self.last_prefix.forget();
        (self.sections, self.time) = (Sections::default(), None);
        (self.opening_lines, self.structured) = (LINES_READ_IN_FULL, false);
    }
}

fn named(host: &[u8]) -> Option<&[u8]> {
    Some(host).filter(|host| !host.is_empty())
}

/// The rest of a line that starts inside its reason, such as `memory: Killed process ...`.
fn after_cut_reason(text: &[u8]) -> Option<&[u8]> {
    let head = split_once(text, b"Killed process")?.0;
    let is_end = |(reason, _): &(&[u8], _)| reason.ends_with(head.trim_ascii_end());
    REASONS.iter().any(is_end).then(|| &text[head.len()..])
}

fn mentions_kill(line: &[u8]) -> bool {
    find_all(line, b"Killed process ")
        .any(|at| find_all(&line[at..], b"total-vm:").next().is_some())
}
