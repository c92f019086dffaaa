//! Lines that end in a carriage return alone, as a terminal sends pasted text.

use memchr::memchr;
use std::io::{self, Read};

/// The kernel's limit, with the bracket before the name.
const NAME_BYTES: usize = 16;

/// A carriage return ends a line until the first line feed, which an editor adds at the end of such a text.
pub struct LineEnds<R> {
    text: R,
    has_line_feeds: bool,
}

impl<R> LineEnds<R> {
    pub fn new(text: R) -> Self {
        Self { text, has_line_feeds: false }
    }
}

impl<R: Read> Read for LineEnds<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(buffer)?;
        if !self.has_line_feeds {
            let line_feed = memchr(b'\n', &buffer[..length]);
            self.has_line_feeds = line_feed.is_some();
            for at in 0..line_feed.map_or(length, |end| buffer[..end].trim_ascii_end().len()) {
                if buffer[at] == b'\r' && !ends_inside_a_name(&buffer[..at]) {
                    buffer[at] = b'\n';
                }
            }
        }
        Ok(length)
    }
}

/// A process's name can have any byte.
fn ends_inside_a_name(text: &[u8]) -> bool {
    text.iter().rev().take(NAME_BYTES).find(|byte| b"()\n".contains(byte)) == Some(&b'(')
}
