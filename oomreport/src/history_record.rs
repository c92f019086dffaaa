//! The stored form of a run that `--oom-size` learns from.

use crate::learning::{PastRun, RunEnd};
use crate::need::room_for_files;
use crate::{MemoryRequest, PeakRecord};
use serde::{Deserialize, Serialize};

/// Of one step after a shortage. A damaged number must not make sbatch refuse every later job.
const MOST_GROWTH: u64 = 8;

/// A line of a user's history, schema 1. It is a line of the peaks file too, whose `name` is the key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryRecord {
    #[serde(flatten)]
    pub peak: PeakRecord,
    /// No other run has it. It starts with the time of the run's end, and so gives their order.
    pub id: String,
    /// Only runs with the same text here are compared.
    pub series: String,
    /// The user's own memory option, or the site's default.
    pub request: Option<String>,
    /// What that comes to on the node.
    pub request_kb: Option<u64>,
    /// The `--default` of `oom-detect size`, where that stands for the request.
    pub default_kb: Option<u64>,
    pub input_kb: Option<u64>,
    pub lowered: bool,
    pub end: StoredEnd,
    /// The size to try after a shortage.
    pub next_kb: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StoredEnd {
    Succeeded,
    Requeued,
    Short,
    Failed,
    #[default]
    #[serde(other)]
    Cancelled,
}

impl HistoryRecord {
    pub fn run(&self) -> PastRun {
        let peak = &self.peak;
        let request = MemoryRequest {
            allocated_kb: peak.allocated_kb,
            limit_kb: peak.limit_kb,
            ..MemoryRequest::default()
        };
        let parts =
            [peak.peak_kb, room_for_files(peak.files_kb.unwrap_or(0)), peak.spare_kb.unwrap_or(0)];
        let used_kb = request.for_limit(parts.into_iter().fold(0, u64::saturating_add));
        let had_kb = request.had_kb().unwrap_or(u64::MAX);
        let next_kb = self.next_kb.unwrap_or(had_kb).min(had_kb.saturating_mul(MOST_GROWTH));
        PastRun {
            job: peak.job,
            restarts: peak.restarts.unwrap_or(0),
            had_kb,
            // It fitted, also if it used files that another job had cached.
            used_kb: used_kb.min(had_kb),
            seconds: peak.run_time_s.unwrap_or(0),
            input_kb: self.input_kb,
            was_lowered: self.lowered,
            end: match self.end {
                StoredEnd::Succeeded => RunEnd::Succeeded,
                StoredEnd::Cancelled => RunEnd::Cancelled,
                StoredEnd::Requeued if request.had_kb().is_some() => RunEnd::Requeued { next_kb },
                StoredEnd::Short if request.had_kb().is_some() => RunEnd::Short { next_kb },
                StoredEnd::Requeued | StoredEnd::Short | StoredEnd::Failed => RunEnd::Failed,
            },
        }
    }
}
