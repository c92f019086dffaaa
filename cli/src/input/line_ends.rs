//! A carriage return by itself ends a line, as in a progress bar or in text that a terminal has sent.

use memchr::memchr_iter;
use std::io::{self, Read};

/// The kernel's limit, with the bracket before the name.
const NAME_BYTES: usize = 16;

/// A process's name can have any byte.
fn ends_a_line(text: &[u8], at: usize) -> bool {
    let is_in_a_name = || {
        text[..at].iter().rev().take(NAME_BYTES).find(|byte| b"()\n".contains(byte)) == Some(&b'(')
    };
    !matches!(text.get(at + 1), Some(b'\r' | b'\n')) && !is_in_a_name()
}

/// Whether that part of the text needs `turn_into_line_feeds`.
pub fn has_any(text: &[u8], part: std::ops::Range<usize>) -> bool {
    memchr_iter(b'\r', &text[part.clone()]).any(|at| ends_a_line(text, part.start + at))
}

pub fn turn_into_line_feeds(text: &mut [u8]) {
    let mut start = 0;
    while let Some(at) = memchr::memchr(b'\r', &text[start..]).map(|at| start + at) {
        if ends_a_line(text, at) {
            text[at] = b'\n';
        }
        start = at + 1;
    }
}

pub struct LineFeeds<R>(pub R);

impl<R: Read> Read for LineFeeds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        turn_into_line_feeds(&mut buffer[..length]);
        Ok(length)
    }
}
