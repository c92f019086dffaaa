//! `journalctl -o verbose` and `-o export`: a header, then one field per line, in any order.

use super::event::MAX_LINE;
use super::prefix::Entry;
use crate::scan::{Scan, set, split_once, whole_number};
use crate::{Stamp, Time};

#[derive(Debug, Default)]
pub(super) struct Verbose {
    pub host: Vec<u8>,
    pub stamp: Stamp,
    pub message: Vec<u8>,
    pub foreign: bool,
    pub open: bool,
    in_message: bool,
    /// An export gives a message of several lines as its length in 8 bytes, and then its bytes.
    pub in_sized_message: bool,
}

/// The time in `Thu 2023-02-02 11:49:13.015489 CET [s=...;t=5f3b550c118c1;x=...]`, given
/// what follows the date.
pub(super) fn header(text: &[u8], stamp: Stamp) -> Option<Stamp> {
    if text.starts_with(b"__CURSOR=") {
        return Some(stamp);
    }
    let cursor = text.strip_prefix(b"[s=")?;
    let exact = split_once(cursor, b";t=").and_then(|(_, rest)| {
        let digits = Scan(rest).take_while(|byte| byte.is_ascii_hexdigit());
        i64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    });
    Some(Stamp::new(exact.map(Time::Unix).or(stamp.time), None))
}

impl Verbose {
    pub fn start(&mut self, stamp: Stamp) {
        self.host.clear();
        self.message.clear();
        (self.stamp, self.foreign, self.open, self.in_message) = (stamp, false, true, false);
        self.in_sized_message = false;
    }

    fn add_to_sized_message(&mut self, line: &[u8]) {
        self.message.extend(line.iter().chain(b"\n"));
        if let Some((length, text)) = self.message.split_first_chunk()
            && text.len() as u64 > u64::from_le_bytes(*length).min(MAX_LINE as u64)
        {
            self.message.drain(..8);
            self.in_sized_message = false;
        }
    }

    /// Takes a line of the open entry, given whole and unquoted. False if it is none.
    pub fn add(&mut self, line: &[u8], unquoted: &[u8]) -> bool {
        if self.in_sized_message {
            self.add_to_sized_message(line);
            return true;
        } else if line == b"MESSAGE" && self.message.is_empty() {
            self.in_sized_message = true;
            return true;
        }
        let mut scan = Scan(unquoted.trim_ascii_end());
        let key = scan.take_while(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        // A value's further lines are indented past the field names, so they cannot pose as fields.
        let continues = self.in_message && line.starts_with(b"            ");
        if continues || key.is_empty() || !scan.eat(b"=") {
            let belongs = continues || !Entry::split(unquoted).prefixed;
            if belongs && self.in_message && self.message.len() < MAX_LINE {
                self.message.push(if continues { b'\n' } else { b' ' });
                self.message.extend_from_slice(unquoted);
            }
            return belongs;
        }
        self.in_message = key == b"MESSAGE";
        match key {
            b"__CURSOR" if !line.starts_with(b" ") => return false,
            b"__REALTIME_TIMESTAMP" => self.stamp.time = whole_number(scan.0).map(Time::Unix),
            b"MESSAGE" => set(&mut self.message, scan.0),
            b"_HOSTNAME" => set(&mut self.host, &scan.0[..scan.0.len().min(255)]),
            b"_TRANSPORT" => self.foreign |= scan.0 != b"kernel",
            b"SYSLOG_FACILITY" => self.foreign |= scan.0 != b"0",
            b"_SOURCE_MONOTONIC_TIMESTAMP" => self.stamp.uptime_us = whole_number(scan.0),
            _ => {}
        }
        true
    }
}
