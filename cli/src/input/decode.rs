//! Undoes compression, UTF-16 and bare carriage returns, which are told by an input's first bytes.

use flate2::read::MultiGzDecoder;
use std::io::{self, BufRead, BufReader, Cursor, Read};

const UNREADABLE: [(&[u8], &str); 5] = [
    (b"\xfd7zXZ", "it is compressed with xz; use xzcat FILE | oom-detect explain -"),
    (b"\x28\xb5\x2f\xfd", "it is compressed with zstd; use zstdcat FILE | oom-detect explain -"),
    (b"BZh9", "it is compressed with bzip2; use bzcat FILE | oom-detect explain -"),
    (b"PK\x03\x04", "it is a zip archive; use unzip -p FILE | oom-detect explain -"),
    (b"LPKSH", "it is a binary journal; use journalctl --file FILE -o json | oom-detect explain -"),
];
const MAX_GZIP_LAYERS: usize = 3;

/// Also returns whether the bytes are passed on as they are.
pub fn decoded(input: impl Read + 'static) -> io::Result<(Box<dyn Read>, bool)> {
    let mut input: Box<dyn Read> = Box::new(input);
    for layer in 0..=MAX_GZIP_LAYERS {
        let mut start = Vec::new();
        input.by_ref().take(5).read_to_end(&mut start)?;
        // One more read shows the form of the lines, and does not wait for a live input to fill it.
        let mut more = [0; 4096];
        let length = if start.ends_with(b"\n") { 0 } else { input.read(&mut more)? };
        start.extend(&more[..length]);
        if let Some((_, reason)) = UNREADABLE.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(io::Error::other(*reason));
        }
        let whole = Cursor::new(start.clone()).chain(input);
        match start[..] {
            [0x1f, 0x8b, ..] => input = Box::new(MultiGzDecoder::new(whole)),
            [0xff, 0xfe, ..] => return Ok((Utf16::boxed(whole, u16::from_le_bytes), false)),
            [0xfe, 0xff, ..] => return Ok((Utf16::boxed(whole, u16::from_be_bytes), false)),
            _ if is_spread_json(&start) => {
                return Err(io::Error::other("it is JSON, but not one object per line; use jq -c"));
            }
            _ if ends_lines_with_cr(&start) => {
                return Ok((Box::new(CarriageReturns(whole)), false));
            }
            _ => return Ok((Box::new(whole), layer == 0)),
        }
    }
    Err(io::Error::other("it is compressed too many times over"))
}

fn is_spread_json(start: &[u8]) -> bool {
    let is_array =
        start.strip_prefix(b"[").is_some_and(|rest| rest.trim_ascii_start().starts_with(b"{"));
    is_array || start.starts_with(b"{\n") || start.starts_with(b"{\r\n")
}

fn ends_lines_with_cr(start: &[u8]) -> bool {
    !start.contains(&b'\n') && start.trim_ascii_end().contains(&b'\r')
}

struct CarriageReturns<R>(R);

impl<R: Read> Read for CarriageReturns<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        buffer[..length].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(length)
    }
}

/// What PowerShell's `>` makes of `ssh node dmesg`.
struct Utf16<R> {
    input: BufReader<R>,
    unit: fn([u8; 2]) -> u16,
    decoded: Cursor<Vec<u8>>,
}

impl<R: Read + 'static> Utf16<R> {
    fn boxed(input: R, unit: fn([u8; 2]) -> u16) -> Box<dyn Read> {
        Box::new(Self { input: BufReader::new(input), unit, decoded: Cursor::default() })
    }

    fn next_unit(&mut self) -> io::Result<Option<u16>> {
        let mut pair = [0; 2];
        match self.input.read_exact(&mut pair) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            read => read.map(|()| Some((self.unit)(pair))),
        }
    }
}

impl<R: Read + 'static> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.decoded.fill_buf()?.is_empty() {
            let mut units = Vec::new();
            while let Some(unit) = self.next_unit()? {
                units.push(unit);
                let starts_pair = (0xd800..0xdc00).contains(&unit);
                if unit == u16::from(b'\n') || units.len() > 4096 + usize::from(starts_pair) {
                    break;
                }
            }
            self.decoded = Cursor::new(String::from_utf16_lossy(&units).into_bytes());
        }
        self.decoded.read(buffer)
    }
}
