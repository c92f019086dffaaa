//! What became of the kills that were read.

use crate::terminal::{counted, warn};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Outcome {
    pub has_failed: bool,
    pub shown: u64,
    pub(super) hidden: u64,
    /// By what the kills lack.
    pub(super) undecided: BTreeMap<&'static str, u64>,
    pub(super) skipped: u64,
    /// An input was empty, or showed a kill without a victim.
    pub(super) has_remarks: bool,
}

impl Outcome {
    pub(super) fn name_the_undecided(&self) {
        for (lack, &kills) in &self.undecided {
            warn(format_args!(
                "left out {} for which the log lacks {lack}",
                counted(kills, "kill")
            ));
        }
    }

    /// What to say if nothing was shown. An input that failed may have had kills.
    pub fn nothing_found(&self) -> Option<String> {
        match (self.shown, self.hidden + self.undecided.values().sum::<u64>()) {
            (0, 0) if self.has_failed || self.has_remarks => None,
            (0, 0) if self.skipped > 0 => Some(format!(
                "No OOM kill could be read, but {} skipped may show one.",
                counted(self.skipped, "line")
            )),
            (0, 0) => Some("No OOM kills found.".into()),
            (0, all) => {
                Some(format!("No OOM kills match the filters, of {} found.", counted(all, "kill")))
            }
            _ => None,
        }
    }
}
