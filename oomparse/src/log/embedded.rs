//! Finds a kernel message behind a prefix of no known form.

use super::prefix::Entry;
use super::words::{ends_a_word, is_host, time_and_host};
use crate::scan::{Scan, find_all, split_once};
use crate::time::seconds_as_us;
use crate::{Message, Scope, Stamp};

/// A message that starts later is taken for a quotation.
const MAX_PREFIX: usize = 1024;

fn word_starts(text: &[u8]) -> impl Iterator<Item = usize> {
    (1..text.len().min(MAX_PREFIX)).filter(|&at| ends_a_word(text[at - 1]) && text[at] != b' ')
}

/// `entry` is what the known forms make of the line. Rows and statistics look like much else, and
/// so count only for a host that `is_in_a_report`.
pub(super) fn find<'a>(
    line: &'a [u8],
    entry: &Entry<'a>,
    is_in_a_report: impl Fn(Option<&[u8]>) -> bool,
) -> Option<Entry<'a>> {
    if entry.is_kernels || is_user_spaces(entry.text, false) {
        return None;
    }
    word_starts(line).find_map(|at| {
        let (prefix, rest) = line.split_at(at);
        let is_quoted = prefix.ends_with(b"\"");
        let text = split_once(rest, b"\"").filter(|_| is_quoted).map_or(rest, |(inside, _)| inside);
        let message = Message::parse(text.trim_ascii_end())?;
        let (time, host) = time_and_host(prefix);
        let label = prefix
            .strip_suffix(b": ")
            .filter(|it| is_host(it) && it.iter().any(u8::is_ascii_digit));
        let host = named_host(prefix).or(host).or(entry.host).or(label);
        let is_sure = match message {
            Message::Invoked { name, .. } => !name.iter().copied().any(ends_a_word),
            Message::Killed(killed) => killed.fields() > 1 || killed.scope != Scope::Unknown,
            Message::SummaryPiece(piece) => !piece.starts_with(b","),
            Message::Row { columns, .. } => {
                Scan(columns).spaces().number::<u32>().is_some() && is_in_a_report(host)
            }
            Message::Stats(_) | Message::PageCounts(_) => is_in_a_report(host),
            _ => true,
        };
        let after_the_time = prefix.get(line.len() - entry.text.len()..).unwrap_or_default();
        is_sure.then(|| Entry {
            host,
            stamp: Stamp::new(time, uptime(prefix)),
            text,
            prefixed: true,
            foreign: is_user_spaces(after_the_time, entry.stamp.time.is_some()),
            from_syslog: true,
            is_kernels: true,
        })
    })
}

/// Syslog names a program as `NAME[PID]:`, or after the time and the host as `NAME:`.
fn is_user_spaces(text: &[u8], follows_a_time: bool) -> bool {
    let mut scan = Scan(text);
    let words = std::iter::from_fn(|| Some(scan.word()).filter(|word| !word.is_empty()));
    let mut tags =
        words.enumerate().filter_map(|(place, word)| Some((place, word.strip_suffix(b":")?)));
    tags.next().is_some_and(|(place, tag)| {
        let has_pid = tag.ends_with(b"]") && !tag.starts_with(b"[");
        !tag.starts_with(b"kernel") && (has_pid || (follows_a_time && place == 1))
    })
}

/// `host=node17` or `hostname="node17"`
fn named_host(prefix: &[u8]) -> Option<&[u8]> {
    let (_, rest) = split_once(prefix, b"host=").or_else(|| split_once(prefix, b"hostname="))?;
    let mut scan = Scan(rest);
    scan.eat(b"\"");
    Some(scan.take_while(|byte| !ends_a_word(byte))).filter(|word| is_host(word))
}

fn uptime(prefix: &[u8]) -> Option<u64> {
    find_all(prefix, b"[").find_map(|at| {
        let mut scan = Scan(&prefix[at + 1..]);
        seconds_as_us(scan.spaces()).filter(|_| scan.eat(b"]"))
    })
}
