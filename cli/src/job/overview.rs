//! The elements of an array, at a glance.

use super::answer::{Answer, Verdict};
use super::print::{outcome, size};
use crate::terminal::{BOLD, cell, counted, paint, shown, table};
use indexmap::IndexMap;
use oomreport::Need;
use oomslurm::{JobId, State};
use std::io::{self, Write};

const MAX_RANGES: usize = 6;

/// An array can have a million elements, so their answers are not kept.
#[derive(Default)]
pub struct ArrayOverview {
    elements: u64,
    killed: u64,
    retried: u64,
    done: u64,
    unfinished: u64,
    /// They have ended, and nothing shows whether they had a kill.
    unknown: u64,
    has_a_short_run: bool,
    peaks_mb: Vec<u64>,
    need: Need,
    /// By their state and their outcome.
    groups: IndexMap<(String, &'static str), Group>,
}

#[derive(Default)]
struct Group {
    elements: u64,
    indexes: Vec<u32>,
    /// Slurm's own list of elements that have not started.
    waiting: Option<String>,
    had_mb: Option<u64>,
    peak_mb: Option<u64>,
}

impl ArrayOverview {
    pub fn add(&mut self, answer: &Answer) {
        let (latest, count) = (answer.latest, answer.latest.output.id.count());
        let is_killed = answer.kill().is_some();
        self.elements += count;
        self.killed += u64::from(is_killed);
        self.retried +=
            u64::from(is_killed && (latest.state == State::Requeued || answer.runs.len() > 1));
        self.done += u64::from(answer.is_done());
        if latest.state.is_active() {
            self.unfinished += count;
        } else if matches!(answer.verdict, Verdict::CannotTell(_)) {
            self.unknown += count;
        }
        self.has_a_short_run |= answer.short_run().is_some();
        self.peaks_mb.extend(answer.peak_mb().filter(|_| answer.is_done()));
        self.need = self.need.and(answer.need().settled());

        let group = self.groups.entry((shown(latest.state.word()), outcome(answer))).or_default();
        group.elements += count;
        group.had_mb = group.had_mb.max(latest.mb_per_node);
        group.peak_mb = group.peak_mb.max(answer.peak_mb());
        match &latest.output.id {
            JobId::Element { index, .. } => group.indexes.push(*index),
            JobId::Elements { text, .. } => group.waiting = Some(text.clone()),
            _ => {}
        }
    }

    pub fn write(mut self, out: &mut impl Write, array: u32) -> io::Result<()> {
        let Self { killed, retried, done, unfinished, .. } = self;
        let unfinished =
            if unfinished > 0 { format!(", {unfinished} not ended yet") } else { String::new() };
        writeln!(
            out,
            "{} {}: {killed} killed for memory, {retried} retried, {done} done{unfinished}.",
            paint(BOLD, format!("Array {array} has")),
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
        match self.need.size_per_node() {
            Some(advice) if self.has_a_short_run || !self.peaks_mb.is_empty() => writeln!(
                out,
                "  Next time, try {}. That is an estimate, for the element that needs most so far.",
                advice.option
            )?,
            None if self.has_a_short_run => {
                writeln!(out, "  No size is known that would help all elements.")?;
            }
            _ => {}
        }
        if self.unknown > 0 {
            let elements = counted(self.unknown, "element");
            writeln!(out, "  For {elements}, it is not known whether a process was killed.")?;
        }
        writeln!(out)?;
        self.groups.values_mut().for_each(|group| group.indexes.sort_unstable());
        let rows = self.groups.iter().map(|((state, outcome), group)| {
            let [had, peak] = [group.had_mb, group.peak_mb].map(|mb| cell(mb.map(size)));
            vec![
                group.elements.to_string(),
                state.clone(),
                (*outcome).into(),
                had,
                peak,
                group.list(),
            ]
        });
        let head = ["COUNT", "STATE", "MEMORY", "HAD", "LARGEST PEAK", "ELEMENTS"];
        table(out, head.map(String::from).into(), rows)?;
        writeln!(out, "For an element's report, run: oom-detect job {array}_INDEX")
    }
}

impl Group {
    /// Such as `1-4,7,...`.
    fn list(&self) -> String {
        let runs =
            self.indexes.chunk_by(|before, after| before + 1 == *after).map(|run| match run {
                [first, .., last] => format!("{first}-{last}"),
                _ => run[0].to_string(),
            });
        let mut ranges = Vec::from_iter(runs.chain(self.waiting.clone()).take(MAX_RANGES + 1));
        ranges.iter_mut().skip(MAX_RANGES).for_each(|rest| *rest = "...".into());
        ranges.join(",")
    }
}
