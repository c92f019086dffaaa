//! Reads logs and record files, and passes on the victims that the filters admit.

mod chunks;
mod clock;
mod decode;
mod hints;
mod json;
#[allow(unsafe_code)]
mod mapped;
mod marks;
pub mod node_log;
mod outcome;
mod progress;
mod scanner;
mod stored;
mod syslog;
mod twins;

pub use outcome::Outcome;

use crate::args::Inputs;
use crate::filter::Filter;
use crate::node::NodeView;
use crate::terminal::{clear_status, local_time, shown_path, warn};
use chunks::Bytes;
use clock::Clock;
use oomreport::Victim;
use progress::Progress;
use scanner::Scanner;
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use twins::{Origin, Twins};

/// From this size on, a second thread pays.
const LARGE_FILE: u64 = 4 << 20;

pub struct Found<'a> {
    pub victim: Victim,
    /// The best guess at its time, also where the record must say null.
    pub when: Option<jiff::Timestamp>,
    /// The clock as the log has it, where that is not a whole date.
    partial_time: Option<String>,
    /// The line that it was stored as, which may have keys of a later release.
    pub stored: Option<&'a [u8]>,
    pub node: Option<Box<NodeView>>,
    origin: Origin,
    /// Set if this is no kill, but a panic of the kernel's at that place and time.
    panic: Option<String>,
}

impl Found<'_> {
    fn new(victim: Victim, origin: Origin) -> Self {
        Self {
            victim,
            when: None,
            partial_time: None,
            stored: None,
            node: None,
            origin,
            panic: None,
        }
    }

    /// What a user at the job would know anyway: when, where and whose.
    pub fn heading(&self) -> String {
        let record = &self.victim.record;
        let job = record.job.map(|job| job.to_string()).or(record.sluid.clone());
        let parts = [
            self.partial_time.clone().or(self.when.map(|when| local_time(when, "%F %T %Z"))),
            record.node.clone(),
            job.map(|job| format!("job {job}")),
            record.uid.map(|uid| format!("uid {uid}")),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

pub trait Consumer: Send {
    /// Whether it needs the statistics and the task table, which are most of the parsing.
    fn wants_details(&self) -> bool {
        false
    }

    fn take(&mut self, found: Found<'_>) -> io::Result<()>;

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
    let twins = Twins::new(inputs.files.len());
    let mut sieve = Sieve {
        filter: &inputs.filter,
        consumer,
        twins,
        outcome: Outcome::default(),
        written: Ok(()),
    };
    let paths = inputs.files.iter().map(|path| Some(path.as_path()));
    for path in paths.chain(inputs.files.is_empty().then_some(None)) {
        let name = match path {
            None => "this node's log".into(),
            Some(path) if path == Path::new("-") => "standard input".into(),
            Some(path) => shown_path(path),
        };
        let read = open(path).and_then(|source| sieve.scan(source, &name, inputs.files.len() <= 1));
        std::mem::replace(&mut sieve.written, Ok(()))?;
        if let Err(error) = read {
            warn(format_args!("cannot read {name}: {error}"));
            sieve.outcome.has_failed = true;
        }
    }
    sieve.outcome.name_the_undecided();
    Ok(sieve.outcome)
}

struct Source {
    bytes: Bytes,
    clock: Clock,
    /// The node, if the lines need not name it.
    node: Option<String>,
    /// The size of a file that is read as it is.
    size: Option<u64>,
}

fn open(path: Option<&Path>) -> io::Result<Source> {
    let mut file = match path {
        None => return node_log::open(),
        Some(path) if path == Path::new(node_log::KMSG) => return node_log::open(),
        Some(path) if path == Path::new("-") => io::stdin().as_fd().try_clone_to_owned()?.into(),
        Some(path) => File::open(path)?,
    };
    let metadata = Some(file.metadata()?).filter(|metadata| metadata.is_file());
    let is_large = metadata.as_ref().is_some_and(|metadata| metadata.len() >= LARGE_FILE);
    let start = file.stream_position().ok().filter(|_| is_large);
    let (stream, is_plain) = decode::decoded(file.try_clone()?)?;
    let bytes =
        start.filter(|_| is_plain).map_or(Bytes::Stream(stream), |start| Bytes::File(file, start));
    Ok(Source {
        bytes,
        clock: Clock::of_file(metadata.as_ref().and_then(|metadata| metadata.modified().ok())),
        node: None,
        size: metadata.filter(|_| is_plain).map(|metadata| metadata.len()),
    })
}

/// Stands between the inputs and the consumer.
struct Sieve<'a, C> {
    filter: &'a Filter,
    consumer: &'a mut C,
    twins: Twins,
    outcome: Outcome,
    /// After an error of the consumer's, nothing more is read.
    written: io::Result<()>,
}

impl<C: Consumer> Sieve<'_, C> {
    /// An error is the input's own. What came before it has been passed on.
    fn scan(&mut self, source: Source, name: &str, is_alone: bool) -> io::Result<()> {
        let mut scanner =
            Scanner::new(name, source.clock, source.node, self.consumer.wants_details());
        let (mut progress, mut is_empty) = (Progress::new(name, source.size), true);
        let is_barren = AtomicBool::new(true);
        let pass_on = |sieve: &mut Self, found: Found<'_>| {
            is_barren.store(false, Ordering::Relaxed);
            sieve.take(found);
        };
        let wants_hints = || is_barren.load(Ordering::Relaxed);
        let read =
            source.bytes.for_each(&|chunk| marks::find(chunk, wants_hints()), &mut |marked| {
                let chunk = marked.searched.chunk();
                is_empty &= chunk.trim_ascii_start().is_empty();
                scanner.feed(marked, &mut |found| pass_on(self, found));
                self.write(C::flush);
                progress.advance(chunk.len(), self.outcome.shown);
                self.written.is_ok()
            });
        clear_status();
        // The last line is then cut short, and no sign of damage.
        if self.written.is_err() {
            return Ok(());
        }
        let rest = scanner.finish(&mut |found| pass_on(self, found));
        self.outcome.has_failed |= rest.has_lost_records;
        self.outcome.skipped += rest.skipped;
        // Among rotated files, an empty one is usual.
        let emptiness = (is_empty && read.is_ok() && is_alone).then(|| format!("{name} is empty."));
        if let Some(text) = emptiness.or(rest.hint.filter(|_| is_barren.into_inner())) {
            self.remark(text);
        }
        self.write(C::flush);
        read
    }

    fn take(&mut self, found: Found<'_>) {
        let verdict = self.filter.admits(&found);
        if let Some(panic) = &found.panic {
            let lines = [found.heading(), panic.clone()];
            if verdict != Ok(false) {
                self.remark(lines.join("\n").trim_start().into());
            }
            return;
        }
        match verdict {
            Ok(true) if self.twins.is_new(&found.victim.record, found.origin) => {
                self.outcome.shown += 1;
                clear_status();
                self.write(|consumer| consumer.take(found));
            }
            Ok(true) => {}
            Ok(false) => self.outcome.hidden += 1,
            Err(lack) => *self.outcome.undecided.entry(lack).or_default() += 1,
        }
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
