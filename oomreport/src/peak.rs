//! What a job held at most, and what to ask for next time.

use crate::cause::on_node;
use crate::size::{exact, rounded_up};
use crate::suggestion::{as_request, option_and_units};
use crate::{Line, MemoryOption, Victim};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// For the code that a job runs from its cache, and for a run that differs a little.
const MARGIN_PERCENT: u64 = 125;
/// Slurm's usual `MinRAMSpace`, below which a request changes nothing.
const SMALLEST_KB: u64 = 30 << 10;

/// The most that a job held on a node, with swap and without cache, lies between these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peak {
    pub least_kb: u64,
    pub most_kb: u64,
}

/// Why a peak may not be the whole job's need.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    /// It failed, was cancelled, lost a process, or was slowed down by its limit.
    Unfinished,
    OtherNodes(u32),
    OtherSteps,
}

/// Rounded up, so that "at most" stays true.
fn at_most(kb: u64) -> String {
    exact(kb.max(1).next_multiple_of(if kb >= 100 << 20 { 1 << 20 } else { 1 << 10 }))
}

impl Peak {
    pub const LINE_START: &str = "Peak: ";
    pub const ADVICE_START: &str = "Next time, ";

    fn is_exact(self) -> bool {
        self.most_kb <= self.least_kb + (self.least_kb / 4).max(8 << 10)
    }

    /// The size to ask for, in the job's own option, and what that comes to on the node.
    pub fn enough(self, Victim { record, facts }: &Victim) -> (MemoryOption, u64) {
        let asked_kb = facts.allocated_kb.or(record.limit_kb).unwrap_or(0);
        let limit_kb = record.limit_kb.unwrap_or(asked_kb);
        let wanted_kb = (self.most_kb.saturating_mul(MARGIN_PERCENT) / 100).max(SMALLEST_KB);
        let (option, units) = option_and_units(facts, asked_kb);
        let mut value_kb =
            rounded_up(as_request(wanted_kb, asked_kb.max(1), limit_kb.max(1)).div_ceil(units));
        // A job that stayed within its request has shown that this is enough.
        if asked_kb > 0 && self.least_kb <= asked_kb {
            value_kb = value_kb.min(asked_kb / units);
        }
        (option.with_mb(value_kb / 1024), value_kb * units)
    }

    /// `job` stands for a kill at the job's limit, and so has its request.
    pub fn lines(self, job: &Victim, doubt: Option<Doubt>) -> Vec<Line> {
        let name = job.record.job_name().unwrap_or_default();
        let of =
            job.facts.allocated_kb.map(|kb| format!(" of its {}", exact(kb))).unwrap_or_default();
        let (most, on) = (at_most(self.most_kb), on_node(&job.record));
        let when = if doubt == Some(Doubt::OtherSteps) { " during this step" } else { "" };
        let held = match self.is_exact() {
            true => format!("job {name} held at most {most}{of}{on}{when}, without cached files."),
            false => format!(
                "job {name} held at least {} and at most {most}{of}{on}{when}. Its cached files can hide a short spike.",
                exact(self.least_kb)
            ),
        };
        let (option, total_kb) = self.enough(job);
        let total = match option {
            MemoryOption::PerNode(_) => String::new(),
            _ => format!(" ({} on the node)", exact(total_kb)),
        };
        let basis = match job.facts.allocated_kb == Some(total_kb) {
            true => "That is what it had.",
            false => "That is an estimate: the peak and a quarter.",
        };
        let advice = match doubt {
            None => format!("{}{option}{total} should be enough. {basis}", Self::ADVICE_START),
            Some(Doubt::OtherSteps) => format!("For this step, {option}{total} should be enough. Other steps may need more. {basis}"),
            Some(Doubt::OtherNodes(count)) => format!(
                "Its other {} may have held more, so no smaller size is given.",
                if count == 1 { "node".into() } else { format!("{count} nodes") }
            ),
            Some(Doubt::Unfinished) => {
                "The job failed, was cancelled or was short of memory. So this peak may be incomplete, and it may need more.".into()
            }
        };
        vec![Line::note(format!("{}{held}", Self::LINE_START)), Line::note(advice)]
    }
}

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
}

impl PeakRecord {
    pub fn write_json(&self, out: &mut Vec<u8>) {
        // Neither this type nor a `Vec` can fail.
        let _ = serde_json::to_writer(&mut *out, self);
        out.push(b'\n');
    }
}
