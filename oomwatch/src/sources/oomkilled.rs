//! `/proc/oomkilled`, the list of kills that LLNL's CHAOS kernels keep.

use super::details::Details;
use crate::attribution::OomKilledEntry;
use oomparse::OomKilled;
use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::PathBuf;

/// Four numbers and a name need far less. A longer line is damaged, and is skipped.
const MAX_LINE: u64 = 512;
/// So many lines that have left the file are remembered, in case that a read only missed them.
const MAX_VANISHED: usize = 4096;

#[derive(Debug)]
pub struct OomKilledFile {
    path: PathBuf,
    container: u64,
    /// How often each of our lines has been seen. The same line once more is a new victim.
    pub seen: BTreeMap<u64, u32>,
}

impl OomKilledFile {
    pub fn new(path: PathBuf, container: u64) -> Self {
        Self { path, container, seen: BTreeMap::new() }
    }

    /// The victims in our container that are new since the last call.
    pub fn read(&mut self) -> Vec<OomKilledEntry<Details>> {
        let (mut kills, mut present) = (Vec::new(), BTreeMap::new());
        let outcome = self.open().and_then(|file| {
            for_each_line(file, |line| {
                if line.container != self.container {
                    return;
                }
                let key = key(&line);
                let count: &mut u32 = present.entry(key).or_default();
                *count += 1;
                if self.seen.get(&key).is_none_or(|seen| *count > *seen) {
                    self.seen.insert(key, *count);
                    kills
                        .push(OomKilledEntry { pid: line.pid, details: Details::from_list(&line) });
                }
            })
        });
        if outcome.is_ok() && self.seen.len() > present.len() + MAX_VANISHED {
            self.seen = present;
        }
        kills
    }

    fn open(&self) -> io::Result<File> {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let file = OpenOptions::new().read(true).custom_flags(flags).open(&self.path)?;
        // A device such as /dev/zero has no end.
        let kind = file.metadata()?.file_type();
        if kind.is_file() || kind.is_fifo() {
            Ok(file)
        } else {
            Err(io::ErrorKind::InvalidInput.into())
        }
    }
}

/// Without the name, which a read may catch half written.
fn key(line: &OomKilled<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (line.pid, line.total_vm_kb, line.rss_kb).hash(&mut hasher);
    hasher.finish()
}

fn for_each_line(file: File, mut take: impl FnMut(OomKilled<'_>)) -> io::Result<()> {
    let (mut reader, mut line) = (BufReader::new(file), Vec::new());
    while reader.by_ref().take(MAX_LINE).read_until(b'\n', &mut line)? > 0 {
        let parsed = match line.strip_suffix(b"\n") {
            Some(text) => OomKilled::parse(text),
            None if line.len() as u64 == MAX_LINE => reader.skip_until(b'\n').map(|_| None)?,
            // Only the start of a name shows that the numbers are whole.
            None => OomKilled::parse(&line).filter(|kill| !kill.name.is_empty()),
        };
        parsed.into_iter().for_each(&mut take);
        line.clear();
    }
    Ok(())
}
