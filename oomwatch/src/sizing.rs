//! The messages of `--oom-size`, from `sbatch` to the job's end. `monitor/src/sizing/` does the work.

use crate::handoff::Handoff;
use oomreport::{Ending, Line, MemoryOption, PeakRecord};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;

/// sbatch's options that decide where a job runs and on how many CPUs. A job in which they differ starts afresh.
pub const SERIES_OPTIONS: [&str; 21] = [
    "mem",
    "mem-per-cpu",
    "mem-per-gpu",
    "cpus-per-task",
    "cpus-per-gpu",
    "mincpus",
    "ntasks",
    "ntasks-per-node",
    "ntasks-per-gpu",
    "gpus",
    "gpus-per-node",
    "gpus-per-task",
    "gres",
    "exclusive",
    "partition",
    "qos",
    "account",
    "constraint",
    "nodelist",
    "reservation",
    "clusters",
];
/// The others that matter.
pub const OTHER_OPTIONS: [&str; 4] = ["array", "comment", "export-file", "wrap"];
/// These have a value that matters also where the user gave none.
pub const OPTIONS_WITH_DEFAULTS: [&str; 4] = ["job-name", "nodes", "ntasks", "requeue"];

/// From the library in `sbatch` to the monitor's program, which runs as the user there.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Question {
    /// From plugstack.conf.
    pub arguments: Vec<Vec<u8>>,
    pub slurm_can_retry: bool,
    /// Empty for the job's own.
    pub key: String,
    pub input: Option<OsString>,
    /// By sbatch's names.
    pub options: BTreeMap<String, String>,
    /// The job's own `--oom-retry`.
    pub retries: Option<u8>,
    pub goes_on_after_a_kill: bool,
    pub is_heterogeneous: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    /// Replaces the job's request.
    pub option: Option<MemoryOption>,
    pub plan: Option<SizePlan>,
    pub line: Line,
}

/// What a job knows of its sizing. Its user controls that, so it is used only with the user's rights.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizePlan {
    pub key: String,
    pub folder: OsString,
    pub series: String,
    /// The user's own option, or the site's default as an earlier run had it.
    pub request: Option<MemoryOption>,
    /// What that came to in the earlier runs.
    pub request_kb: Option<u64>,
    pub input_kb: Option<u64>,
    /// What the option implies.
    pub retries: u8,
    /// It was lowered at its submission, or is an array whose waiting elements can be.
    pub may_be_lowered: bool,
}

impl SizePlan {
    /// Slurm passes on a variable that starts with `SLURM_`, whatever `--export` says.
    pub const VARIABLE: &str = "SLURM_OOM_DETECT_SIZE_PLAN";
    pub const MAX_BYTES: usize = 8 << 10;

    pub fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        serde_json::from_slice(text).ok()
    }

    /// The user's request on this node, for a job whose `option` has given it `allocated_kb`.
    pub fn request_kb(&self, option: Option<MemoryOption>, allocated_kb: u64) -> Option<u64> {
        let by_the_option = match (self.request?, option) {
            (MemoryOption::PerNode(mb), _) => mb.checked_mul(1024),
            (own, Some(now)) if own.flag() == now.flag() => {
                allocated_kb.checked_div(now.mb())?.checked_mul(own.mb())
            }
            _ => None,
        };
        by_the_option.or(self.request_kb)
    }

    pub fn is_lowered(&self, option: Option<MemoryOption>, allocated_kb: u64) -> bool {
        self.may_be_lowered && self.request_kb(option, allocated_kb) > Some(allocated_kb)
    }
}

/// What the samples showed of a batch job that has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MeasuredRun {
    pub record: PeakRecord,
    pub ending: Ending,
    /// Its output is no file, and so does not show whether Slurm ended it.
    pub may_be_cancelled: bool,
    /// For a run that was short of memory.
    pub shortage: Option<Handoff>,
}
