//! The sentences of `--oom-size`.

use super::{Basis, LEAST_RUNS};
use crate::line::mask_mem_options;
use crate::size::exact;
use crate::{Line, MemoryOption};

/// Why a job's request is not lowered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    NoRetryAtTheSite,
    NoRetryWanted,
    NotRequeueable,
    GoesOnAfterAKill,
    SeveralNodes,
    Heterogeneous,
    WholeNode,
    OtherCluster,
    ExportFile,
    AboveMaxMemPerCpu,
    OverMemoryKill,
    /// It names the cause.
    History(String),
}

impl Refusal {
    /// The job is like the earlier ones, and only could not recover from a size that is too low.
    pub fn allows_a_raise(&self) -> bool {
        matches!(
            self,
            Self::NoRetryAtTheSite
                | Self::OverMemoryKill
                | Self::NoRetryWanted
                | Self::NotRequeueable
                | Self::GoesOnAfterAKill
        )
    }

    pub fn reason(&self) -> &str {
        match self {
            Self::NoRetryAtTheSite => "this site has not switched on --oom-retry",
            Self::NoRetryWanted => "the job has --oom-retry=0",
            Self::NotRequeueable => "the job cannot be requeued. Add --requeue",
            Self::GoesOnAfterAKill => "the job has --oom-action=continue, which prevents a retry",
            Self::SeveralNodes => {
                "the job can span several nodes. For a job on one node, add --nodes=1"
            }
            Self::Heterogeneous => "the job is heterogeneous",
            Self::WholeNode => "the job asks for all of a node's memory",
            Self::OtherCluster => "the job has --clusters, and another cluster may not retry it",
            Self::ExportFile => "--export-file keeps the option from reaching the job",
            Self::AboveMaxMemPerCpu => {
                "the request is above MaxMemPerCPU, so it also sets the number of CPUs"
            }
            Self::OverMemoryKill => {
                "this site has OverMemoryKill, and a job that Slurm kills is not retried"
            }
            Self::History(cause) => cause,
        }
    }
}

fn quoted(key: &str) -> String {
    format!("\"{}\"", mask_mem_options(key))
}

impl Basis {
    /// A sentence without its full stop.
    pub fn reason(self, key: &str) -> String {
        let key = quoted(key);
        let runs = |count| format!("{count} earlier run{}", if count == 1 { "" } else { "s" });
        match self {
            Self::TooFewRuns { count } => {
                format!(
                    "{key} has {count} of the {LEAST_RUNS} successful runs that are needed to learn a size"
                )
            }
            Self::UnlikeInput => format!("the earlier runs of {key} had much smaller inputs"),
            Self::Runs { count, by_input: false } => {
                format!("that is an estimate from {} of {key}", runs(count))
            }
            Self::Runs { count, by_input: true } => {
                format!("that is an estimate from the input's size and {} of {key}", runs(count))
            }
            Self::AfterAShortage { had_kb } => {
                format!("a recent run of {key} needed more than {}", exact(had_kb))
            }
            Self::AfterAFailure { had_kb } => {
                format!("a run of {key} did not finish after it was lowered to {}", exact(had_kb))
            }
        }
    }
}

impl Line {
    pub fn sized(option: MemoryOption, request: MemoryOption, reason: &str) -> Self {
        Self::note(format!(
            "The job gets {option} instead of {}: {reason}.",
            exact(request.mb().saturating_mul(1024))
        ))
    }

    pub fn not_sized(reason: &str) -> Self {
        Self::note(format!("The job keeps its memory request: {reason}."))
    }

    /// For a job that our size may have lost.
    pub fn was_lowered(had_kb: u64, request_kb: u64, key: &str) -> Self {
        Self::note(format!(
            "--oom-size had lowered this job's memory from {} to {}, and the job may have needed more. \
             The next job with the key {} gets your own request.",
            exact(request_kb),
            exact(had_kb),
            quoted(key)
        ))
    }

    pub fn array_is_sized(waiting: u64, option: MemoryOption, reason: &str) -> Self {
        let who = if waiting == 1 {
            "element that has not started gets"
        } else {
            "elements that have not started get"
        };
        Self::note(format!("The {waiting} {who} {option}: {reason}."))
    }
}
