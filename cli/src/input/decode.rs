//! Undoes compression and UTF-16, which an input's first bytes show.

use super::line_ends::LineFeeds;
use bzip2::read::MultiBzDecoder;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;
use std::io::{self, BufReader, Cursor, Read};

const UNREADABLE: [(&[u8], &str); 4] = [
    (b"\x04\x22\x4d\x18", "it is compressed with lz4. Unpack it with lz4cat FILE"),
    (b"7z\xbc\xaf", "it is a 7z archive. Unpack it with 7z x -so FILE"),
    (b"PK\x03\x04", "it is a zip archive. Unpack it with unzip -p FILE"),
    (b"LPKSH", "it is a binary journal. Read it with journalctl --file FILE -o json"),
];
/// Enough for the indentation of a JSON array's first object.
const START_BYTES: u64 = 16;

fn unreadable(reason: &str) -> io::Error {
    io::Error::other(format!("{reason}, and pipe that to this command, with - as the file"))
}

/// The input's first bytes, and all of it again.
fn peek(mut input: impl Read, bytes: u64) -> io::Result<(Vec<u8>, impl Read)> {
    let mut start = Vec::new();
    input.by_ref().take(bytes).read_to_end(&mut start)?;
    Ok((start.clone(), Cursor::new(start).chain(input)))
}

/// Also returns whether the input is text as it is, but for its line ends.
pub fn decoded(input: impl Read + 'static) -> io::Result<(Box<dyn Read>, bool)> {
    let (start, whole) = peek(input, 5)?;
    if let Some((_, reason)) = UNREADABLE.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(unreadable(reason));
    }
    let (unpacked, is_packed): (Box<dyn Read>, _) = match start[..] {
        [0x1f, 0x8b, ..] => (Box::new(MultiGzDecoder::new(whole)), true),
        [0xfd, b'7', b'z', b'X', b'Z'] => {
            (Box::new(XzReader::new(BufReader::new(whole), true)), true)
        }
        [0x28, 0xb5, 0x2f, 0xfd, _] | [0x50, 0x2a, 0x4d, 0x18, _] => {
            (Box::new(zstd::Decoder::new(whole)?), true)
        }
        [b'B', b'Z', b'h', b'1'..=b'9', _] => (Box::new(MultiBzDecoder::new(whole)), true),
        _ => (Box::new(whole), false),
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(unpacked);
    let (first, text) = peek(text, START_BYTES)?;
    match first.trim_ascii_start() {
        [b'[', rest @ ..]
            if rest.trim_ascii_start().starts_with(b"{") && !rest.contains(&b'\'') =>
        {
            Err(unreadable(
                "it is a JSON array, and not one object per line. Change that with jq -c '.[]'",
            ))
        }
        [b'{', b'\r' | b'\n', ..] => {
            Err(unreadable("it is JSON, but not one object per line. Change that with jq -c"))
        }
        _ => Ok((Box::new(LineFeeds(text)), !is_packed && Encoding::for_bom(&start).is_none())),
    }
}
