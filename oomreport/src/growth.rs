//! The sentence that says how the memory grew.

use crate::Size;
use crate::span::Span;
use serde::{Deserialize, Serialize};

/// A program that loads its input grows steadily too, but seldom for so long.
const SHORTEST_LEAK_MS: u64 = 5 * 60_000;

/// How the memory grew until the kill, as far as samples show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Growth {
    /// The victim reserved so much at once, and was seen to fill it.
    Allocation { kb: u64 },
    /// By so much, within the last so many milliseconds or less.
    Sudden { kb: u64, ms: u64 },
    /// By so much, at an even rate, over so many milliseconds.
    Steady { kb: u64, ms: u64 },
    /// So many processes of one program started in the last so many milliseconds.
    Workers { started: u32, ms: u64 },
}

impl Growth {
    pub(crate) fn describe(self, holder: &str) -> String {
        match self {
            Self::Allocation { kb } => format!(
                "The process had made one sudden allocation of about {}, and was filling it.",
                Size::kb(kb)
            ),
            Self::Sudden { kb, ms } => format!(
                "The growth was sudden: the {holder} took {} more within {}.",
                Size::kb(kb),
                // "Within" must stay true when the time is rounded down.
                Span(ms.saturating_add(99))
            ),
            Self::Steady { kb, ms } => format!(
                "The {holder} grew steadily, by {} for {}.{}",
                rate(kb, ms),
                Span(ms),
                if ms >= SHORTEST_LEAK_MS {
                    " That may be a leak, or data that piles up."
                } else {
                    ""
                }
            ),
            Self::Workers { started, ms } => format!(
                "The {holder} started more and more workers: {started} in the last {}.",
                Span(ms)
            ),
        }
    }
}

/// In the shortest unit of time that gives a few MiB.
fn rate(kb: u64, ms: u64) -> String {
    let per = |unit_ms: u64| kb.saturating_mul(unit_ms) / ms.max(1);
    let units = [(1000, "a second"), (60_000, "a minute")];
    let fitting = units.into_iter().find(|&(unit_ms, _)| per(unit_ms) >= 4 << 10);
    let (unit_ms, words) = fitting.unwrap_or((3_600_000, "an hour"));
    format!("about {} {words}", Size::kb(per(unit_ms)))
}
