//! What became of the kills that were read.

use super::text_kind::TextKind;
use crate::terminal::counted;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Outcome {
    pub has_failed: bool,
    pub shown: u64,
    /// With those that the filters have left out.
    pub(super) found: u64,
    pub(super) skipped: u64,
    /// An input was empty, or showed something without a victim.
    pub(super) has_remarks: bool,
    /// The inputs that showed nothing: for each kind, the first one's name and their count.
    pub(super) silent: BTreeMap<TextKind, (String, u64)>,
}

impl Outcome {
    /// What to say if nothing was shown. An input that failed may have had kills.
    pub fn nothing_found(&self) -> Option<String> {
        if self.shown > 0 || (self.found == 0 && (self.has_failed || self.has_remarks)) {
            return None;
        }
        if self.found > 0 {
            return Some(format!(
                "No OOM kills match the filters, of {} found.",
                counted(self.found, "kill")
            ));
        }
        let skipped = (self.skipped > 0).then(|| {
            format!(
                "No OOM kill could be read, but {} skipped may show one.",
                counted(self.skipped, "line")
            )
        });
        let by_kind = self.silent.iter().map(|(kind, (name, count))| match count - 1 {
            0 => kind.without_a_kill(name),
            more => kind.without_a_kill(&format!("{name} (and {more} more like it)")),
        });
        skipped
            .or_else(|| by_kind.reduce(|text, next| text + "\n" + &next))
            .or(Some("The input is empty.".into()))
    }
}
