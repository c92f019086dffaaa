//! Job ids, as Slurm prints them.

use crate::slurm::is_job_id;
use oomwatch::slurm_conf::split_list;
use std::ops::RangeInclusive;

const FORM: &str = "give a job's id as Slurm prints it, such as 4711, 10_2, 10_[1-4] or 12+1";

#[derive(Clone, Debug)]
pub struct JobId {
    /// What Slurm is asked for.
    pub query: String,
    /// Which elements of that array are meant. Empty for all.
    indexes: Vec<RangeInclusive<u32>>,
}

/// A list, with commas. A step stands for its job.
pub fn parse_list(text: &str) -> Result<Vec<JobId>, &'static str> {
    split_list(text).map(|id| JobId::parse(id.trim()).ok_or(FORM)).collect()
}

impl JobId {
    fn parse(text: &str) -> Option<Self> {
        // sbatch --parsable puts the cluster after a semicolon.
        let job = text.split(['.', ';']).next()?;
        let Some((array, list)) = job.split_once("_[") else {
            return is_job_id(job).then(|| Self { query: job.into(), indexes: Vec::new() });
        };
        // A throttle follows a per cent sign.
        let list = list.strip_suffix(']')?.split('%').next()?;
        let range = |text: &str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        let indexes = list.split(',').map(range).collect::<Option<_>>()?;
        Some(Self { query: array.parse::<u32>().ok()?.to_string(), indexes })
    }

    /// Whether it means a job that Slurm gave for the query. Elements that wait share one id.
    pub fn includes(&self, id: &str) -> bool {
        let index = id.split_once('_').and_then(|(_, index)| index.parse().ok());
        self.indexes.is_empty()
            || index.is_none_or(|index| self.indexes.iter().any(|range| range.contains(&index)))
    }
}
