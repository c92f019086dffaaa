//! Picks the few lines that matter out of a large text. Each has a mark, which is quick to search for.

use super::unknown::COMMON_MARKS;
use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use memchr::{memchr2, memrchr2};

/// Text that was copied from a web page can have it for any space.
pub const NO_BREAK_SPACE: &str = "\u{a0}";

/// Each of these can hide a mark.
const HIDERS: [&str; 2] = [NO_BREAK_SPACE, "\\_"];

/// Of a longer line, so much on either side of its mark is kept.
const REACH: usize = 8 << 10;

/// Of the lines that have only a common word, so many at each chunk's end are read.
const MAX_COMMON_LINES: usize = 40;
const PIECE: usize = 16 << 10;
const LONGEST_COMMON_MARK: usize = 5;

pub struct Marks {
    marks: AhoCorasick,
    common: AhoCorasick,
}

/// With this kind of match, a few words are searched for with vector instructions.
pub fn searcher<'a>(words: impl IntoIterator<Item = &'a str>) -> AhoCorasick {
    AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostFirst)
        .build(words)
        .expect("a few short words fit")
}

impl Marks {
    pub fn new<'a>(words: impl Iterator<Item = &'a str>) -> Self {
        // Too many for vector instructions. This kind of automaton is the fastest without them.
        let marks =
            AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).build(words.chain(HIDERS));
        Self { marks: marks.expect("a few short words fit"), common: searcher(COMMON_MARKS) }
    }

    /// The numbers of the words that the line has.
    pub fn in_line(&self, line: &str) -> impl Iterator<Item = usize> {
        self.marks.find_overlapping_iter(line).map(|found| found.pattern().as_usize())
    }

    pub fn places(&self, chunk: &[u8]) -> Vec<usize> {
        let mut places = Vec::from_iter(self.marks.find_iter(chunk).map(|found| found.start()));
        let mut common = Vec::new();
        for start in (0..chunk.len()).step_by(PIECE).rev() {
            let piece = &chunk[start..chunk.len().min(start + PIECE + LONGEST_COMMON_MARK)];
            common.extend(self.common.find_iter(piece).map(|found| start + found.start()));
            if common.len() >= MAX_COMMON_LINES {
                break;
            }
        }
        common.sort();
        places.extend(&common[common.len().saturating_sub(MAX_COMMON_LINES)..]);
        places.sort();
        places
    }
}

/// A progress bar ends its lines with a carriage return, so that counts as an end too.
#[derive(Default)]
pub struct MarkedLines {
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    wants_next: bool,
}

impl MarkedLines {
    /// `take` gets each line with a mark at one of `places`, and those that span two chunks.
    /// It returns whether it wants the next line too.
    pub fn feed(&mut self, chunk: &[u8], places: &[usize], take: &mut dyn FnMut(&[u8]) -> bool) {
        let line_end = |from: usize| {
            let rest = chunk.get(from..)?;
            let length = memchr2(b'\n', b'\r', &rest[..rest.len().min(REACH)]);
            length.or((rest.len() > REACH).then_some(REACH)).map(|length| from + length)
        };
        let line_start = |floor: usize, at: usize| {
            let floor = floor.max(at.saturating_sub(REACH));
            memrchr2(b'\n', b'\r', &chunk[floor..at]).map_or(floor, |place| floor + place + 1)
        };
        let first_end = line_end(0);
        self.partial.extend(&chunk[..first_end.unwrap_or(chunk.len())]);
        if first_end.is_none() && self.partial.len() <= 2 * REACH {
            return;
        }
        if !self.partial.is_empty() {
            self.wants_next = take(&std::mem::take(&mut self.partial));
        }
        let Some(mut end) = first_end else { return };
        let mut places = places.iter().copied();
        while let Some(at) =
            if self.wants_next { Some(end + 1) } else { places.find(|&at| at > end) }
        {
            let Some(next_end) = line_end(at) else { break };
            let line = &chunk[line_start(end + 1, at)..next_end];
            end = next_end;
            if !line.is_empty() {
                self.wants_next = take(line);
            }
        }
        self.partial.extend(&chunk[line_start(end + 1, chunk.len())..]);
    }

    pub fn finish(&mut self, take: &mut dyn FnMut(&[u8]) -> bool) {
        self.feed(b"\n", &[], take);
    }
}
