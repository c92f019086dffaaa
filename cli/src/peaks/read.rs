//! Reads the files of `peaks=`, or the user's own history.

use crate::args::Peaks;
use crate::filter::{Filter, Subject};
use crate::input::files;
use crate::recent::Recent;
use crate::terminal::{counted, shown, shown_path, warn};
use indexmap::IndexMap;
use oom_detect_monitor::sizing::{History, state_folder};
use oomparse::MAX_LINE;
use oomreport::PeakRecord;
use std::io::{self, BufRead, BufReader, Read};

/// So many damaged lines are named one by one, per file.
const MAX_WARNINGS: u64 = 5;
/// So many jobs can wait for more lines of their steps.
const MAX_OPEN_JOBS: usize = 50_000;

#[derive(Default)]
pub struct Outcome {
    pub has_failed: bool,
    pub damaged: u64,
    pub found: u64,
    is_own_history: bool,
}

struct Reader<'a> {
    filter: &'a Filter,
    take: &'a mut dyn FnMut(&PeakRecord),
    seen: Recent<bool>,
    /// On a node with no step that lasts, each step has a line. They become one, by job, run and node.
    open_jobs: IndexMap<(u32, Option<u32>, String), PeakRecord>,
    undecided: u64,
    outcome: Outcome,
}

/// Names each problem, and goes on.
pub fn read(args: &Peaks, take: &mut dyn FnMut(&PeakRecord)) -> Outcome {
    let paths = files::expanded(&args.files);
    let seen = Recent::for_inputs(paths.len());
    let mut reader = Reader {
        filter: &args.filter,
        take,
        seen,
        open_jobs: IndexMap::new(),
        undecided: 0,
        outcome: Outcome::default(),
    };
    if args.files.is_empty() {
        reader.outcome.is_own_history = true;
        reader.read_the_history();
    }
    for path in paths {
        let name = files::name(&path);
        if let Err(error) =
            files::open_as_text(&path).and_then(|text| reader.read_file(text, &name))
        {
            warn(format_args!("cannot read {name}: {error}"));
            reader.outcome.has_failed = true;
        }
    }
    reader.close_jobs(reader.open_jobs.len());
    if reader.undecided > 0 {
        warn(format_args!(
            "left out {} without what a filter asks about",
            counted(reader.undecided, "line")
        ));
    }
    reader.outcome
}

/// `None` for a record of a kill, whose file can be in the same folder.
fn parse(line: &[u8]) -> Result<Option<PeakRecord>, String> {
    let text = str::from_utf8(line).map_err(|_| "it is not UTF-8")?;
    match serde_json::from_str::<PeakRecord>(text) {
        Ok(peak) if peak.schema == 1 => Ok(Some(peak)),
        Ok(peak) => Err(format!("it has schema {}, which needs a later release", peak.schema)),
        Err(_) if text.contains("\"cause\":") && !text.contains("\"peak_kb\":") => Ok(None),
        Err(error) if error.is_eof() => Err("it is cut short".into()),
        Err(error) => Err(shown(error.to_string().replace(" line 1 ", " "))),
    }
}

impl Reader<'_> {
    fn read_the_history(&mut self) {
        let Some(folder) = state_folder() else { return };
        let mut complain = |text: String| {
            warn(text);
            self.outcome.has_failed = true;
        };
        let all = History::all(&folder)
            .map_err(|error| complain(format!("cannot read {}: {error}", shown_path(&folder))));
        let read = |history: History| {
            history.read().map_err(|error| complain(history.cannot("read", &error))).ok()
        };
        let runs = Vec::from_iter(all.into_iter().flatten().filter_map(read).flatten());
        runs.into_iter().for_each(|run| self.add_unseen(run.peak));
    }

    fn read_file(&mut self, text: impl Read, name: &str) -> io::Result<()> {
        let (mut text, mut line, damaged_before) =
            (BufReader::with_capacity(1 << 16, text), Vec::new(), self.outcome.damaged);
        for number in 1u64.. {
            line.clear();
            let parsed = match text.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut line)? {
                0 => break,
                MAX_LINE if !line.ends_with(b"\n") => text
                    .skip_until(b'\n')
                    .map(|_| Err(format!("it is longer than {} KiB", MAX_LINE >> 10)))?,
                _ if line.trim_ascii().is_empty() => continue,
                _ => parse(&line),
            };
            match parsed {
                Ok(peak) => peak.into_iter().for_each(|peak| self.add(peak)),
                Err(reason) => {
                    (self.outcome.has_failed, self.outcome.damaged) =
                        (true, self.outcome.damaged + 1);
                    if self.outcome.damaged - damaged_before <= MAX_WARNINGS {
                        warn(format_args!("{name}: skipped line {number}: {reason}"));
                    }
                }
            }
        }
        if let damaged @ 1.. = self.outcome.damaged - damaged_before {
            warn(format_args!("{name}: skipped {} in all", counted(damaged, "damaged line")));
        }
        Ok(())
    }

    fn add(&mut self, peak: PeakRecord) {
        if self.seen.is_new((
            peak.job,
            &peak.node,
            &peak.step,
            peak.restarts,
            peak.time,
            peak.peak_kb,
        )) {
            self.add_unseen(peak);
        }
    }

    fn add_unseen(&mut self, peak: PeakRecord) {
        self.outcome.found += 1;
        match self.filter.admits(&Subject::of_peak(&peak)) {
            Ok(true) if peak.step.is_none() => (self.take)(&peak),
            Ok(true) => {
                let key = (peak.job, peak.restarts, peak.node.clone());
                self.open_jobs.entry(key).and_modify(|job| merge(job, &peak)).or_insert(peak);
                self.close_jobs(if self.open_jobs.len() > MAX_OPEN_JOBS {
                    MAX_OPEN_JOBS / 2
                } else {
                    0
                });
            }
            Ok(false) => {}
            Err(_) => self.undecided += 1,
        }
    }

    /// The oldest.
    fn close_jobs(&mut self, count: usize) {
        if count > 0 {
            self.open_jobs.drain(..count).for_each(|(_, job)| (self.take)(&job));
        }
    }
}

/// The job had its memory from the first step's start to the last one's end.
fn merge(job: &mut PeakRecord, step: &PeakRecord) {
    let start = |it: &PeakRecord| it.time?.as_second().checked_sub_unsigned(it.run_time_s?);
    let start = start(job).into_iter().chain(start(step)).min();
    job.time = job.time.max(step.time);
    job.run_time_s =
        job.time.zip(start).map(|(end, start)| end.as_second().abs_diff(start)).or(job.run_time_s);
    (job.peak_kb, job.kills) = (job.peak_kb.max(step.peak_kb), job.kills.max(step.kills));
    job.least_kb = job.least_kb.max(step.least_kb);
    job.files_kb = job.files_kb.max(step.files_kb);
    job.spare_kb = job.spare_kb.max(step.spare_kb);
    job.slowed_down = job.slowed_down.max(step.slowed_down);
    job.succeeded = job.succeeded.min(step.succeeded);
}

pub fn nothing_found(outcome: &Outcome) -> String {
    match outcome.found {
        0 if outcome.has_failed => "No peak could be read.".into(),
        0 if outcome.is_own_history => {
            "Your history is empty. `sbatch --oom-size` and `oom-detect run --size` add to it."
                .into()
        }
        0 => "No peaks found. The plugin writes them to the file of its argument peaks=.".into(),
        found => format!("No peaks match the filters, of {} found.", counted(found, "line")),
    }
}
