//! What came of `--oom-retry`: a word for the note, and a sentence for the user.

use crate::line::mask_mem_options;
use crate::size::exact;
use crate::{Line, MemoryOption, Size};
use oomparse::Printable;
use std::path::{Path, PathBuf};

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
    /// The step could wait no longer, and the job has ended by itself.
    TooLate,
    /// Only stored notes have it.
    MayBeCancelled,
    OutputAtRisk,
    Refused,
    Failed,
}

pub(crate) const HAD: &str = " had ";

const REASONS: [(Outcome, &str, &str); 14] = [
    (Outcome::OldSize, "old_size", "Slurm did not answer, so it may have its old size"),
    (Outcome::LastTry, "last_try", "that was its last try"),
    (
        Outcome::WentOn,
        "went_on",
        "its script may have continued after the OOM kill, so a new run could skip unfinished work. \
         Check its files before you submit it again. \
         If the script is safe to run again from any point, use --oom-retry=always",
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
    (
        Outcome::TooLate,
        "too_late",
        "the node or Slurm was too slow, and the job had ended before it could be requeued",
    ),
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

/// Where a retry keeps the output file of a run, which counts from 1.
pub fn kept_output(file: &Path, job: u32, run: u32) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(format!(".job{job}.run{run}"));
    name.into()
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
    /// Starts the first line of a later run. The run's number follows.
    pub const RUN_START: &str = "This is run ";

    /// For a run after the first. `kept` is the file in which a retry has kept the output of the one before.
    pub fn runs_again(run: u32, allocated_kb: Option<u64>, kept: Option<&[u8]>) -> [Self; 2] {
        let before = run.saturating_sub(1);
        let size = allocated_kb.map(|kb| format!(", now with {} on this node", exact(kb)));
        let size = size.unwrap_or_default();
        let reason = match kept.map(|it| mask_mem_options(&Printable::new(it).to_string())) {
            Some(file) => format!(
                "Run {before} needed more memory, so --oom-retry started the job again{size}. \
                 The earlier output is in {file}."
            ),
            None => format!(
                "The job was requeued, by --oom-retry or for another reason, and started again{size}."
            ),
        };
        [
            Self::note(format!("{}{run}. {reason}", Self::RUN_START)),
            Self::note(format!(
                "Files that run {before} was writing may be incomplete. The script must not take them for finished results."
            )),
        ]
    }

    /// Follows a requeue. The next run reads it, and then advises no size at or below this one.
    pub fn was_too_little(run: u32, had_kb: u64) -> Self {
        Self::note(format!("Run {run}{HAD}{} on this node.", exact(had_kb)))
    }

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
