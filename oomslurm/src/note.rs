//! The note in a job's accounting record. It stays in sites' databases, so its form is fixed.

use oomreport::{Cause, MemoryOption, Outcome, Size};
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

const START: &str = "oom-detect(";

/// Displays as `oom-detect(cause=job_limit limit=100M node=n1 more_memory_helps=yes try=--mem=300M)`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    pub cause: Cause,
    pub limit_mb: Option<u64>,
    pub node: Option<String>,
    pub more_memory_helps: Option<bool>,
    pub option_to_try: Option<MemoryOption>,
    /// What that option comes to on the node.
    pub estimate_mb: Option<u64>,
    pub retry: Option<Outcome>,
}

fn place(comment: &str) -> Option<Range<usize>> {
    let start = comment.find(START)?;
    Some(start..start + comment[start..].find(')')? + 1)
}

impl Note {
    pub fn find(comment: &str) -> Option<Self> {
        let Range { start, end } = place(comment)?;
        let words = comment[start + START.len()..end - 1].split(' ');
        let values: HashMap<_, _> = words.filter_map(|word| word.split_once('=')).collect();
        let text = |key| values.get(key).filter(|it| is_plain(it)).map(|&it| String::from(it));
        let mb = |key| Size::parse_mb(values.get(key)?);
        Some(Self {
            cause: Cause::from_word(values.get("cause")?).unwrap_or_default(),
            limit_mb: mb("limit"),
            node: text("node"),
            more_memory_helps: text("more_memory_helps").map(|it| it == "yes"),
            option_to_try: values.get("try").and_then(|it| MemoryOption::parse(it)),
            estimate_mb: mb("estimate"),
            retry: values.get("retry").and_then(|it| Outcome::from_word(it)),
        })
    }

    /// The comment with this note after it, or in place of an earlier one.
    pub fn added_to(&self, comment: &str) -> String {
        match place(comment) {
            Some(old) => format!("{}{self}{}", &comment[..old.start], &comment[old.end..]),
            None if comment.is_empty() => self.to_string(),
            None => format!("{comment} {self}"),
        }
    }
}

fn is_plain(value: &str) -> bool {
    value.chars().all(|it| it.is_ascii_alphanumeric() || "-_.=".contains(it))
}

impl fmt::Display for Note {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let helps = self.more_memory_helps.map(|helps| if helps { "yes" } else { "no" });
        let size = |mb: u64| Size::kb(mb.saturating_mul(1024)).exact();
        write!(out, "{START}cause={}", self.cause.word())?;
        for (key, value) in [
            ("limit", self.limit_mb.map(size)),
            ("node", self.node.clone()),
            ("more_memory_helps", helps.map(String::from)),
            ("estimate", self.estimate_mb.map(size)),
            ("try", self.option_to_try.map(|it| it.to_string())),
            ("retry", self.retry.map(Outcome::word)),
        ] {
            if let Some(value) = value.filter(|value| is_plain(value)) {
                write!(out, " {key}={value}")?;
            }
        }
        write!(out, ")")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_note_is_read_and_replaced_among_other_text() {
        let stored = "oom-detect(cause=job_limit limit=100M node=n1 more_memory_helps=yes estimate=2G \
                      try=--mem-per-cpu=1G retry=last_try)";
        let note = Note::find(&format!("x (y) {stored} z")).unwrap();
        assert_eq!((note.to_string().as_str(), note.estimate_mb), (stored, Some(2048)));
        assert_eq!(Note::find(&stored.to_lowercase()).as_ref(), Some(&note));
        let once = Note::default().added_to("theirs (1)") + " later";
        assert_eq!(note.added_to(&once), format!("theirs (1) {stored} later"));
    }
}
