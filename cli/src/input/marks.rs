//! Finds the lines that tell of a kill and are not the kernel's.

use super::{hints, syslog};
use aho_corasick::{AhoCorasick, MatchKind};
use memchr::{memchr, memmem, memrchr};
use oomparse::{MAX_LINE, Searched};
use std::sync::LazyLock;

static ALL: LazyLock<AhoCorasick> = LazyLock::new(|| {
    // Only this kind of match is searched for with vector instructions.
    let mut builder = AhoCorasick::builder();
    builder.match_kind(MatchKind::LeftmostFirst);
    builder.build(hints::MARKS.iter().chain(&[syslog::MARK])).expect("a few short words fit")
});

/// A chunk after the work that need not wait for the one before it.
pub struct Marked<'a> {
    pub searched: Searched<'a>,
    /// A place in each such line.
    pub marks: Vec<usize>,
}

/// Hints matter only while an input has shown no kill.
pub fn find(text: &[u8], with_hints: bool) -> Marked<'_> {
    let searched = Searched::new(text);
    let marks = match with_hints {
        true => ALL.find_iter(text).map(|found| found.start()).collect(),
        false => memmem::find_iter(text, syslog::MARK).collect(),
    };
    Marked { searched, marks }
}

#[derive(Default)]
pub struct MarkedLines {
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
}

impl MarkedLines {
    /// `marks` is what `find` gave for this chunk. Lines of JSON are left to its parser.
    pub fn feed(&mut self, chunk: &[u8], marks: &[usize], take: &mut dyn FnMut(&[u8])) {
        let mut take = |line: &[u8]| {
            if line.len() <= MAX_LINE && !line.starts_with(b"{") {
                take(line);
            }
        };
        let Some(mut end) = memchr(b'\n', chunk) else { return self.extend(chunk) };
        self.extend(&chunk[..end]);
        if ALL.is_match(&self.partial) {
            take(&self.partial);
        }
        for &mark in marks {
            if mark > end
                && let Some(length) = memchr(b'\n', &chunk[mark..])
            {
                end = mark + length;
                take(&chunk[memrchr(b'\n', &chunk[..mark]).map_or(0, |at| at + 1)..end]);
            }
        }
        self.partial.clear();
        self.extend(&chunk[memrchr(b'\n', chunk).map_or(0, |at| at + 1)..]);
    }

    fn extend(&mut self, bytes: &[u8]) {
        let room = (MAX_LINE + 1).saturating_sub(self.partial.len());
        self.partial.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}
