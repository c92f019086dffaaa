//! Reads logs as people have them.

mod bulk;
mod clean;
mod embedded;
mod event;
mod hosts;
mod lines;
mod order;
mod prefix;
mod search;
mod sections;
mod verbose;
mod words;
mod wrapped;

use crate::{Assembler, Message, Stamp, Time};
use event::Sink;
pub use event::{Event, MAX_LINE, Panic};
use hosts::Hosts;
use lines::Lines;
use memchr::{memchr, memrchr};
pub use search::Searched;
use search::find_hits;
use std::mem::take;

/// A streaming reader of kernel logs. See the [crate's documentation](crate) for an example.
///
/// How the input is split into chunks never changes the result. Between reports the reader
/// searches, as grep does, and does not look at lines.
#[derive(Debug)]
pub struct Reader {
    lines: Lines,
    /// Kept for its room.
    hits: Vec<usize>,
    partial_hits: Vec<usize>,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    skipping: bool,
    offset: u64,
}

impl Default for Reader {
    fn default() -> Self {
        Self::new()
    }
}

impl Reader {
    /// A reader at the start of a log.
    pub fn new() -> Self {
        Self {
            lines: Lines::new(Hosts::new(Assembler::new().for_log(true))),
            hits: Vec::new(),
            partial_hits: Vec::new(),
            partial: Vec::new(),
            skipping: false,
            offset: 0,
        }
    }

    /// Leaves out the statistics and the task table, which are most of a report, for speed.
    pub fn without_details(mut self) -> Self {
        self.lines.details = false;
        self.lines.order.hosts.template = self.lines.order.hosts.template.for_log(false);
        self
    }

    /// Leaves out cgroup v2's counts of events, which follow the sizes and are half of the statistics, for speed.
    pub fn without_event_counts(mut self) -> Self {
        self.lines.order.hosts.template = self.lines.order.hosts.template.without_event_counts();
        self
    }

    /// Also reads a log whose newest line is first, as from `journalctl -r`.
    ///
    /// If a log starts with a kill, that then comes only when a later line has shown the order.
    pub fn in_any_order(mut self) -> Self {
        self.lines.order.allow_newest_first();
        self
    }

    /// See [`Assembler::row_limit`].
    pub fn row_limit(mut self, rows: usize) -> Self {
        self.lines.order.hosts.template = self.lines.order.hosts.template.row_limit(rows);
        self
    }

    /// Takes the next bytes of the log, and calls `emit` for what they complete.
    pub fn feed(&mut self, chunk: &[u8], mut emit: impl FnMut(Event<'_>)) {
        let mut hits = take(&mut self.hits);
        for block in chunk.chunks(MAX_LINE) {
            find_hits(block, &mut hits);
            self.block(block, 0, &mut &hits[..], &mut emit);
        }
        self.hits = hits;
    }

    /// Like [`feed`](Self::feed), for a chunk that has been searched already.
    pub fn feed_searched(&mut self, searched: &Searched<'_>, mut emit: impl FnMut(Event<'_>)) {
        let (chunk, mut hits) = (searched.chunk, &searched.hits[..]);
        for start in (0..chunk.len()).step_by(MAX_LINE) {
            self.block(&chunk[..chunk.len().min(start + MAX_LINE)], start, &mut hits, &mut emit);
        }
    }

    /// Takes one kernel message that the caller has decoded, such as a journal entry.
    pub fn message(
        &mut self,
        host: Option<&[u8]>,
        stamp: Stamp,
        text: &[u8],
        mut emit: impl FnMut(Event<'_>),
    ) {
        if let Some(message) = Message::parse(text.trim_ascii_end()) {
            self.lines.order.push(host, text, message, &stamp, &mut emit);
        }
    }

    /// Takes text that the caller has found in a structured log, and that may have prefixes of its own.
    /// Where those lack a host or a time, the given ones count.
    pub fn field(
        &mut self,
        host: Option<&[u8]>,
        time: Option<Time>,
        text: &[u8],
        mut emit: impl FnMut(Event<'_>),
    ) {
        self.lines.push_field(host, time, text, &mut emit);
    }

    /// Ends the log, and calls `emit` for what was still open. The reader can then take another.
    pub fn finish(&mut self, mut emit: impl FnMut(Event<'_>)) {
        if !self.partial.is_empty() {
            self.feed(b"\n", &mut emit);
        }
        self.lines.finish(&mut emit);
        (self.skipping, self.offset) = (false, 0);
    }

    /// Takes `text[start..]`, which is too short to hold an overlong line. `hits` are places in `text`.
    fn block(&mut self, text: &[u8], start: usize, hits: &mut &[usize], sink: Sink<'_>) {
        let block = &text[start..];
        let Some(first) = memchr(b'\n', block) else {
            return self.extend_partial(block, sink);
        };
        self.extend_partial(&block[..first], sink);
        if !self.skipping {
            let (mut line, mut hits) = (take(&mut self.partial), take(&mut self.partial_hits));
            line.push(b'\n');
            find_hits(&line, &mut hits);
            self.whole_lines(&line, 0, &mut &hits[..], sink);
            line.clear();
            (self.partial, self.partial_hits) = (line, hits);
        }
        self.skipping = false;

        let last = memrchr(b'\n', block).unwrap_or(first);
        self.whole_lines(&text[..=start + last], start + first + 1, hits, sink);
        self.offset += (last + 1 - first) as u64;
        self.extend_partial(&block[last + 1..], sink);
    }

    fn extend_partial(&mut self, bytes: &[u8], sink: Sink<'_>) {
        if self.partial.len() + bytes.len() > MAX_LINE && !self.skipping {
            sink(Event::LongLine { offset: self.offset - self.partial.len() as u64 });
            self.partial.clear();
            self.skipping = true;
        }
        if !self.skipping {
            self.partial.extend_from_slice(bytes);
        }
        self.offset += bytes.len() as u64;
    }

    /// Takes the lines of `text[start..]`, which all end in a newline.
    fn whole_lines(&mut self, text: &[u8], mut start: usize, hits: &mut &[usize], sink: Sink<'_>) {
        while start < text.len() {
            let (mut inside, wants_next) = (start, self.lines.wants_next());
            if !wants_next || self.lines.has_just_opened_a_report() {
                *hits = &hits[hits.iter().take_while(|&&hit| hit < start).count()..];
                let hit = hits.first().copied().filter(|&hit| hit < text.len());
                let next = hit.map(|hit| {
                    (start + memrchr(b'\n', &text[start..hit]).map_or(0, |at| at + 1), hit)
                });
                match next.filter(|&(line, _)| !wants_next || self.lines.may_skip_to(&text[line..]))
                {
                    Some(next) => (start, inside) = next,
                    None if wants_next => {}
                    None => return,
                }
            }
            let end = memchr(b'\n', &text[inside..]).map_or(text.len(), |at| inside + at);
            self.lines.push(&text[start..end], sink);
            start = end + 1;
        }
    }
}
