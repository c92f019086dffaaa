//! Reads what `seff` prints.

use super::pasted::is_a_label;
use super::usage::{Usage, seconds};
use crate::terminal::shown;
use oomreport::{MemoryOption, Size};
use oomslurm::JobId;

pub const MARKS: [&str; 8] = [
    "Job ID:",
    "State:",
    "Nodes:",
    "Cores:",
    "Cores per node:",
    "Wall-clock time:",
    "Memory Utilized",
    "Memory Efficiency",
];

const KEYS: [&str; 7] = [
    "Array Job ID",
    "Job ID",
    "State",
    "Nodes",
    "Job Wall-clock time",
    "Memory Utilized",
    "Memory Efficiency",
];

#[derive(Default)]
pub struct Seff(Option<Usage>);

fn kb(text: &str) -> Option<u64> {
    Size::parse(text.split(['(', '/']).next()?.trim(), 1 << 20).map(Size::as_kb)
}

impl Seff {
    /// Returns the job before, when the line begins another.
    pub fn add(&mut self, line: &str) -> Option<Usage> {
        // Whatever stands before a key is a label or a mark of Markdown's.
        let (key, value) = memchr::memchr_iter(b':', line.as_bytes()).find_map(|colon| {
            let start = line[..colon].trim_end_matches(['*', ' ']);
            let (key, before) =
                KEYS.into_iter().find_map(|key| Some((key, start.strip_suffix(key)?)))?;
            let is_a_key = before.split_whitespace().last().is_none_or(is_a_label);
            is_a_key.then(|| (key, line[colon + 1..].trim_matches([' ', '\t', '*', '`'])))
        })?;
        let first_word = value.split(' ').next().unwrap_or_default();
        let before = if key == "Job ID" { self.finish() } else { None };
        let job = self.0.get_or_insert_default();
        match key {
            "Job ID" | "Array Job ID" if JobId::parse(value).is_some() => job.job = value.into(),
            "State"
                if first_word.len() > 2
                    && first_word.bytes().all(|it| it.is_ascii_uppercase() || it == b'_') =>
            {
                job.states = vec![shown(first_word)];
                job.had_sigkill = value.ends_with("(exit code 137)");
            }
            "Nodes" => job.nodes = value.parse().ok(),
            "Job Wall-clock time" => job.seconds = seconds(value),
            "Memory Utilized" => {
                job.used_kb = kb(value);
                job.has_several_tasks =
                    value.contains("estimated maximum") && job.used_kb > Some(0);
            }
            "Memory Efficiency" => {
                let request = value.split_once(" of ").map(|(_, request)| request);
                job.total_kb = request.and_then(kb);
                let per_cpu = request.and_then(|it| it.split_once('(')?.1.strip_suffix("/core)"));
                job.option = per_cpu.and_then(kb).map(|kb| MemoryOption::PerCpu(kb / 1024));
            }
            _ => {}
        }
        before
    }

    /// Scripts print such keys too. So it takes seff's own figures, or a state beside an id.
    pub fn finish(&mut self) -> Option<Usage> {
        let has_a_state = |job: &Usage| {
            job.states.iter().any(|state| !job.job.is_empty() || state == "OUT_OF_MEMORY")
        };
        self.0
            .take()
            .filter(|job| job.total_kb.is_some() || job.used_kb.is_some() || has_a_state(job))
    }
}
