//! Lines that speak of memory or of signal 9, and that no row of the table knows.

use crate::terminal::shown;
use regex::bytes::Regex;
use std::collections::VecDeque;
use std::sync::LazyLock;

/// An ordinary log can have these on every line.
pub const COMMON_MARKS: [&str; 8] =
    ["emory", "EMORY", "OOM", "oom", "alloc", "RAM", "KILL", "illed"];
const MAX_LINES: usize = 5;
const MAX_LINE_CHARS: usize = 200;

const SUBJECT: &str = r"(?i:memory|\boom(?:\b|_)|\b(?:[mc]|re)?alloc(?:ate|ating)?\b|sigkill|signal\W+9\b)|\bRAM\b|\b[Kk]illed\b.*\W-?9\b";
const TROUBLE: &str = r"(?i)error|fail|fatal|abort|kill|exceed|exhaust|insufficient|not enough|out.of|\blow\b|\boom|unable|cannot|can't|signal|too ";

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("the tests use each pattern")
}

/// The last few of each kind: those that speak of trouble too, and the others.
#[derive(Default)]
pub struct UnknownLines([VecDeque<String>; 2]);

impl UnknownLines {
    pub fn add(&mut self, line: &str) {
        static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| [SUBJECT, TROUBLE].map(pattern));
        // Most outputs are spared the patterns' compilation.
        if !COMMON_MARKS.iter().chain(&["ignal"]).any(|mark| line.contains(mark)) {
            return;
        }
        let [subject, trouble] = &*PATTERNS;
        let Some(found) = subject.find(line.as_bytes()) else { return };
        let start = found
            .start()
            .saturating_sub(MAX_LINE_CHARS / 2)
            .min(line.len().saturating_sub(MAX_LINE_CHARS));
        let part = &line.as_bytes()[start..line.len().min(start + MAX_LINE_CHARS)];
        let lines = &mut self.0[usize::from(!trouble.is_match(line.as_bytes()))];
        let text = shown(part);
        if !lines.contains(&text) {
            lines.drain(..lines.len().saturating_sub(MAX_LINES - 1));
            lines.push_back(text);
        }
    }

    /// `None` if there are none.
    pub fn describe(&self, name: &str) -> Option<String> {
        let quotes = String::from_iter(
            self.0.iter().find(|it| !it.is_empty())?.iter().map(|line| format!("\n  | {line}")),
        );
        Some(format!(
            "{name} has lines that speak of memory or of signal 9, but oom-detect did not understand them:{quotes}\n\
             To see whether a process was killed for memory, run: oom-detect job ID"
        ))
    }
}
