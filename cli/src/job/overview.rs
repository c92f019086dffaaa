//! Several jobs at a glance: the elements of an array, or a user's recent jobs.

use super::answer::{Answer, Verdict};
use super::print::size;
use crate::terminal::{Style, cell, counted, local_time, paint, shown, table};
use oomslurm::State;
use std::io::{self, Write};

/// What the overview needs of an element. An array can have a million, so their answers are not kept.
#[derive(Default)]
pub struct ArrayOverview {
    elements: u64,
    killed: u64,
    retried: u64,
    done: u64,
    unfinished: u64,
    /// They have ended, and nothing shows whether they had a kill.
    unknown: u64,
    peaks_mb: Vec<u64>,
    /// The largest size that any element needs, as far as that is known.
    next_mb: Option<u64>,
}

impl ArrayOverview {
    pub fn add(&mut self, answer: &Answer) {
        let (latest, count) = (answer.latest, answer.latest.output.id.count());
        let kill = answer.kill();
        let is_cured = kill.is_none_or(|kill| kill.run < answer.runs.len());
        let is_done = latest.state == State::Completed && is_cured;
        self.elements += count;
        self.killed += u64::from(kill.is_some());
        self.retried += u64::from(
            kill.is_some()
                && (is_cured || latest.state == State::Requeued || answer.runs.len() > 1),
        );
        self.done += u64::from(is_done);
        if latest.state.is_active() {
            self.unfinished += count;
        } else if matches!(answer.verdict, Verdict::CannotTell(_)) {
            self.unknown += count;
        }
        self.peaks_mb.extend(answer.peak_mb().filter(|_| is_done));
        // Of an element with no peak, all that is known is that it fitted into what it had.
        let need_mb = if is_done {
            answer.enough_mb().or(latest.mb_per_node)
        } else {
            answer.advice().suggested_mb
        };
        self.next_mb = self.next_mb.max(need_mb);
    }

    pub fn write(mut self, out: &mut impl Write, array: u32) -> io::Result<()> {
        let Self { killed, retried, done, unfinished, .. } = self;
        let unfinished =
            if unfinished > 0 { format!(", {unfinished} not ended yet") } else { String::new() };
        writeln!(
            out,
            "{} {}: {killed} killed for memory, {retried} retried, {done} done{unfinished}.",
            paint(Style::Bold, format!("Array {array} has")),
            counted(self.elements, "element")
        )?;
        self.peaks_mb.sort_unstable();
        if let (Some(&least), Some(&most)) = (self.peaks_mb.first(), self.peaks_mb.last()) {
            let (count, median) = (self.peaks_mb.len(), self.peaks_mb[self.peaks_mb.len() / 2]);
            writeln!(
                out,
                "  Peaks of {}: from {} to {}, with a median of {}.",
                counted(count as u64, "element"),
                size(least),
                size(most),
                size(median)
            )?;
        }
        if let Some(mb) = self.next_mb.filter(|_| killed > 0 || !self.peaks_mb.is_empty()) {
            writeln!(
                out,
                "  Next time, try --mem={}. That is an estimate, for the element that needs most so far.",
                size(mb)
            )?;
        }
        if self.unknown > 0 {
            let elements = counted(self.unknown, "element");
            writeln!(out, "  For {elements}, it is not known whether a process was killed.")?;
        }
        writeln!(out)
    }
}

pub fn write_recent(out: &mut impl Write, answers: &[Answer], days: u32) -> io::Result<()> {
    if answers.is_empty() {
        return writeln!(
            out,
            "Slurm's accounting shows no job of yours that ran out of memory in the last {days} days.\n\
             It can miss a kill. To check one job, run: oom-detect job ID"
        );
    }
    writeln!(out, "Your jobs that ran out of memory in the last {days} days:")?;
    let row = |answer: &Answer| {
        let run = answer.kill().map_or(answer.latest, |kill| &answer.runs[kill.run - 1]);
        let end = run.end.and_then(|end| jiff::Timestamp::from_second(end).ok());
        vec![
            run.output.id.to_string(),
            shown(run.output.name.as_encoded_bytes()),
            cell(end.map(|end| local_time(end, "%F %R"))),
            cell(run.mb_per_node.map(size)),
            cell(
                answer
                    .enough_mb()
                    .or(answer.advice().suggested_mb)
                    .map(|mb| format!("--mem={}", size(mb))),
            ),
            shown(answer.latest.state.word()),
        ]
    };
    table(
        out,
        ["JOB", "NAME", "ENDED", "HAD", "TRY", "STATE NOW"].map(String::from).into(),
        answers.iter().map(row),
    )?;
    writeln!(out, "The sizes to try are estimates. For a job's report, run: oom-detect job ID")
}
