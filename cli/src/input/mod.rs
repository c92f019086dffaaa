//! Reads logs and record files, and passes on the victims that the filters admit.

mod chunks;
mod clock;
mod decode;
mod json;
#[allow(unsafe_code)]
mod mapped;
pub mod node_log;
mod progress;
mod scanner;
mod stored;

use crate::args::Inputs;
use crate::terminal::{clear_status, counted, shown_path, warn};
use chunks::Bytes;
use clock::Clock;
use oomreport::Victim;
use progress::Progress;
use scanner::Scanner;
use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::path::Path;

/// From this size on, a second thread pays.
const LARGE_FILE: u64 = 4 << 20;

pub struct Found<'a> {
    pub victim: Victim,
    /// The best guess at its time, also where the record must say null.
    pub when: Option<jiff::Timestamp>,
    /// The clock as the log has it, where that is not a whole date.
    pub partial_time: Option<String>,
    /// The line that it was stored as, which may have keys of a later release.
    pub stored: Option<&'a [u8]>,
}

pub trait Consumer: Send {
    /// Whether it needs the statistics and the task table, which are most of the parsing.
    fn wants_details(&self) -> bool;
    fn take(&mut self, found: Found<'_>) -> io::Result<()>;
    /// The input may now pause.
    fn flush(&mut self) -> io::Result<()>;
}

#[derive(Default)]
pub struct Outcome {
    pub has_failed: bool,
    pub shown: u64,
    hidden: u64,
    undecided: u64,
}

impl Outcome {
    /// What to say if nothing was shown. An input that failed may have had kills.
    pub fn nothing_found(&self) -> Option<String> {
        match (self.shown, self.hidden + self.undecided) {
            (0, 0) if !self.has_failed => Some("No OOM kills found.".into()),
            (0, all @ 1..) => {
                Some(format!("No OOM kills match the filters, of {} found.", counted(all, "kill")))
            }
            _ => None,
        }
    }
}

/// An error is the consumer's. One of an input is named, and the other inputs are still read.
pub fn read(inputs: &Inputs, consumer: &mut impl Consumer) -> io::Result<Outcome> {
    let mut outcome = Outcome::default();
    let paths = inputs.files.iter().map(|path| Some(path.as_path()));
    for path in paths.chain(inputs.files.is_empty().then_some(None)) {
        let name = match path {
            None => "this node's log".into(),
            Some(path) if path == Path::new("-") => "standard input".into(),
            Some(path) => shown_path(path),
        };
        let failure = match open(path) {
            Ok(source) => scan(source, &name, inputs, consumer, &mut outcome)?,
            Err(error) => Some(error),
        };
        if let Some(error) = failure {
            warn(format_args!("cannot read {name}: {error}"));
            outcome.has_failed = true;
        }
    }
    if outcome.undecided > 0 {
        let kills = counted(outcome.undecided, "kill");
        warn(format_args!("left out {kills} for which the log lacks what a filter asks about"));
    }
    Ok(outcome)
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

/// Returns the input's own error, if it had one. What came before that error has been passed on.
fn scan(
    source: Source,
    name: &str,
    inputs: &Inputs,
    consumer: &mut impl Consumer,
    outcome: &mut Outcome,
) -> io::Result<Option<io::Error>> {
    let mut scanner = Scanner::new(name, source.clock, source.node, consumer.wants_details());
    let (mut progress, mut written) = (Progress::new(name, source.size), Ok(()));
    let mut feed = |chunk: Option<&[u8]>| {
        scanner.feed(chunk, &mut |found| match inputs.filter.admits(&found) {
            Some(true) if written.is_ok() => {
                outcome.shown += 1;
                clear_status();
                written = consumer.take(found);
            }
            Some(_) => outcome.hidden += 1,
            None => outcome.undecided += 1,
        });
        if written.is_ok() {
            written = consumer.flush();
        }
        progress.advance(chunk.map_or(0, <[u8]>::len), outcome.shown);
        written.is_ok()
    };
    let read = source.bytes.for_each(&mut |chunk| feed(Some(chunk)));
    feed(None);
    clear_status();
    written?;
    outcome.has_failed |= !scanner.close();
    Ok(read.err())
}
