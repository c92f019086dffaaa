//! A cursor over bytes, which all the parsers share.
//!
//! Inlined, a comparison with fixed text is a few instructions, and not a call.

use memchr::{memchr_iter, memrchr_iter};

#[derive(Clone, Copy)]
pub(crate) struct Scan<'a>(pub &'a [u8]);

impl<'a> Scan<'a> {
    #[inline(always)]
    pub fn eat(&mut self, prefix: &[u8]) -> bool {
        self.expect(prefix).is_some()
    }

    #[inline(always)]
    pub fn expect(&mut self, prefix: &[u8]) -> Option<()> {
        self.0 = self.0.strip_prefix(prefix)?;
        Some(())
    }

    #[inline(always)]
    pub fn take_while(&mut self, keep: impl Fn(u8) -> bool) -> &'a [u8] {
        let end = self.0.iter().position(|&byte| !keep(byte));
        let (taken, rest) = self.0.split_at(end.unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    #[inline(always)]
    pub fn spaces(&mut self) -> &mut Self {
        self.0 = self.0.trim_ascii_start();
        self
    }

    #[inline(always)]
    pub fn word(&mut self) -> &'a [u8] {
        self.spaces().take_while(|byte| !byte.is_ascii_whitespace())
    }

    /// A decimal number, or `None` if there is none or it does not fit.
    #[inline(always)]
    pub fn number<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let (mut value, mut length) = (0u64, 0);
        while let Some(digit @ b'0'..=b'9') = self.0.get(length) {
            value = value.checked_mul(10)?.checked_add((digit - b'0').into())?;
            length += 1;
        }
        self.0 = &self.0[length..];
        T::try_from(value).ok().filter(|_| length > 0)
    }

    #[inline(always)]
    pub fn signed(&mut self) -> Option<i32> {
        let sign = if self.eat(b"-") { -1 } else { 1 };
        Some(sign * self.number::<i32>()?)
    }

    /// A number and the text that must follow it, such as its unit.
    #[inline(always)]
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
#[inline(always)]
pub(crate) fn find_all(text: &[u8], needle: &[u8]) -> impl Iterator<Item = usize> {
    // A key's `=` is rarer than the `,` or `_` that it starts with.
    let (anchor, back) =
        if needle.ends_with(b"=") { (b'=', needle.len() - 1) } else { (needle[0], 0) };
    let starts = memchr_iter(anchor, text).filter_map(move |at| at.checked_sub(back));
    starts.filter(move |&at| text[at..].starts_with(needle))
}

#[inline(always)]
pub(crate) fn split_once<'a>(text: &'a [u8], needle: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = find_all(text, needle).next()?;
    Some((&text[..at], &text[at + needle.len()..]))
}

#[inline(always)]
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
