//! Reads logs and record files, and passes on the victims that the filters admit.

mod chunks;
mod clock;
mod decode;
mod duplicates;
pub mod files;
mod found;
mod json;
mod line_ends;
#[allow(unsafe_code)]
mod mapped;
pub mod node_log;
mod outcome;
mod progress;
mod scanner;
mod search;
mod stored;
mod syslog;
mod text_kind;

pub use found::{Detail, Found};
pub use outcome::Outcome;

use crate::args::Inputs;
use crate::filter::{Filter, Subject};
use crate::terminal::{clear_status, counted, warn};
use duplicates::Duplicates;
use files::Source;
use found::Item;
use oomreport::{PeakRecord, Victim};
use progress::Progress;
use scanner::Scanner;
use std::collections::BTreeSet;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use text_kind::TextKind;

pub trait Consumer: Send {
    const DETAIL: Detail;

    /// Such a kill is not even counted.
    fn ignores(_: &Victim) -> bool {
        false
    }

    fn take(&mut self, found: Found<'_>) -> io::Result<()>;

    /// A line of `peaks=`, whose file can be in the same folder as the record.
    fn take_peak(&mut self, _: &PeakRecord) {}

    /// What an input shows that is no victim.
    fn remark(&mut self, text: String) -> io::Result<()> {
        warn(text);
        Ok(())
    }

    /// The input may now pause.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// An error is the consumer's. One of an input is named, and the other inputs are still read.
pub fn read(inputs: &Inputs, consumer: &mut impl Consumer) -> io::Result<Outcome> {
    if let Some(reason) = inputs.filter.contradiction() {
        warn(format_args!("no kill can match: {reason}"));
    }
    if inputs.files.is_empty() {
        node_log::warn_of_a_pipe();
    }
    let paths = if inputs.files.is_empty() {
        vec![node_log::KMSG.into()]
    } else {
        files::expanded(&inputs.files)
    };
    let [found, decided, shown] = [(); 3].map(|()| Duplicates::new(paths.len()));
    let mut reading = Reading {
        filter: &inputs.filter,
        consumer,
        input: 0,
        found,
        decided,
        shown,
        lacks: BTreeSet::new(),
        outcome: Outcome::default(),
        written: Ok(()),
    };
    for path in &paths {
        let name = files::name(path);
        reading.input += 1;
        let read =
            files::open(path).and_then(|source| reading.scan(source, &name, paths.len() == 1));
        std::mem::replace(&mut reading.written, Ok(()))?;
        if let Err(error) = read {
            warn(format_args!("cannot read {name}: {error}{}", hint_for_a_number(&name)));
            reading.outcome.has_failed = true;
        }
    }
    Ok(reading.finish())
}

fn hint_for_a_number(name: &str) -> String {
    oomslurm::JobSelection::parse(name)
        .map(|it| format!(". If that is a job's id, run: oom-detect job {}", it.job))
        .unwrap_or_default()
}

/// Passes what the inputs yield through the filters to the consumer.
struct Reading<'a, C> {
    filter: &'a Filter,
    consumer: &'a mut C,
    /// The current one's number.
    input: u32,
    /// One origin can lack what a filter asks about, while another has it. So each of these counts by itself.
    found: Duplicates,
    decided: Duplicates,
    shown: Duplicates,
    lacks: BTreeSet<&'static str>,
    outcome: Outcome,
    /// After an error of the consumer's, nothing more is read.
    written: io::Result<()>,
}

impl<C: Consumer> Reading<'_, C> {
    /// An error is the input's own. What came before it has been passed on.
    fn scan(&mut self, source: Source, name: &str, is_alone: bool) -> io::Result<()> {
        let mut scanner = Scanner::new(name, source.clock, source.node, C::DETAIL);
        let (mut progress, mut start) = (Progress::new(name, source.size), Vec::new());
        let has_named_a_victim = AtomicBool::new(false);
        let pass_on = |reading: &mut Self, item: Item<'_>| {
            has_named_a_victim.fetch_or(!matches!(item, Item::Peak(_)), Ordering::Relaxed);
            reading.take(item);
        };
        let read = source.bytes.for_each(
            &|chunk, has_line_feeds| {
                search::mark(chunk, has_named_a_victim.load(Ordering::Relaxed), has_line_feeds)
            },
            &mut |marked| {
                let chunk = marked.searched.chunk();
                start.extend(&chunk[..chunk.len().min(text_kind::SAMPLE_BYTES - start.len())]);
                scanner.feed(marked, &mut |item| pass_on(self, item));
                self.write(C::flush);
                progress.advance(chunk.len(), self.outcome.shown);
                self.written.is_ok()
            },
        );
        clear_status();
        // The last line is then cut short, and no sign of damage.
        if self.written.is_err() {
            return Ok(());
        }
        let rest = scanner.finish(&mut |item| pass_on(self, item));
        self.outcome.has_failed |= rest.has_lost_records;
        self.outcome.skipped += rest.skipped;
        let has_named_a_victim = has_named_a_victim.into_inner();
        match rest.signs {
            _ if has_named_a_victim && rest.has_hidden_lines => warn(format_args!(
                "{name} can have more kills: journalctl has hidden lines of the kernel's as \"blob data\". Add its option -a."
            )),
            _ if has_named_a_victim => {}
            Some(text) => self.remark(text),
            None if !start.trim_ascii().is_empty() => match (TextKind::of(&start), rest.quotes) {
                (TextKind::Other, Some(quotes)) => self.remark(quotes),
                (kind, _) => self.outcome.silent.entry(kind).or_insert((name.into(), 0)).1 += 1,
            },
            // Among rotated files, an empty one is usual.
            None if read.is_ok() && is_alone => self.remark(format!("{name} is empty.")),
            None => {}
        }
        self.write(C::flush);
        read
    }

    fn take(&mut self, item: Item<'_>) {
        match item {
            Item::Kill(found) if C::ignores(&found.victim) => {}
            Item::Kill(found) => self.take_kill(found),
            Item::Panic(found, text) if self.filter.admits(&found.subject()) != Ok(false) => {
                self.remark([found.heading(), text].join("\n").trim_start().into());
            }
            Item::Peak(peak) if self.filter.admits(&Subject::of_peak(&peak)) == Ok(true) => {
                self.consumer.take_peak(&peak)
            }
            Item::Panic(..) | Item::Peak(_) => {}
        }
    }

    fn take_kill(&mut self, found: Found<'_>) {
        let is_new = |among: &mut Duplicates| {
            among.is_new(
                &found.victim.record,
                found.partial_time.as_deref(),
                found.origin,
                self.input,
            )
        };
        let verdict = self.filter.admits(&found.subject());
        if !self.filter.is_empty() {
            is_new(&mut self.found);
            match verdict {
                Ok(_) => _ = is_new(&mut self.decided),
                Err(lack) => _ = self.lacks.insert(lack),
            }
        }
        if verdict == Ok(true) && is_new(&mut self.shown) {
            self.outcome.shown += 1;
            clear_status();
            self.write(|consumer| consumer.take(found));
        }
    }

    fn finish(self) -> Outcome {
        if let undecided @ 1.. = self.found.unique.saturating_sub(self.decided.unique) {
            let lacks = Vec::from_iter(self.lacks).join(", or ");
            warn(format_args!(
                "left out {} for which the log lacks {lacks}",
                counted(undecided, "kill")
            ));
        }
        Outcome { found: self.found.unique, ..self.outcome }
    }

    fn remark(&mut self, text: String) {
        self.outcome.has_remarks = true;
        self.write(|consumer| consumer.remark(text));
    }

    fn write(&mut self, call: impl FnOnce(&mut C) -> io::Result<()>) {
        if self.written.is_ok() {
            self.written = call(self.consumer);
        }
    }
}
