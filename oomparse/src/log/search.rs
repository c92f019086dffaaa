//! Finds the lines that can open, name or end a report, without looking at the others.

use memchr::memmem::Finder;
use std::ops::Range;
use std::sync::LazyLock;

/// So much text stays in the first-level cache between the two searches.
const WINDOW: usize = 16 << 10;

/// What follows `emory` in such a line, unless a wrapped line ends before that.
const AFTER_MEMORY: [&[u8]; 7] =
    [b":", b"+swap", b" cgroup", b" values", b" (", b" limit", b"\xc2\xa0"];

type IsHit = fn(before: &[u8], after: &[u8]) -> bool;

static WORDS: LazyLock<[(Finder<'static>, IsHit); 2]> =
    LazyLock::new(|| [(Finder::new("ill"), is_kill), (Finder::new("emory"), is_memory)]);

/// A chunk of a log, searched for [`Reader::feed_searched`](super::Reader::feed_searched).
///
/// The search is most of the work on a log with few kills. It needs no reader, so several threads can do it.
#[derive(Clone, Debug)]
pub struct Searched<'a> {
    pub(super) chunk: &'a [u8],
    pub(super) hits: Vec<usize>,
}

impl<'a> Searched<'a> {
    /// Searches any part of a log.
    pub fn new(chunk: &'a [u8]) -> Self {
        Self::with(chunk, |_| {})
    }

    /// Also passes each piece of the chunk to `visit`, while it is in the processor's cache. Another search of it is then almost free.
    pub fn with(chunk: &'a [u8], visit: impl FnMut(Range<usize>)) -> Self {
        let mut hits = Vec::new();
        find_hits_and_visit(chunk, &mut hits, visit);
        Self { chunk, hits }
    }

    /// Places in the lines that speak of a kill or of memory, in order.
    pub fn places(&self) -> &[usize] {
        &self.hits
    }

    /// The bytes that were searched.
    pub fn chunk(&self) -> &'a [u8] {
        self.chunk
    }
}

/// Not `oom_kill_process`, which is in every report's stack trace, or systemd's line that follows every kill.
fn is_kill(before: &[u8], after: &[u8]) -> bool {
    matches!(before, [.., b'k' | b'K'])
        && !after.starts_with(b"_process")
        && !after.starts_with(b"ed by the OOM")
        && !before.ends_with(b"by the OOM k")
}

/// Not the sizes and addresses of a boot.
fn is_memory(_: &[u8], after: &[u8]) -> bool {
    !matches!(after, [b':', b' ', b'0'..=b'9' | b'[', ..])
        && AFTER_MEMORY.iter().any(|wanted| {
            let difference = after.iter().zip(*wanted).find(|(found, wanted)| found != wanted);
            difference.is_none_or(|(found, _)| found.is_ascii_control())
        })
}

/// Fills `hits` with places inside such lines, in order.
pub(super) fn find_hits(text: &[u8], hits: &mut Vec<usize>) {
    find_hits_and_visit(text, hits, |_| {});
}

fn find_hits_and_visit(text: &[u8], hits: &mut Vec<usize>, mut visit: impl FnMut(Range<usize>)) {
    hits.clear();
    for start in (0..text.len()).step_by(WINDOW) {
        let earlier = hits.len();
        for (finder, is_hit) in WORDS.iter() {
            let length = finder.needle().len();
            let window = &text[start..text.len().min(start + WINDOW + length - 1)];
            let places = finder.find_iter(window).map(|at| start + at);
            hits.extend(places.filter(|&at| is_hit(&text[..at], &text[at + length..])));
        }
        hits[earlier..].sort_unstable();
        visit(start..text.len().min(start + WINDOW));
    }
}
