//! How each kind of value is stored.

use super::Json;
use crate::{Cause, Role, Source, Timestamp};
use oomparse::Printable;
use std::fmt::{self, Display, Write};

/// `Err` is a value of the wrong type. `None` is one of a later release.
pub(super) type Read<T> = Result<Option<T>, ()>;

pub(super) trait Stored: Sized {
    fn write(&self, out: &mut String);
    fn read(value: &impl Json) -> Read<Self>;

    /// Whether `facts` leaves it out.
    fn is_unknown(&self) -> bool {
        false
    }
}

fn put(out: &mut String, value: impl Display) {
    // Writing to a `String` cannot fail.
    let _ = write!(out, "{value}");
}

/// Text in double quotes, escaped as JSON has it.
pub(crate) struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_char('"')?;
        let mut rest = self.0;
        let is_special = |byte| matches!(byte, ..b' ' | b'"' | b'\\');
        // Without a branch per byte, the compiler checks many at once.
        let has_special = rest.bytes().fold(false, |any, byte| any | is_special(byte));
        while has_special && let Some(at) = rest.bytes().position(is_special) {
            out.write_str(&rest[..at])?;
            match rest.as_bytes()[at] {
                control @ ..b' ' => write!(out, "\\u{control:04x}")?,
                special => write!(out, "\\{}", char::from(special))?,
            }
            rest = &rest[at + 1..];
        }
        out.write_str(rest)?;
        out.write_char('"')
    }
}

impl Stored for u64 {
    fn write(&self, out: &mut String) {
        put(out, self);
    }

    fn read(value: &impl Json) -> Read<Self> {
        value.number().map(Some).ok_or(())
    }
}

impl Stored for u32 {
    fn write(&self, out: &mut String) {
        put(out, self);
    }

    fn read(value: &impl Json) -> Read<Self> {
        value.number().and_then(|number| number.try_into().ok()).map(Some).ok_or(())
    }
}

impl Stored for bool {
    fn write(&self, out: &mut String) {
        put(out, self);
    }

    fn read(value: &impl Json) -> Read<Self> {
        value.flag().map(Some).ok_or(())
    }

    fn is_unknown(&self) -> bool {
        !self
    }
}

impl Stored for String {
    fn write(&self, out: &mut String) {
        put(out, Quoted(self));
    }

    fn read(value: &impl Json) -> Read<Self> {
        Ok(Some(Printable::new(value.text().ok_or(())?.as_bytes()).to_string()))
    }
}

impl Stored for Timestamp {
    fn write(&self, out: &mut String) {
        put(out, format_args!("\"{self}\""));
    }

    fn read(value: &impl Json) -> Read<Self> {
        value.text().map(|_| value.time()).ok_or(())
    }
}

macro_rules! stored_as_a_word {
    ($($name:ident),+) => {$(
        impl Stored for $name {
            fn write(&self, out: &mut String) {
                out.extend(["\"", self.word(), "\""]);
            }

            fn read(value: &impl Json) -> Read<Self> {
                value.text().map(Self::from_word).ok_or(())
            }
        }
    )+};
}
stored_as_a_word!(Cause, Role, Source);

impl<T: Stored> Stored for Option<T> {
    fn write(&self, out: &mut String) {
        match self {
            Some(value) => value.write(out),
            None => out.push_str("null"),
        }
    }

    fn read(value: &impl Json) -> Read<Self> {
        Ok(T::read(value)?.map(Some))
    }

    fn is_unknown(&self) -> bool {
        self.is_none()
    }
}

impl<T: Stored> Stored for Vec<T> {
    fn write(&self, out: &mut String) {
        out.push('[');
        for (index, item) in self.iter().enumerate() {
            out.extend((index > 0).then_some(','));
            item.write(out);
        }
        out.push(']');
    }

    fn read(value: &impl Json) -> Read<Self> {
        value
            .items()
            .ok_or(())?
            .filter_map(|item| T::read(&item).transpose())
            .collect::<Result<_, _>>()
            .map(Some)
    }

    fn is_unknown(&self) -> bool {
        self.is_empty()
    }
}
