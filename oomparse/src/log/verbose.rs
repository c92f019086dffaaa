//! `journalctl -o verbose`: a header, then one field per line, in any order.

use super::MAX_LINE;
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
}

/// The time in `Thu 2023-02-02 11:49:13.015489 CET [s=...;t=5f3b550c118c1;x=...]`, given
/// what follows the date.
pub(super) fn header(text: &[u8], stamp: Stamp) -> Option<Stamp> {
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
    }

    /// Takes a line of the open entry, given whole and unquoted. False if it is none.
    pub fn add(&mut self, line: &[u8], unquoted: &[u8]) -> bool {
        let mut scan = Scan(unquoted);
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
