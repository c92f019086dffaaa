//! What loggers and people put before a kernel message.

use super::words::{is_host, time_and_host};
use crate::scan::{Scan, find_all};
use crate::time::seconds_as_us;
use crate::{KmsgRecord, Stamp, Time};
use memchr::memchr;

/// A log line, taken apart.
#[derive(Clone, Copy, Default)]
pub(super) struct Entry<'a> {
    pub host: Option<&'a [u8]>,
    pub stamp: Stamp,
    pub text: &'a [u8],
    /// The line has a prefix of its own, so it does not continue another.
    pub prefixed: bool,
    /// The prefix says that user space wrote it.
    pub foreign: bool,
    /// It went through a syslog daemon, which may have written `#012` for a newline.
    pub from_syslog: bool,
    /// The prefix is the kernel's or names it, so `text` is a whole message.
    pub is_kernels: bool,
}

/// Drops mail quoting, indentation, code fences, a BOM, and the NULs that a crash leaves.
pub(super) fn unquote(mut line: &[u8]) -> &[u8] {
    loop {
        line = match line {
            [b' ' | b'\t' | b'>' | b'|' | b'`' | b'\0', rest @ ..]
            | [0xef, 0xbb, 0xbf, rest @ ..] => rest,
            [b'"', rest @ .., b'"'] if !rest.is_empty() => rest,
            _ => return line,
        };
    }
}

impl<'a> Entry<'a> {
    /// Takes an unquoted line apart.
    pub fn split(line: &'a [u8]) -> Self {
        let entry = Self::unlabelled(line);
        if entry.prefixed {
            return entry;
        }
        Self::labelled(line).or_else(|| Self::tagged(line)).unwrap_or(entry)
    }

    fn unlabelled(line: &'a [u8]) -> Self {
        let mut entry = Self::default();
        if let Some(record) = KmsgRecord::parse(line) {
            entry.stamp.uptime_us = Some(record.uptime_us);
            let foreign = !record.is_from_kernel();
            return Self { text: record.text, prefixed: true, foreign, is_kernels: true, ..entry };
        }
        let mut scan = Scan(line);
        entry.read_priority(&mut scan);
        entry.stamp.time = Time::scan(&mut scan);
        entry.read_brackets(&mut scan);
        entry.read_tag(&mut scan);
        Self { text: scan.0, prefixed: scan.0.len() < line.len(), ..entry }
    }

    /// `node17: ` from pdsh, or `messages:` and `12-` from grep, before a whole line.
    fn labelled(line: &'a [u8]) -> Option<Self> {
        let word = Scan(line).word();
        let ends = word.iter().enumerate().filter(|(_, byte)| matches!(byte, b':' | b'-'));
        ends.map(|(at, _)| at).find_map(|at| {
            let (label, rest) = (&line[..at], &line[at + 1..]);
            let mut entry = Self::unlabelled(rest.trim_ascii_start());
            if rest.starts_with(b" ") && is_host(label) {
                entry.host = entry.host.or(Some(label));
            }
            entry.prefixed.then_some(entry)
        })
    }

    /// A date in a form that we cannot read, such as a translated one, before `HOST kernel: `.
    fn tagged(line: &'a [u8]) -> Option<Self> {
        let colon = find_all(line, b": ").next()?;
        let head = line[..colon].strip_suffix(b" kernel")?;
        let host = head.iter().rposition(|&byte| byte == b' ').map_or(0, |at| at + 1);
        // Without a clock, this is text about the kernel, and not a prefix.
        (host == 0 || head.contains(&b':')).then_some(())?;
        let mut entry = Some(Self::unlabelled(&line[host..])).filter(|entry| entry.prefixed)?;
        entry.stamp.time = time_and_host(head).0;
        Some(entry)
    }

    /// `<3>` from `dmesg -r` or the network, or `kern  :err   : ` from `dmesg -x`.
    fn read_priority(&mut self, scan: &mut Scan<'a>) {
        let mut rest = *scan;
        if rest.eat(b"<") {
            if let Some(priority) = rest.number_then::<u32>(b">") {
                rest.eat(b"1 ");
                (self.foreign, *scan) = (priority >= 8, rest);
            }
        } else if let [b'a'..=b'z', _, _, _, _, _, b':', _, _, _, _, _, _, b':', b' ', tail @ ..] =
            rest.0
        {
            (self.foreign, scan.0) = (!rest.eat(b"kern "), tail);
        }
    }

    /// dmesg's clocks: `[  1.5]`, `[Sun Mar 30 08:24:00 2025]`, `[Mar30 08:24]`, `[ +0.5]`,
    /// `[1.5 < 0.1>]`, and the caller in `[ T123]`. A table row's `[ 123]` is none of them.
    fn read_brackets(&mut self, scan: &mut Scan<'a>) {
        loop {
            let mut rest = *scan;
            let opened = rest.spaces().eat(b"[");
            if !opened && !rest.0.first().is_some_and(u8::is_ascii_digit) {
                return;
            }
            let Some(end) = memchr(b']', &rest.0[..rest.0.len().min(48)]) else {
                return;
            };
            let (mut inner, tail) = (Scan(&rest.0[..=end]), &rest.0[end + 1..]);
            let whole = *inner.spaces();
            if let Some(uptime) = seconds_as_us(&mut inner) {
                if !opened && inner.0 != b"]" {
                    return;
                }
                (self.stamp.uptime_us, self.is_kernels) = (Some(uptime), true);
            } else if !opened {
                return;
            } else if let Some(time) = Time::scan(&mut { whole }).or_else(|| after_a_weekday(whole))
            {
                self.stamp.time = self.stamp.time.or(Some(time));
            } else if !(whole.0.iter().any(|byte| b".:TC".contains(byte))
                && whole.0.iter().any(u8::is_ascii_digit))
            {
                return;
            }
            scan.0 = tail.strip_prefix(b" ").unwrap_or(tail);
        }
    }

    /// `HOST kernel: `. Any other tag stays in the text, which then parses as nothing.
    fn read_tag(&mut self, scan: &mut Scan<'a>) {
        let mut rest = *scan;
        let first = rest.word();
        let (host, tag) =
            if first == b"kernel:" { (None, first) } else { (Some(first), rest.word()) };
        let is_kernel = match tag {
            b"kernel:" => true,
            b"kernel" => rest.eat(b" - - -"),
            // BusyBox puts the priority first.
            _ => tag.starts_with(b"kern.") && rest.eat(b" kernel:"),
        };
        if is_kernel && host.is_none_or(is_host) {
            (self.host, self.from_syslog, self.is_kernels, *scan) = (host, true, true, rest);
            self.read_brackets(scan);
        }
        scan.spaces();
    }
}

/// `dmesg -T` writes the weekday in the reader's language.
fn after_a_weekday(mut scan: Scan<'_>) -> Option<Time> {
    scan.word();
    Time::scan(scan.spaces())
}
