//! The runs of one key that had the same request.

use oomreport::learning::{Learner, PastRun};
use oomreport::{HistoryRecord, MemoryOption};

#[derive(Debug, Default)]
pub struct Series {
    runs: Vec<PastRun>,
    /// As the newest run had them.
    pub request: Option<MemoryOption>,
    pub request_kb: Option<u64>,
}

impl Series {
    /// `records` are the key's, oldest first. A run that knew no default counts for any.
    pub fn new(records: &[HistoryRecord], series: &str, default_kb: Option<u64>) -> Self {
        let has_the_default =
            |it: &HistoryRecord| it.default_kb.zip(default_kb).is_none_or(|(a, b)| a == b);
        let own = records.iter().filter(|it| it.series == series && has_the_default(it));
        Self {
            request: own.clone().rev().find_map(|it| MemoryOption::parse(it.request.as_ref()?)),
            request_kb: own.clone().rev().find_map(|it| it.request_kb),
            runs: own.map(HistoryRecord::run).collect(),
        }
    }

    pub fn runs(&self) -> &[PastRun] {
        &self.runs
    }

    pub fn learner(&self, request_kb: u64, input_kb: Option<u64>) -> Learner<'_> {
        Learner { runs: &self.runs, request_kb, input_kb }
    }
}

/// The value of an option that comes to `new_kb`, given that it now comes to `now_kb`.
pub fn scaled(option: MemoryOption, now_kb: u64, new_kb: u64) -> MemoryOption {
    let mb = (u128::from(new_kb) * u128::from(option.mb())).div_ceil(now_kb.max(1).into());
    option.with_mb(mb.try_into().unwrap_or(u64::MAX))
}
