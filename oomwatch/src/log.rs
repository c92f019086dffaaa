//! Messages for slurmd's log. Only a hook can write there, so they wait here for the next one.

use crate::lock::try_lock;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::sync::Mutex;

const MAX_WAITING: usize = 1024;
/// Keeps an entry within one message of the protocol.
pub const MAX_TEXT_BYTES: usize = 2000;

static WAITING: Mutex<VecDeque<LogEntry>> = Mutex::new(VecDeque::new());

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LogEntry {
    /// Shown at slurmd's default level.
    Info { text: String },
    /// Shown from `SlurmdDebug=verbose`.
    Verbose { text: String },
}

pub fn info(text: &str) {
    copy(&format!("oom-detect: {text}"));
}

pub fn verbose(text: &str) {
    push(LogEntry::Verbose { text: shortened(&format!("oom-detect: {text}")) });
}

/// Logs a line as it is.
pub fn copy(line: &str) {
    push(LogEntry::Info { text: shortened(line) });
}

/// Passes entries on, oldest first, for as long as `deliver` takes them. Returns whether it took all.
pub fn deliver(mut deliver: impl FnMut(&LogEntry) -> bool) -> bool {
    loop {
        // The lock is not held during the call, which may log or panic.
        let Some(entry) = try_lock(&WAITING).and_then(|mut waiting| waiting.pop_front()) else {
            return true;
        };
        if !deliver(&entry) {
            if let Some(mut waiting) = try_lock(&WAITING) {
                waiting.push_front(entry);
            }
            return false;
        }
    }
}

fn shortened(text: &str) -> String {
    let end = (0..=MAX_TEXT_BYTES).rfind(|&end| text.is_char_boundary(end));
    text[..end.unwrap_or(0)].into()
}

fn push(entry: LogEntry) {
    let Some(mut waiting) = try_lock(&WAITING) else { return };
    if waiting.len() == MAX_WAITING {
        // The first explain the rest, and the last says how the step ended.
        waiting.remove(MAX_WAITING / 2);
    }
    waiting.push_back(entry);
}
