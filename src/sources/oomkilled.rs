//! `/proc/oomkilled`, the list of kills that LLNL's CHAOS kernels keep.

use crate::settings::DEFAULT_OOMKILLED;
use oomparse::{Name, OomKilled};
use oomreport::{Record, Source, Victim};
use std::collections::HashMap;
use std::fs::OpenOptions;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// Four numbers and a name need far less. A longer line is damaged, and is skipped.
const MAX_LINE: u64 = 512;

#[derive(Clone, Debug)]
pub struct OomKilledFile {
    path: PathBuf,
    container: u64,
    /// How often each of our lines has been seen. The same line once more is a new victim.
    seen: HashMap<u64, u32>,
}

impl OomKilledFile {
    pub fn open(path: &Path) -> Result<Self, &'static str> {
        // Most nodes lack the file, and they are spared the search for the library.
        if path == Path::new(DEFAULT_OOMKILLED) && !path.exists() {
            return Err("this kernel has none");
        }
        let container = crate::libjob::own_container()?;
        Ok(Self { path: path.into(), container, seen: HashMap::new() })
    }

    /// Passes on the victims in our container that are new since the last call.
    pub fn read(&mut self, mut found: impl FnMut(Victim)) {
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        let Ok(file) = OpenOptions::new().read(true).custom_flags(flags).open(&self.path) else {
            return;
        };
        // A device such as /dev/zero has no end.
        if !file.metadata().is_ok_and(|it| it.is_file() || it.file_type().is_fifo()) {
            return;
        }
        let (mut reader, mut line, mut now) = (BufReader::new(file), Vec::new(), HashMap::new());
        while reader
            .by_ref()
            .take(MAX_LINE)
            .read_until(b'\n', &mut line)
            .is_ok_and(|length| length > 0)
        {
            let kill = match line.strip_suffix(b"\n") {
                Some(text) => OomKilled::parse(text),
                None if line.len() as u64 == MAX_LINE => reader.skip_until(b'\n').ok().and(None),
                // Only the start of a name shows that the numbers are whole.
                None => OomKilled::parse(&line).filter(|kill| !kill.name.is_empty()),
            };
            if let Some(kill) = kill.filter(|kill| kill.container == self.container) {
                // Without the name, which a read may catch half written.
                let mut hasher = DefaultHasher::new();
                (kill.pid, kill.total_vm_kb, kill.rss_kb).hash(&mut hasher);
                let count: &mut u32 = now.entry(hasher.finish()).or_default();
                *count += 1;
                let seen = self.seen.entry(hasher.finish()).or_default();
                if *count > *seen {
                    *seen = *count;
                    found(victim(&kill));
                }
            }
            line.clear();
        }
    }
}

fn victim(kill: &OomKilled<'_>) -> Victim {
    let mut record = Record::default();
    record.source = Source::OomKilled;
    record.pid = Some(kill.pid);
    record.comm = (!kill.name.is_empty()).then(|| Name::new(kill.name).to_string());
    record.total_vm_kb = Some(kill.total_vm_kb).filter(|&kb| kb > 0);
    record.rss_kb = Some(kill.rss_kb).filter(|&kb| kb > 0);
    record.into()
}
