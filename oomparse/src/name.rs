//! Process names, which their owners choose and which may hold any byte.

use std::fmt;

/// The longest name that the kernel keeps for a process.
pub(crate) const COMM_LENGTH: usize = 15;
const CAPACITY: usize = 63;

/// A process name as raw bytes, held inline. It displays as [`Printable`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Name {
    length: u8,
    bytes: [u8; CAPACITY],
}

impl Name {
    /// A name from its raw bytes. Bytes past the 63rd are dropped.
    pub fn new(raw: &[u8]) -> Self {
        let length = raw.len().min(CAPACITY);
        let mut bytes = [0; CAPACITY];
        bytes[..length].copy_from_slice(&raw[..length]);
        let length = length as u8;
        Self { length, bytes }
    }

    /// A name as `/dev/kmsg` and `dmesg` write it, with `\xNN` for special bytes.
    pub fn from_log(logged: &[u8]) -> Self {
        if !logged.contains(&b'\\') {
            return Self::new(logged);
        }
        let mut name = Self::new(b"");
        for (slot, byte) in name.bytes.iter_mut().zip(unescape(logged)) {
            *slot = byte;
            name.length += 1;
        }
        name
    }

    /// The raw bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable::new(self.as_bytes()).fmt(out)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Name({self})")
    }
}

/// Displays untrusted bytes so that they cannot steer a terminal or start a new log line.
///
/// Control characters, line separators, text-direction overrides and invalid UTF-8 become `\xNN`.
///
/// ```
/// assert_eq!(oomparse::Printable::new(b"a\n\xff").to_string(), r"a\x0a\xff");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Printable<'a>(&'a [u8]);

impl<'a> Printable<'a> {
    /// Wraps raw bytes.
    pub fn new(raw: &'a [u8]) -> Self {
        Self(raw)
    }
}

impl fmt::Display for Printable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Without a branch per byte, the compiler checks many at once.
        let is_plain = self.0.iter().fold(true, |all, byte| all & (b' '..=b'~').contains(byte));
        if is_plain && let Ok(text) = str::from_utf8(self.0) {
            return out.write_str(text);
        }
        let escape = |bytes: &[u8], out: &mut fmt::Formatter<'_>| {
            bytes.iter().try_for_each(|byte| write!(out, "\\x{byte:02x}"))
        };
        let steers = |c: char| {
            c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        };
        for chunk in self.0.utf8_chunks() {
            let (text, mut written) = (chunk.valid(), 0);
            for (at, special) in text.match_indices(steers) {
                out.write_str(&text[written..at])?;
                escape(special.as_bytes(), out)?;
                written = at + special.len();
            }
            out.write_str(&text[written..])?;
            escape(chunk.invalid(), out)?;
        }
        Ok(())
    }
}

/// Undoes `\xNN`, for just the bytes that loggers escape: `\x41` was typed as such.
pub(crate) fn unescape(mut logged: &[u8]) -> impl Iterator<Item = u8> {
    let hex = |digit: u8| char::from(digit).to_digit(16).map(|value| value as u8);
    std::iter::from_fn(move || {
        if let [b'\\', b'x', high, low, ref rest @ ..] = *logged
            && let Some(byte) = hex(high).zip(hex(low)).map(|(high, low)| high << 4 | low)
            && (byte == b'\\' || !(b' '..=b'~').contains(&byte))
        {
            logged = rest;
            return Some(byte);
        }
        logged.split_off_first().copied()
    })
}

/// Whether logged text is short enough to be a process name.
pub(crate) fn fits_comm(logged: &[u8]) -> bool {
    logged.len() <= COMM_LENGTH || unescape(logged).nth(COMM_LENGTH).is_none()
}
