//! Reads what a user has in hand: a job's output, or what `seff` and `sacct` print. None of it names a victim for a record.

mod lines;
mod pasted;
mod sacct;
mod seff;
mod sightings;
mod signs;
mod tools;
mod unknown;
mod usage;

pub use lines::MarkedLines;
pub use sightings::Sightings;
pub use signs::Kind;

use lines::Marks;
use oomreport::Report;
use sacct::Sacct;
use seff::Seff;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::sync::LazyLock;
use tools::Tools;
use unknown::UnknownLines;
use usage::Usage;

/// So many jobs of a table are described, those with the strongest signs first.
const MAX_JOBS: usize = 10;

pub static MARKS: LazyLock<Marks> = LazyLock::new(|| Marks::new(marks()));

/// Those of the table come first, in its order.
fn marks() -> impl Iterator<Item = &'static str> {
    let of_signs = signs::SIGNS.iter().flat_map(|sign| sign.marks);
    of_signs
        .chain(&Report::MARKS)
        .chain(&seff::MARKS)
        .chain(&sacct::MARKS)
        .copied()
        .chain(sightings::BLOCK_STARTS.map(|(words, _)| words))
        .chain(tools::marks())
}

#[derive(Default)]
pub struct Reading {
    pub report: Report,
    pub sightings: Sightings,
    tools: Tools,
    pub unknown: UnknownLines,
    seff: Seff,
    sacct: Sacct,
    /// Each with the command that printed it.
    jobs: Vec<(Usage, &'static str)>,
    jobs_left_out: u64,
}

impl Reading {
    pub fn of_file(file: &Path) -> io::Result<Self> {
        // Opening a pipe would wait for a writer.
        if !file.metadata()?.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        let mut input = BufReader::with_capacity(1 << 20, File::open(file)?);
        let (mut reading, mut lines) = (Self::default(), MarkedLines::default());
        while let chunk @ [_, ..] = input.fill_buf()? {
            lines.feed(chunk, &MARKS.places(chunk), &mut |line| reading.add(line));
            input.consume(input.buffer().len());
        }
        lines.finish(&mut |line| reading.add(line));
        Ok(reading)
    }

    /// Returns whether it wants the next line, even if that has no mark.
    pub fn add(&mut self, line: &[u8]) -> bool {
        let line = pasted::plain(line);
        let unquoted = pasted::unquoted(&line);
        let bare = unquoted.trim_start_matches([' ', '\t', '>']);
        if self.report.add(bare) {
            return false;
        }
        if !self.sightings.add(bare) && self.sightings.is_empty() {
            self.unknown.add(bare);
        }
        self.tools.add(bare);
        let (of_seff, of_sacct) = (self.seff.add(bare), self.sacct.add(unquoted));
        self.keep(of_seff, of_sacct);
        self.sacct.is_in_a_table() || self.sightings.wants_the_next_line()
    }

    fn keep(&mut self, of_seff: Option<Usage>, of_sacct: Option<Usage>) {
        for mut job in
            of_seff.map(|it| (it, "seff")).into_iter().chain(of_sacct.map(|it| (it, "sacct")))
        {
            if let Some(place) =
                self.jobs.iter().position(|(other, _)| other.is_the_same_run(&job.0))
            {
                let (known, source) = self.jobs.remove(place);
                let source = if known.used_kb.is_some() { source } else { job.1 };
                job = (known.and(job.0), source);
            }
            let place = self.jobs.partition_point(|(other, _)| other.kind() <= job.0.kind());
            self.jobs.insert(place, job);
            self.jobs_left_out += self.jobs.drain(MAX_JOBS.min(self.jobs.len())..).count() as u64;
        }
    }

    /// What the text of this name shows, and the next step. `None` if it has no sign of anything.
    pub fn describe(&mut self, name: &str) -> Option<String> {
        let (of_seff, of_sacct) = (self.seff.finish(), self.sacct.finish());
        self.keep(of_seff, of_sacct);
        let report = [self.report.lines(), self.report.peak_lines()].concat().join("\n");
        if self.report.has_victim() {
            return Some(format!(
                "{name} shows a kill for memory, with oom-detect's own report:\n{report}"
            ));
        }
        let in_a_table = self.jobs.first().map(|(job, _)| job.kind());
        let mut paragraphs = self.sightings.describe(name, in_a_table);
        // A script can print its own state, and that says less than any sign.
        let adds_something = |job: &Usage| {
            job.kind() < Kind::Harmless
                || job.used_kb.is_some()
                || self.sightings.strongest().is_none()
        };
        paragraphs.extend(
            self.jobs
                .iter()
                .filter(|(job, _)| adds_something(job))
                .map(|(job, source)| job.describe(name, source)),
        );
        paragraphs.extend(
            (self.jobs_left_out > 0)
                .then(|| vec![format!("Other jobs in it: {}.", self.jobs_left_out)]),
        );
        paragraphs.extend((!report.is_empty()).then(|| {
            vec![format!("{name} has these lines of oom-detect, and no report of a kill:"), report]
        }));
        let strongest =
            self.sightings.strongest().map(|sign| sign.kind).into_iter().chain(in_a_table).min();
        let job = self
            .sightings
            .jobs()
            .chain(self.jobs.iter().map(|(job, _)| job.job.as_str()))
            .find(|id| !id.is_empty())
            .unwrap_or("ID");
        let is_about_the_request = self
            .sightings
            .strongest()
            .is_none_or(|sign| sign.kind == Kind::Refused || sign.more_memory_helps != Some(false));
        if strongest.is_some_and(|kind| !matches!(kind, Kind::OtherEnd | Kind::Harmless))
            && is_about_the_request
        {
            paragraphs.extend(self.tools.places().map(|line| vec![line]));
        }
        paragraphs.extend(strongest.and_then(|kind| next_step(kind, job)).map(|line| vec![line]));
        paragraphs
            .iter()
            .map(|lines| lines.join("\n  "))
            .reduce(|text, paragraph| text + "\n" + &paragraph)
    }
}

fn next_step(strongest: Kind, job: &str) -> Option<String> {
    match strongest {
        Kind::SlurmsKill => Some(format!(
            "To learn more, run: oom-detect job {job}\nAn admin can find the process with oom-detect explain, in the node's kernel log."
        )),
        Kind::Unproven | Kind::LostWorker => Some(format!(
            "To settle it, run: oom-detect job {job}\nOr look for OUT_OF_MEMORY in: sacct -j {job} -o JobID,State%20,ReqMem,MaxRSS"
        )),
        Kind::Harmless => Some(format!(
            "To see whether a process was killed for memory, run: oom-detect job {job}"
        )),
        Kind::OthersKill | Kind::Refused | Kind::Failure | Kind::OtherEnd => None,
    }
}
