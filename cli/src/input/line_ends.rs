//! Lines that end in a carriage return alone, as a terminal sends pasted text.

use std::io::{self, Read};

/// Once a line feed has come, a carriage return is left as it is: it can be part of a process's name.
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
        let bytes = &mut buffer[..length];
        self.has_line_feeds = self.has_line_feeds || bytes.contains(&b'\n');
        if !self.has_line_feeds {
            bytes.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        Ok(length)
    }
}
