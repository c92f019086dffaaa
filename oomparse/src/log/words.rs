//! Times and hosts among the words of a prefix of no known form.

use crate::scan::Scan;
use crate::{Stamp, Time};

pub(super) fn ends_a_word(byte: u8) -> bool {
    b" \t\"'=:|,;]>".contains(&byte)
}

pub(super) fn is_host(word: &[u8]) -> bool {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b".-_:".contains(byte);
    word.len() <= 255
        && word.last().is_some_and(u8::is_ascii_alphanumeric)
        && word.iter().all(plain)
}

/// The first time in a prefix, and the word after it if that can be a host.
pub(super) fn time_and_host(prefix: &[u8]) -> (Option<Time>, Option<&[u8]>) {
    let starts = std::iter::once(0).chain(
        (1..prefix.len()).filter(|&at| ends_a_word(prefix[at - 1]) || prefix[at - 1] == b'['),
    );
    let found = starts.into_iter().find_map(|at| {
        let mut scan = Scan(&prefix[at..]);
        let time = Time::scan(&mut scan)?;
        scan.take_while(ends_a_word);
        let word = scan.take_while(|byte| !ends_a_word(byte));
        let is_level =
            ["kernel", "kern", "err", "error", "warn", "warning", "info", "notice", "crit"]
                .iter()
                .any(|level| word.eq_ignore_ascii_case(level.as_bytes()));
        let is_name =
            word.first().is_some_and(u8::is_ascii_alphanumeric) && !scan.0.starts_with(b"=");
        Some((time, Some(word).filter(|word| is_name && is_host(word) && !is_level)))
    });
    found.map_or((None, None), |(time, host)| (Some(time), host))
}

impl Stamp {
    /// The first date and time that stands anywhere in a line's prefix.
    pub fn in_prefix(prefix: &[u8]) -> Self {
        Self::new(time_and_host(prefix).0, None)
    }
}
