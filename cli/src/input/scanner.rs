//! Finds the victims in one input, which may mix log lines, JSON and records.

use super::clock::Clock;
use super::duplicates::Origin;
use super::found::{Detail, Found, Item};
use super::search::{KILLER_MARKS, Marked};
use super::{json, syslog};
use crate::job_output::{MarkedLines, Reading};
use crate::node::{self, NodeView};
use crate::terminal::{counted, shown, warn};
use oomparse::{Event, Kill, MAX_LINE, Reader, SlurmPath, Stamp};
use oomreport::{Record, Victim};

/// So many skipped lines are named one by one, per input.
const MAX_WARNINGS: u64 = 5;

type Emit<'a> = &'a mut dyn FnMut(Item<'_>);

pub struct Scanner<'a> {
    text: Reader,
    json: Reader,
    marked: MarkedLines,
    context: Context<'a>,
}

struct Context<'a> {
    name: &'a str,
    clock: Clock,
    node: Option<String>,
    detail: Detail,
    output: Reading,
    has_killer: bool,
    has_hidden_lines: bool,
    skipped: u64,
    has_lost_records: bool,
}

/// What an input leaves besides its victims.
pub struct Rest {
    /// What it shows without naming one, and the next step.
    pub signs: Option<String>,
    /// Its lines about memory that were not understood.
    pub quotes: Option<String>,
    pub has_hidden_lines: bool,
    pub skipped: u64,
    pub has_lost_records: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(name: &'a str, clock: Clock, node: Option<String>, detail: Detail) -> Self {
        let reader = || {
            if detail > Detail::Victim {
                Reader::new().without_event_counts()
            } else {
                Reader::new().without_details()
            }
            .in_any_order()
        };
        let context = Context {
            name,
            clock,
            node,
            detail,
            output: Reading::default(),
            has_killer: false,
            has_hidden_lines: false,
            skipped: 0,
            has_lost_records: false,
        };
        Self { text: reader(), json: reader(), marked: MarkedLines::default(), context }
    }

    /// Of a kill's duplicates the first counts. The kernel's report has more details, and the syslog line always has the job.
    pub fn feed(
        &mut self,
        Marked { searched, places, has_hidden_lines }: &Marked<'_>,
        emit: Emit<'_>,
    ) {
        let (Self { text, json, marked, context }, chunk) = (self, searched.chunk());
        context.has_hidden_lines |= has_hidden_lines;
        if context.detail == Detail::Victim {
            marked.feed(chunk, places, &mut |line| context.take_unless_json(line, emit));
        }
        text.feed_searched(searched, |event| context.take_from_text(event, json, emit));
        if context.detail > Detail::Victim {
            marked.feed(chunk, places, &mut |line| context.take_unless_json(line, emit));
        }
    }

    pub fn finish(self, emit: Emit<'_>) -> Rest {
        let Self { mut text, mut json, mut marked, mut context } = self;
        text.finish(|event| context.take_from_text(event, &mut json, emit));
        json.finish(|event| context.take(event, emit));
        marked.finish(&mut |line| context.take_unless_json(line, emit));
        let Context {
            name,
            mut output,
            has_killer,
            has_hidden_lines,
            skipped,
            has_lost_records,
            ..
        } = context;
        if let more @ 1.. = skipped.saturating_sub(MAX_WARNINGS) {
            warn(format_args!("{name}: skipped {}", counted(more, "more line")));
        }
        let killer = has_killer.then(|| {
            format!(
                "{name} shows that the OOM killer ran, but not which process it killed.\n\
                 Give the whole report, as far as its line \"Killed process\". If journalctl shows \"blob data\", add its option -a."
            )
        });
        let signs = killer
            .into_iter()
            .chain(output.describe(name))
            .reduce(|first, second| first + "\n" + &second);
        Rest {
            signs,
            quotes: output.unknown.describe(name),
            has_hidden_lines,
            skipped,
            has_lost_records,
        }
    }
}

/// Only the plugin sets `memory.oom.group` on a task's cgroup. Slurm's `--oom-kill-step` sets it above that.
fn was_taken_along_by_a_stop(kill: &Kill<'_>) -> bool {
    let group = kill.group.filter(|it| it.first_pid.is_some());
    group.and_then(|it| SlurmPath::parse(it.cgroup)).is_some_and(|it| it.task.is_some())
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
                text.lines().for_each(|line| {
                    _ = self.take_other_line(
                        line.as_bytes(),
                        Some(Stamp::new(source.time, None)),
                        emit,
                    )
                });
                if !source.is_user_spaces {
                    let host = source.host.map(str::as_bytes);
                    reader
                        .field(host, source.time, text.as_bytes(), |event| self.take(event, emit));
                }
            }
            json::Found::Record(victim) => emit(Item::Kill(Found {
                stored: Some(line),
                ..Found::new(*victim, Origin::Record)
            })),
            json::Found::Peak(peak) => emit(Item::Peak(*peak)),
        });
        if let Err(reason) = parsed {
            self.has_lost_records = true;
            self.skip(format!("skipped {reason}: {}", excerpt(line)));
        }
    }

    fn take_unless_json(&mut self, line: &[u8], emit: Emit<'_>) -> bool {
        !line.starts_with(b"{\"") && self.take_other_line(line, None, emit)
    }

    /// A line that is not read as the kernel's. Returns whether the next one is wanted too.
    fn take_other_line(&mut self, line: &[u8], outer: Option<Stamp>, emit: Emit<'_>) -> bool {
        if let Some((record, stamp)) = syslog::parse(line) {
            let stamp = outer.filter(|_| stamp.time.is_none()).unwrap_or(stamp);
            emit(Item::Kill(self.found(record.into(), stamp, Origin::Syslog)));
            return false;
        }
        let text = String::from_utf8_lossy(line).replace('\u{a0}', " ");
        let is_killers = KILLER_MARKS.iter().any(|mark| text.contains(mark));
        self.has_killer |= is_killers;
        !is_killers && self.output.add(line)
    }

    fn found(&self, mut victim: Victim, stamp: Stamp, origin: Origin) -> Found<'static> {
        let (record, reading) = (&mut victim.record, self.clock.read(stamp));
        let exact = reading.when.filter(|_| reading.partial.is_none());
        // The record's form has no room for a sign.
        record.time = exact.filter(|time| time.as_second() >= 0);
        record.node = record.node.take().or_else(|| self.node.clone());
        Found { when: reading.when, partial_time: reading.partial, ..Found::new(victim, origin) }
    }

    fn take(&mut self, event: Event<'_>, emit: Emit<'_>) {
        match event {
            Event::Kill(kill) if was_taken_along_by_a_stop(kill) => {}
            Event::Kill(kill) => {
                let found = self.found(Victim::from_kill(kill), kill.stamp, Origin::Kernel);
                let node = (self.detail == Detail::Report).then(|| NodeView::of(kill)).flatten();
                emit(Item::Kill(Found { node, ..found }));
            }
            Event::Panic(panic) => {
                let record = Record { node: panic.host.map(shown), ..Record::default() };
                let found = self.found(record.into(), panic.stamp, Origin::Kernel);
                emit(Item::Panic(found, node::describe_panic(&panic.node)));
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
