//! A cursor over bytes, which all the parsers share.

use memchr::{memchr_iter, memrchr_iter};

#[derive(Clone, Copy)]
pub(crate) struct Scan<'a>(pub &'a [u8]);

impl<'a> Scan<'a> {
    pub fn eat(&mut self, prefix: &[u8]) -> bool {
        self.expect(prefix).is_some()
    }

    pub fn expect(&mut self, prefix: &[u8]) -> Option<()> {
        self.0 = self.0.strip_prefix(prefix)?;
        Some(())
    }

    pub fn take_while(&mut self, keep: impl Fn(u8) -> bool) -> &'a [u8] {
        let end = self.0.iter().position(|&byte| !keep(byte));
        let (taken, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    pub fn spaces(&mut self) -> &mut Self {
        self.0 = self.0.trim_ascii_start();
        self
    }

    pub fn word(&mut self) -> &'a [u8] {
        self.spaces().take_while(|byte| !byte.is_ascii_whitespace())
    }

    /// A decimal number, or `None` if there is none or it does not fit.
    pub fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let (mut value, mut length) = (0u64, 0);
        while let Some(digit @ b'0'..=b'9') = self.0.get(length) {
            value = value.checked_mul(10)?.checked_add((digit - b'0').into())?;
            length += 1;
        }
        self.0 = &self.0[length..];
        T::try_from(value).ok().filter(|_| length > 0)
    }

    pub fn signed(&mut self) -> Option<i32> {
        let sign = if self.eat(b"-") { -1 } else { 1 };
        Some(sign * self.number::<i32>()?)
    }

    /// A number and the text that must follow it, such as its unit.
    pub fn number_then<T: TryFrom<u64>>(&mut self, after: &[u8]) -> Option<T> {
        let value = self.number()?;
        self.expect(after).map(|()| value)
    }
}

/// The text as a number, if it is nothing else.
pub(crate) fn whole_number<T: TryFrom<u64>>(text: &[u8]) -> Option<T> {
    let mut scan = Scan(text);
    scan.number().filter(|_| scan.0.is_empty())
}

/// Where `needle` starts. On one line this beats building a `memmem::Finder`.
pub(crate) fn find_all(text: &[u8], needle: &[u8]) -> impl Iterator<Item = usize> {
    memchr_iter(needle[0], text).filter(move |&at| text[at..].starts_with(needle))
}

pub(crate) fn split_once<'a>(text: &'a [u8], needle: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = find_all(text, needle).next()?;
    Some((&text[..at], &text[at + needle.len()..]))
}

pub(crate) fn rsplit_once<'a>(text: &'a [u8], needle: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = memrchr_iter(needle[0], text).find(|&at| text[at..].starts_with(needle))?;
    Some((&text[..at], &text[at + needle.len()..]))
}

pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr_iter(b'\n', text)
        .chain([text.len()])
        .map(move |end| &text[std::mem::replace(&mut start, end + 1)..end])
}

/// Replaces a reused buffer's content.
pub(crate) fn set(buffer: &mut Vec<u8>, content: &[u8]) {
    buffer.clear();
    buffer.extend_from_slice(content);
}
