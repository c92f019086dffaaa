//! A user's recent jobs that were short of memory, by name.

use super::answer::Answer;
use super::print::{self, outcome, size};
use crate::terminal::{cell, local_time, shown, table, warn};
use indexmap::IndexMap;
use oomreport::Need;
use oomslurm::accounting::{self, Run};
use oomslurm::{Client, State};
use std::io::{self, Write};

const DAYS: u32 = 7;
/// Only its output shows that a job was slowed down. Reading every output of a week could take hours.
const MAX_OTHER_JOBS: usize = 500;
const MAX_OTHER_OUTPUT_BYTES: u64 = 1 << 20;

pub fn run(is_json: bool, slurm: &dyn Client, out: &mut impl Write) -> io::Result<bool> {
    let jobs = match accounting::recent_named_jobs(slurm, nix::unistd::getuid().as_raw(), DAYS) {
        Ok(jobs) => jobs,
        Err(error) => {
            warn(format_args!(
                "cannot list your jobs ({error}). Give a job's id: oom-detect job ID"
            ));
            return Ok(false);
        }
    };
    let has_a_sign =
        |run: &Run| run.shows_a_kill() || run.may_hide_a_kill() || run.state == State::Requeued;
    let has_a_small_output = |run: &Run| {
        run.output.stderr_file().metadata().is_ok_and(|it| it.len() <= MAX_OTHER_OUTPUT_BYTES)
    };
    let worth_reading = jobs.iter().enumerate().filter(|(place, runs)| {
        runs.iter().any(has_a_sign)
            || (jobs.len() - place <= MAX_OTHER_JOBS && runs.last().is_some_and(has_a_small_output))
    });
    let answers = worth_reading.filter_map(|(_, runs)| Answer::new(runs, None, &|| false));
    let answers = Vec::from_iter(answers.filter(|answer| answer.short_run().is_some()));
    match is_json {
        true => answers.iter().try_for_each(|answer| print::json(out, answer))?,
        false => write(out, &answers)?,
    }
    Ok(true)
}

fn write(out: &mut impl Write, answers: &[Answer]) -> io::Result<()> {
    if answers.is_empty() {
        return writeln!(
            out,
            "Slurm's accounting shows no job of yours that ran out of memory in the last {DAYS} days.\n\
             It can miss a kill. To check one job, run: oom-detect job ID"
        );
    }
    writeln!(out, "Your jobs that ran out of memory in the last {DAYS} days:")?;
    let mut by_name = IndexMap::<_, Vec<_>>::new();
    for answer in answers {
        by_name.entry(&answer.latest.output.name).or_default().push(answer);
    }
    let head = ["NAME", "JOBS", "LATEST", "ENDED", "MEMORY", "HAD", "TRY", "STATE NOW"];
    table(out, head.map(String::from).into(), by_name.values().map(|alike| row(alike)))?;
    writeln!(out, "The sizes to try are estimates. For a job's report, run: oom-detect job ID")
}

fn row(alike: &[&Answer]) -> Vec<String> {
    let need = alike.iter().map(|it| it.need().settled()).fold(Need::default(), Need::and);
    let latest = alike[alike.len() - 1];
    let run = &latest.runs[latest.short_run().unwrap_or(1) - 1];
    let end = run.end.and_then(|end| jiff::Timestamp::from_second(end).ok());
    vec![
        shown(run.output.name.as_encoded_bytes()),
        alike.len().to_string(),
        run.output.id.to_string(),
        cell(end.map(|end| local_time(end, "%F %R"))),
        outcome(latest).into(),
        cell(run.mb_per_node.map(size)),
        cell(need.size_per_node().map(|advice| advice.option)),
        shown(latest.latest.state.word()),
    ]
}
