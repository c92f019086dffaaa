//! Mends a message that a mailer, a terminal or a newline in a name spread over several lines.

use super::prefix::Entry;
use crate::message::{REASONS, Trimmed};
use crate::scan::set;
use crate::{Message, Stamp};

const MAX_PIECES: usize = 12;
/// dmesg and journalctl indent the rest of a message by its prefix, which is at least this long.
const MESSAGE_INDENT: usize = 12;

/// A line that may go on in the next.
#[derive(Debug, Default)]
pub(super) struct Wrapped {
    pub host: Vec<u8>,
    pub stamp: Stamp,
    /// The pieces joined as a mailer broke them, at spaces, and as a terminal did, anywhere.
    joined: [Vec<u8>; 2],
    /// The best reading so far, and how much of it was understood.
    pub best: Vec<u8>,
    score: usize,
    pieces: usize,
    /// The length of the first piece, and whether a later one has had it too.
    width: usize,
    even: bool,
}

/// Whether this is a line of some weight that stops short.
pub(super) fn stops_short(text: &[u8], message: Option<&Message<'_>>) -> bool {
    let heads: [&[u8]; 6] = [
        b"Killed process ",
        b"oom-kill:",
        b"memory: usage ",
        b"Task in ",
        b"Tasks in ",
        b"Memory cgroup stats for ",
    ];
    match message {
        Some(Message::Killed(killed)) => killed.oom_score_adj.is_none(),
        Some(Message::SummaryPiece(_)) => true,
        Some(Message::TaskIn { cgroup, limit_cgroup }) => cgroup != limit_cgroup,
        Some(_) => false,
        None => {
            let mut heads = heads.iter().chain(REASONS.iter().map(|(reason, _)| reason));
            !text.is_empty() && heads.any(|head| text.starts_with(head) || head.starts_with(text))
        }
    }
}

fn score(text: &[u8]) -> usize {
    match Message::parse(text) {
        None => 0,
        Some(Message::SummaryPiece(_)) => {
            Trimmed::parse(text).is_some_and(|it| it.pid.is_some()).into()
        }
        Some(Message::Killed(killed)) => 1 + killed.fields(),
        // The limited cgroup is an ancestor, so a longer one that still is has been mended.
        Some(Message::TaskIn { cgroup, limit_cgroup }) => {
            usize::from(crate::cgroup::is_within(cgroup, limit_cgroup)) * (1 + limit_cgroup.len())
        }
        Some(Message::StatsFor { cgroup, .. }) => 1 + usize::from(!cgroup.contains(&b' ')),
        Some(Message::Group { cgroup }) => 1 + usize::from(!cgroup.contains(&b' ')),
        Some(Message::Summary(summary)) => {
            1 + usize::from(summary.cgroup.is_some_and(|cgroup| !cgroup.contains(&b' ')))
        }
        Some(_) => 1,
    }
}

impl Wrapped {
    pub fn is_held(&self) -> bool {
        self.pieces > 0
    }

    /// Whether the held text is a reason such as `Out of memory:`, and no more.
    pub fn lacks_verb(&self) -> bool {
        REASONS.iter().any(|(reason, _)| self.best.trim_ascii_end() == *reason)
    }

    pub fn hold(&mut self, entry: &Entry<'_>, text: &[u8], width: usize) {
        set(&mut self.host, entry.host.unwrap_or_default());
        for buffer in self.joined.iter_mut().chain([&mut self.best]) {
            set(buffer, text);
        }
        (self.stamp, self.score, self.pieces) = (entry.stamp, score(text), 1);
        (self.width, self.even) = (width, false);
    }

    /// Adds a line, given whole and unquoted. Returns whether more may follow.
    pub fn add(&mut self, line: &[u8], piece: &[u8]) -> bool {
        let [at_spaces, anywhere] = &mut self.joined;
        let indent = &line[..line.len().saturating_sub(piece.len())];
        let is_newline = indent.len() >= MESSAGE_INDENT && indent.trim_ascii().is_empty();
        at_spaces.truncate(at_spaces.trim_ascii_end().len());
        at_spaces.push(if is_newline { b'\n' } else { b' ' });
        at_spaces.extend_from_slice(piece);
        anywhere.extend_from_slice(if indent == b" " { line } else { piece });
        self.even |= line.len() == self.width;
        self.pieces += 1;

        let order = if self.even && !is_newline { [1, 0] } else { [0, 1] };
        for text in order.map(|index| &self.joined[index]) {
            let score = score(text);
            if score > self.score {
                self.score = score;
                set(&mut self.best, text);
            }
        }
        self.pieces < MAX_PIECES && stops_short(&self.best, Message::parse(&self.best).as_ref())
    }

    pub fn release(&mut self) {
        self.pieces = 0;
    }
}
