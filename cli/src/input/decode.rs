//! Undoes compression, UTF-16 and bare carriage returns, which are told by an input's first bytes.

use bzip2::read::MultiBzDecoder;
use encoding_rs_io::DecodeReaderBytes;
use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;
use std::io::{self, BufReader, Cursor, Read};

const UNREADABLE: [(&[u8], &str); 4] = [
    (b"\x04\x22\x4d\x18", "it is compressed with lz4; use lz4cat FILE | oom-detect explain -"),
    (b"7z\xbc\xaf", "it is a 7z archive; use 7z x -so FILE | oom-detect explain -"),
    (b"PK\x03\x04", "it is a zip archive; use unzip -p FILE | oom-detect explain -"),
    (b"LPKSH", "it is a binary journal; use journalctl --file FILE -o json | oom-detect explain -"),
];
const MAX_LAYERS: usize = 3;

/// Also returns whether the bytes are passed on as they are.
pub fn decoded(input: impl Read + 'static) -> io::Result<(Box<dyn Read>, bool)> {
    let mut input: Box<dyn Read> = Box::new(input);
    for layer in 0..=MAX_LAYERS {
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
            [0xfd, b'7', b'z', b'X', b'Z', ..] => {
                input = Box::new(XzReader::new(BufReader::new(whole), true))
            }
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50, 0x2a, 0x4d, 0x18, ..] => {
                input = Box::new(zstd::Decoder::new(whole)?)
            }
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => input = Box::new(MultiBzDecoder::new(whole)),
            // What PowerShell's `>` makes of `ssh node dmesg`.
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => input = Box::new(DecodeReaderBytes::new(whole)),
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
