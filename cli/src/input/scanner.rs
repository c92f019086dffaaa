//! Finds the victims in one input, which may mix log lines, journal entries and records.

use super::clock::Clock;
use super::{Found, json};
use crate::terminal::{counted, shown, warn};
use oomparse::{Event, MAX_LINE, Reader};
use oomreport::Victim;

/// So many skipped lines are named one by one, per input.
const MAX_WARNINGS: u64 = 5;

type Emit<'a> = &'a mut dyn FnMut(Found<'_>);

pub struct Scanner<'a> {
    text: Reader,
    journal: Reader,
    context: Context<'a>,
}

struct Context<'a> {
    name: &'a str,
    clock: Clock,
    node: Option<String>,
    skipped: u64,
    has_lost_records: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(name: &'a str, clock: Clock, node: Option<String>, details: bool) -> Self {
        let reader = || if details { Reader::new() } else { Reader::new().without_details() };
        let context = Context { name, clock, node, skipped: 0, has_lost_records: false };
        Self { text: reader(), journal: reader(), context }
    }

    /// `None` is the end of the input.
    pub fn feed(&mut self, chunk: Option<&[u8]>, emit: Emit<'_>) {
        let Self { text, journal, context } = self;
        let on_event = |event: Event<'_>| match event {
            Event::Json(line) => match json::parse(line) {
                Ok(json::Line::Kernel { host, stamp, text }) => {
                    journal
                        .message(host.as_deref(), stamp, &text, |event| context.take(event, emit));
                }
                Ok(json::Line::Record(victim)) => {
                    let when = victim
                        .record
                        .time
                        .and_then(|time| jiff::Timestamp::from_microsecond(time.unix_us()).ok());
                    emit(Found { victim: *victim, when, partial_time: None, stored: Some(line) });
                }
                Ok(json::Line::Other) => {}
                Err(reason) => {
                    context.has_lost_records = true;
                    context.skip(format!("skipped {reason}: {}", excerpt(line)));
                }
            },
            event => context.take(event, emit),
        };
        match chunk {
            Some(chunk) => text.feed(chunk, on_event),
            None => {
                text.finish(on_event);
                journal.finish(|event| context.take(event, emit));
            }
        }
    }

    /// Returns false if a record could not be read.
    pub fn close(self) -> bool {
        if let more @ 1.. = self.context.skipped.saturating_sub(MAX_WARNINGS) {
            warn(format_args!("{}: skipped {}", self.context.name, counted(more, "more line")));
        }
        !self.context.has_lost_records
    }
}

impl Context<'_> {
    fn take(&mut self, event: Event<'_>, emit: Emit<'_>) {
        match event {
            Event::Kill(kill) => {
                let (mut victim, reading) = (Victim::from_kill(kill), self.clock.read(kill.stamp));
                let record = &mut victim.record;
                let exact = reading.when.filter(|_| reading.partial.is_none());
                record.time = exact
                    .and_then(|time| oomreport::Timestamp::from_unix_us(time.as_microsecond()));
                record.node = record.node.take().or_else(|| self.node.clone());
                emit(Found {
                    victim,
                    when: reading.when,
                    partial_time: reading.partial,
                    stored: None,
                });
            }
            Event::LongLine { offset, .. } => {
                self.skip(format!(
                    "skipped a line longer than {} KiB, at byte {offset}",
                    MAX_LINE >> 10
                ));
            }
            Event::Unread(line) => {
                self.skip(format!(
                    "skipped a kill that is not the kernel's, or in no known format: {}",
                    excerpt(line)
                ));
            }
            _ => {}
        }
    }

    fn skip(&mut self, warning: String) {
        self.skipped += 1;
        if self.skipped <= MAX_WARNINGS {
            warn(format_args!("{}: {warning}", self.name));
        }
    }
}

fn excerpt(line: &[u8]) -> String {
    shown(&line[..line.len().min(100)])
}
