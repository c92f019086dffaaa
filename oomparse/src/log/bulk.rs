//! A short cut for the bulk of a report: its stack trace, statistics and rows.
//!
//! Taking a prefix apart costs more than the rest of such a line, and they all have the same one but for the clock.

use super::prefix::Entry;
use crate::Message;
use crate::scan::{Scan, set};
use std::ops::Range;

/// The prefix of the line before, if that was the kernel's.
#[derive(Debug, Default)]
pub(super) struct LastPrefix {
    is_known: bool,
    bytes: Vec<u8>,
    /// For each byte, the bits that must be the same in the next line.
    mask: Vec<u8>,
    host: Range<usize>,
}

pub(super) enum Bulk<'a> {
    Trace,
    Detail(Message<'a>),
}

impl LastPrefix {
    pub fn forget(&mut self) {
        self.is_known = false;
    }

    /// `entry` is made of `line`.
    pub fn remember(&mut self, line: &[u8], entry: &Entry<'_>) {
        let start = |part: &[u8]| part.as_ptr().addr() - line.as_ptr().addr();
        let prefix = line[..start(entry.text)].trim_ascii_end();
        let host = entry.host.map_or(0..0, |host| start(host)..start(host) + host.len());
        // A line in quotes has a suffix too.
        self.is_known = !prefix.is_empty() && !line.ends_with(b"\"");
        if prefix.len() == self.bytes.len() && self.starts(prefix) && self.host == host {
            return;
        }
        set(&mut self.bytes, prefix);
        self.mask.clear();
        // A lone digit can be the priority, which tells the kernel from user space.
        for run in prefix.chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()) {
            self.mask.extend(run.iter().map(|_| if run.len() > 1 { 0xf0 } else { 0xff }));
        }
        self.mask[host.clone()].fill(0xff);
        self.host = host;
    }

    pub fn host(&self) -> Option<&[u8]> {
        Some(&self.bytes[self.host.clone()]).filter(|host| !host.is_empty())
    }

    /// What follows the prefix, if the line has it too.
    #[inline]
    pub fn strip<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        let text = line.get(self.bytes.len()..)?;
        (self.is_known && self.starts(line)).then(|| text.trim_ascii())
    }

    /// Without a branch per byte, the compiler compares many at once.
    #[inline]
    fn starts(&self, line: &[u8]) -> bool {
        let bytes = line.iter().zip(&self.bytes).zip(&self.mask);
        bytes.fold(0, |any, ((found, wanted), mask)| any | ((found ^ wanted) & mask)) == 0
    }
}

impl<'a> Bulk<'a> {
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        match Message::parse(text) {
            Some(detail @ (Message::Stats(_) | Message::TableHeader { .. })) => {
                Some(Self::Detail(detail))
            }
            Some(usage @ Message::Usage { counter, .. }) if counter != b"memory" => {
                Some(Self::Detail(usage))
            }
            // rsyslog's `#012` in a name is left to the long way.
            Some(row @ Message::Row { .. }) if !text.contains(&b'#') => Some(Self::Detail(row)),
            None if is_trace(text) => Some(Self::Trace),
            _ => None,
        }
    }
}

/// `? dump_header+0x43/0x1aa`, or registers.
fn is_trace(text: &[u8]) -> bool {
    let mut scan = Scan(text);
    scan.eat(b"? ");
    let name = scan.take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.'));
    scan.eat(b"+0x")
        || (matches!(name, [b'R', _, _] | b"Code" | b"CPU") && scan.eat(b": "))
        || matches!(text, b"Call Trace:" | b"<TASK>" | b"</TASK>")
}
