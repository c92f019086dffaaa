//! Finds the victims in one input, which may mix log lines, JSON and records.

use super::clock::Clock;
use super::hints::Hints;
use super::marks::{Marked, MarkedLines};
use super::twins::Origin;
use super::{Found, json, syslog};
use crate::node::{self, NodeView};
use crate::terminal::{counted, shown, warn};
use oomparse::{Event, MAX_LINE, Reader, Stamp};
use oomreport::{Record, Victim};

/// So many skipped lines are named one by one, per input.
const MAX_WARNINGS: u64 = 5;

type Emit<'a> = &'a mut dyn FnMut(Found<'_>);

pub struct Scanner<'a> {
    text: Reader,
    json: Reader,
    marked: MarkedLines,
    wants_details: bool,
    context: Context<'a>,
}

struct Context<'a> {
    name: &'a str,
    clock: Clock,
    node: Option<String>,
    hints: Hints,
    skipped: u64,
    has_lost_records: bool,
}

/// What an input leaves besides its victims.
pub struct Rest {
    pub hint: Option<String>,
    pub skipped: u64,
    pub has_lost_records: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(name: &'a str, clock: Clock, node: Option<String>, wants_details: bool) -> Self {
        let reader = || {
            if wants_details { Reader::new() } else { Reader::new().without_details() }
                .in_any_order()
        };
        let context = Context {
            name,
            clock,
            node,
            hints: Hints::default(),
            skipped: 0,
            has_lost_records: false,
        };
        Self {
            text: reader(),
            json: reader(),
            marked: MarkedLines::default(),
            wants_details,
            context,
        }
    }

    /// Of twins the first counts. The kernel's report has more details, and the syslog line always has the job.
    pub fn feed(&mut self, Marked { searched, marks }: &Marked<'_>, emit: Emit<'_>) {
        let chunk = searched.chunk();
        let Self { text, json, marked, wants_details, context } = self;
        if !*wants_details {
            marked.feed(chunk, marks, &mut |line| context.take_marked(line, None, emit));
        }
        text.feed_searched(searched, |event| context.take_from_text(event, json, emit));
        if *wants_details {
            marked.feed(chunk, marks, &mut |line| context.take_marked(line, None, emit));
        }
    }

    pub fn finish(self, emit: Emit<'_>) -> Rest {
        let Self { mut text, mut json, mut marked, mut context, .. } = self;
        text.finish(|event| context.take_from_text(event, &mut json, emit));
        json.finish(|event| context.take(event, emit));
        marked.feed(b"\n", &[], &mut |line| context.take_marked(line, None, emit));
        let Context { name, hints, skipped, has_lost_records, .. } = context;
        if let more @ 1.. = skipped.saturating_sub(MAX_WARNINGS) {
            warn(format_args!("{name}: skipped {}", counted(more, "more line")));
        }
        Rest { hint: hints.describe(name), skipped, has_lost_records }
    }
}

impl Context<'_> {
    /// `reader` takes what the lines of JSON hold.
    fn take_from_text(&mut self, event: Event<'_>, reader: &mut Reader, emit: Emit<'_>) {
        let Event::Json(line) = event else { return self.take(event, emit) };
        let parsed = json::parse(line, &mut |found| match found {
            json::Found::Kernel { host, stamp, text } => {
                reader.message(host, stamp, text, |event| self.take(event, emit));
            }
            json::Found::Text { source, text } => {
                self.take_marked(text.as_bytes(), Some(Stamp::new(source.time, None)), emit);
                if !source.is_user_spaces {
                    let host = source.host.map(str::as_bytes);
                    reader
                        .field(host, source.time, text.as_bytes(), |event| self.take(event, emit));
                }
            }
            json::Found::Record(victim) => {
                let when = victim
                    .record
                    .time
                    .and_then(|it| jiff::Timestamp::from_microsecond(it.unix_us()).ok());
                emit(Found { when, stored: Some(line), ..Found::new(*victim, Origin::Record) });
            }
        });
        if let Err(reason) = parsed {
            self.has_lost_records = true;
            self.skip(format!("skipped {reason}: {}", excerpt(line)));
        }
    }

    fn take_marked(&mut self, line: &[u8], outer: Option<Stamp>, emit: Emit<'_>) {
        match syslog::parse(line) {
            Some((record, stamp)) => {
                let stamp = outer.filter(|_| stamp.time.is_none()).unwrap_or(stamp);
                emit(self.found(record.into(), stamp, Origin::Syslog));
            }
            None => self.hints.add(line),
        }
    }

    fn found(&self, mut victim: Victim, stamp: Stamp, origin: Origin) -> Found<'static> {
        let (record, reading) = (&mut victim.record, self.clock.read(stamp));
        let exact = reading.when.filter(|_| reading.partial.is_none());
        record.time =
            exact.and_then(|time| oomreport::Timestamp::from_unix_us(time.as_microsecond()));
        record.node = record.node.take().or_else(|| self.node.clone());
        Found { when: reading.when, partial_time: reading.partial, ..Found::new(victim, origin) }
    }

    fn take(&mut self, event: Event<'_>, emit: Emit<'_>) {
        match event {
            Event::Kill(kill) => {
                let found = self.found(Victim::from_kill(kill), kill.stamp, Origin::Kernel);
                emit(Found { node: NodeView::of(kill), ..found });
            }
            Event::Panic(panic) => {
                let mut record = Record::default();
                record.node = panic.host.map(shown);
                let found = self.found(record.into(), panic.stamp, Origin::Kernel);
                emit(Found { panic: Some(node::describe_panic(&panic.node)), ..found });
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
