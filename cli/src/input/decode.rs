//! Undoes compression and UTF-16, which an input's first bytes show.

use super::line_ends::LineEnds;
use bzip2::read::MultiBzDecoder;
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use lzma_rust2::XzReader;
use std::io::{self, BufReader, Cursor, Read};

const UNREADABLE: [(&[u8], &str); 7] = [
    (b"\x04\x22\x4d\x18", "it is compressed with lz4. Unpack it with lz4cat FILE"),
    (b"7z\xbc\xaf", "it is a 7z archive. Unpack it with 7z x -so FILE"),
    (b"PK\x03\x04", "it is a zip archive. Unpack it with unzip -p FILE"),
    (b"LPKSH", "it is a binary journal. Read it with journalctl --file FILE -o json"),
    (b"[{\"", SPREAD_JSON),
    (b"{\n", SPREAD_JSON),
    (b"{\r\n", SPREAD_JSON),
];
const SPREAD_JSON: &str = "it is JSON, but not one object per line. Change that with jq -c";

/// Also returns whether the input is text as it is, but for its line ends.
pub fn decoded(mut input: impl Read + 'static) -> io::Result<(Box<dyn Read>, bool)> {
    let mut start = Vec::new();
    input.by_ref().take(5).read_to_end(&mut start)?;
    if let Some((_, reason)) = UNREADABLE.iter().find(|(magic, _)| start.starts_with(magic)) {
        return Err(io::Error::other(format!(
            "{reason}, and pipe that to this command, with - as the file"
        )));
    }
    let whole = Cursor::new(start.clone()).chain(input);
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
    Ok((Box::new(LineEnds::new(text)), !is_packed && Encoding::for_bom(&start).is_none()))
}
