//! What came of `--oom-retry`: a word for the note, and a sentence for the user.

use crate::slurm::{megabytes, size};
use oomreport::Line;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Requeued {
        option: &'static str,
        mb: u64,
    },
    /// Requeued, and then Slurm did not answer.
    OldSize,
    LastTry,
    WouldNotHelp,
    NoSize,
    StepsLimit,
    AtTheLimit,
    NotRequeueable,
    Ended,
    MayBeCancelled,
    OutputAtRisk,
    Refused,
    Failed,
}

const OPTIONS: [&str; 3] = ["--mem", "--mem-per-cpu", "--mem-per-gpu"];

const REASONS: [(Outcome, &str, &str); 12] = [
    (
        Outcome::OldSize,
        "old_size",
        "The job runs again, but Slurm did not answer, so it may have its old size.",
    ),
    (Outcome::LastTry, "last_try", "that was its last try"),
    (Outcome::WouldNotHelp, "would_not_help", "more memory would not help"),
    (Outcome::NoSize, "no_size", "it is not known whether more memory would help, or how much"),
    (Outcome::StepsLimit, "step_limit", "the limit was set by srun's own option, in the script"),
    (Outcome::AtTheLimit, "at_the_limit", "it already has all the memory that it can get here"),
    (
        Outcome::NotRequeueable,
        "not_requeueable",
        "Slurm cannot requeue it, or it is a heterogeneous job",
    ),
    (Outcome::Ended, "ended", "it was cancelled, or Slurm ended it"),
    (
        Outcome::MayBeCancelled,
        "may_be_cancelled",
        "its script did not fail, and sacct does not show whether it was cancelled",
    ),
    (
        Outcome::OutputAtRisk,
        "output_at_risk",
        "its output could not be kept. Submit it with --open-mode=append",
    ),
    (Outcome::Refused, "refused", "Slurm does not allow it a larger size"),
    (Outcome::Failed, "failed", "a command of Slurm's failed"),
];

impl Outcome {
    fn reason(self) -> (&'static str, &'static str) {
        let found = REASONS.iter().find(|&&(outcome, ..)| outcome == self);
        found.map_or(("", ""), |&(_, word, reason)| (word, reason))
    }

    pub fn word(self) -> String {
        match self {
            Self::Requeued { option, mb } => format!("{option}={}", size(mb)),
            _ => self.reason().0.into(),
        }
    }

    pub fn parse(word: &str) -> Option<Self> {
        let Some((option, value)) = word.split_once('=') else {
            return REASONS.iter().find(|&&(_, it, _)| it == word).map(|&(outcome, ..)| outcome);
        };
        let option = OPTIONS.into_iter().find(|&known| known == option)?;
        Some(Self::Requeued { option, mb: megabytes(value)? })
    }

    pub fn line(self) -> Line {
        match self {
            Self::Requeued { .. } => Line::note(format!(
                "The job ran out of memory, so --oom-retry runs it again, with {}.",
                self.word()
            )),
            Self::OldSize => Line::note(self.reason().1),
            _ => Line::no_retry(self.reason().1),
        }
    }
}
