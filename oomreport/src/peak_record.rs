//! The stored form of a peak.

use crate::{Cure, EndedRun, Evidence, MemoryRequest, Peak, Usage};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// One line of the file of `peaks=`, schema 1: a run of a job on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeakRecord {
    pub schema: u32,
    /// When it ended there.
    pub time: Option<Timestamp>,
    pub node: String,
    pub job: u32,
    pub array_job: Option<u32>,
    pub array_task: Option<u32>,
    pub uid: u32,
    pub account: Option<String>,
    pub partition: Option<String>,
    pub name: Option<String>,
    /// Set if the line covers only this step, because the job has no other on the node that lasts.
    pub step: Option<String>,
    pub run_time_s: Option<u64>,
    /// How often the job had been requeued before this run.
    pub restarts: Option<u32>,
    pub succeeded: Option<bool>,
    pub kills: Option<u64>,
    pub allocated_kb: Option<u64>,
    pub limit_kb: Option<u64>,
    pub least_kb: Option<u64>,
    pub peak_kb: u64,
    pub files_kb: Option<u64>,
    pub spare_kb: Option<u64>,
    pub slowed_down: Option<bool>,
}

impl PeakRecord {
    /// With the run's memory and the end's time, and nothing yet of its job.
    pub fn of(run: &EndedRun, end: Timestamp) -> Self {
        let usage = run.measurement.usage();
        Self {
            schema: 1,
            time: Timestamp::from_second(end.as_second()).ok(),
            node: run.job.node.clone().unwrap_or_default(),
            allocated_kb: run.job.request.allocated_kb,
            limit_kb: run.job.limit_kb,
            least_kb: Some(usage.peak.least_kb),
            peak_kb: usage.peak.most_kb,
            files_kb: Some(usage.files_kb),
            spare_kb: Some(usage.spare_kb),
            ..Self::default()
        }
    }

    /// What this run shows of the job's need.
    pub fn evidence(&self) -> Evidence {
        let usage = Usage {
            peak: Peak { least_kb: self.least_kb.unwrap_or(self.peak_kb), most_kb: self.peak_kb },
            files_kb: self.files_kb.unwrap_or(0),
            spare_kb: self.spare_kb.unwrap_or(0),
        };
        let request = MemoryRequest {
            allocated_kb: self.allocated_kb,
            limit_kb: self.limit_kb,
            ..MemoryRequest::default()
        };
        match self.succeeded {
            _ if self.kills > Some(0) || self.slowed_down == Some(true) => Evidence::Short {
                had_kb: request.had_kb().unwrap_or(self.peak_kb),
                cure: Cure::Blind,
            },
            Some(true) => Evidence::Fitted(usage, request),
            _ => Evidence::Unfinished(usage, request),
        }
    }

    pub fn write_json(&self, out: &mut Vec<u8>) {
        // Neither this type nor a `Vec` can fail.
        let _ = serde_json::to_writer(&mut *out, self);
        out.push(b'\n');
    }
}
