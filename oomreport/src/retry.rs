//! What came of `--oom-retry`: a word for the note, and a sentence for the user.

use crate::{Line, MemoryOption, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Requeued(MemoryOption),
    /// Requeued, and then Slurm did not answer.
    OldSize,
    LastTry,
    WentOn,
    WouldNotHelp,
    NoSize,
    StepsLimit,
    AtTheLimit,
    NotRequeueable,
    Ended,
    /// Only stored notes have it.
    MayBeCancelled,
    OutputAtRisk,
    Refused,
    Failed,
}

const REASONS: [(Outcome, &str, &str); 13] = [
    (Outcome::OldSize, "old_size", "Slurm did not answer, so it may have its old size"),
    (Outcome::LastTry, "last_try", "that was its last try"),
    (
        Outcome::WentOn,
        "went_on",
        "its script may have gone on after the kill, and so a new run could skip unfinished work. \
         Check its files before you submit it again",
    ),
    (Outcome::WouldNotHelp, "would_not_help", "more memory would not help"),
    (Outcome::NoSize, "no_size", "it is not known whether more memory would help, or how much"),
    (Outcome::StepsLimit, "step_limit", "the limit was set by srun's own option, in the script"),
    (Outcome::AtTheLimit, "at_the_limit", "it already has all the memory that it can get here"),
    (
        Outcome::NotRequeueable,
        "not_requeueable",
        "the job cannot be requeued. Submit it with --requeue",
    ),
    (Outcome::Ended, "ended", "it was cancelled, or Slurm ended it"),
    (Outcome::MayBeCancelled, "may_be_cancelled", "it may have been cancelled"),
    (
        Outcome::OutputAtRisk,
        "output_at_risk",
        "its output could not be kept. Submit it with --open-mode=append",
    ),
    (Outcome::Refused, "refused", "Slurm does not allow it a larger size"),
    (Outcome::Failed, "failed", "a command of Slurm's failed"),
];

impl Outcome {
    /// For when it is not known what came of it.
    pub const UNFINISHED: &str =
        "--oom-retry did not finish in time. squeue shows whether the job runs again.";

    fn word_and_reason(self) -> (&'static str, &'static str) {
        let found = REASONS.iter().find(|&&(outcome, ..)| outcome == self);
        found.map_or(("", ""), |&(_, word, reason)| (word, reason))
    }

    pub fn word(self) -> String {
        match self {
            Self::Requeued(option) => option.to_string(),
            _ => self.word_and_reason().0.into(),
        }
    }

    pub fn from_word(word: &str) -> Option<Self> {
        let plain = REASONS.iter().find(|&&(_, it, _)| it == word).map(|&(outcome, ..)| outcome);
        plain.or_else(|| MemoryOption::parse(word).map(Self::Requeued))
    }

    pub fn runs_again(self) -> bool {
        matches!(self, Self::Requeued(_) | Self::OldSize)
    }

    pub fn sentence(self) -> String {
        let reason = self.word_and_reason().1;
        match self {
            Self::Requeued(option) => {
                format!("The job needs more memory, so --oom-retry runs it again, with {option}.")
            }
            Self::OldSize => format!("--oom-retry runs the job again, but {reason}."),
            _ => no_retry(reason),
        }
    }
}

fn no_retry(reason: &str) -> String {
    format!("--oom-retry will not run this job again: {reason}.")
}

impl MemoryOption {
    /// From the form in which it is typed.
    pub fn parse(text: &str) -> Option<Self> {
        let (flag, size) = text.split_once('=')?;
        let mb = Size::parse_mb(size)?;
        [Self::PerNode(mb), Self::PerCpu(mb), Self::PerGpu(mb)]
            .into_iter()
            .find(|it| it.flag() == flag)
    }
}

impl Line {
    /// The job has asked for a retry, and cannot get one.
    pub fn no_retry(reason: &str) -> Self {
        Self::note(no_retry(reason))
    }

    /// The elements of an array that have not started get a larger size.
    pub fn array_has_learned(
        killed: u64,
        started: u64,
        waiting: u64,
        option: MemoryOption,
    ) -> Self {
        Self::note(format!(
            "{killed} of the {started} elements that have started needed more memory. \
             So the {waiting} that have not started get {option} too."
        ))
    }
}
