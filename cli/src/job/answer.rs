//! Whether a job had a kill, from the best evidence that is left.

use crate::job_output::{Kind, Reading, Sightings};
use crate::terminal::shown_path;
use oomreport::{Cause, Report, Shortage, kept_output};
use oomslurm::State;
use oomslurm::accounting::Run;
use oomslurm::note::Note;
use oomslurm::output::{Output, resolved};
use std::path::{Path, PathBuf};

pub struct Answer<'a> {
    /// Oldest first.
    pub runs: &'a [Run],
    pub latest: &'a Run,
    pub verdict: Verdict,
    /// The latest run that lacked memory and lost no process.
    pub shortfall: Option<Shortfall>,
    /// The last run's output, if it could be read and is the job's own.
    pub file: PathBuf,
    pub report: Report,
    pub sightings: Sightings,
}

pub enum Verdict {
    Kill(Box<Kill>),
    /// With what shows that.
    NoKill(String),
    /// With the reason.
    CannotTell(String),
}

/// The latest run with a kill. Where it has none of these, Slurm's own line in the output shows it.
pub struct Kill {
    /// It counts from 1.
    pub run: usize,
    pub report: Option<(PathBuf, Report)>,
    pub note: Option<Note>,
    /// The steps that ended OUT_OF_MEMORY.
    pub steps: Vec<String>,
}

pub struct Shortfall {
    /// It counts from 1.
    pub run: usize,
    pub kind: Shortage,
    pub file: PathBuf,
    pub report: Report,
}

/// What scripts need of a kill.
#[derive(Default)]
pub struct Advice {
    pub cause: Option<Cause>,
    pub more_memory_helps: Option<bool>,
    pub suggested_mb: Option<u64>,
    pub source: Option<&'static str>,
}

/// An error says why the file is no help.
fn read(file: &Path, job: &Output) -> Result<Reading, String> {
    let reading = Reading::of_file(file)
        .map_err(|error| format!("{} cannot be read: {error}", shown_path(file)))?;
    let ids = [job.id.to_string(), job.raw_id.to_string()];
    let is_its = |id: &str| ids.iter().any(|its| its == id);
    let named = Vec::from_iter(reading.report.jobs().chain(reading.sightings.jobs()));
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let has_its_id = name
        .split(|it: char| !it.is_ascii_digit() && it != '_')
        .any(|number| is_its(number.trim_matches('_')));
    let has_a_nameless_victim = reading.report.has_victim() && named.is_empty() && !has_its_id;
    if has_a_nameless_victim || !named.into_iter().all(is_its) {
        return Err(format!("what {} says may be about another job", shown_path(file)));
    }
    Ok(reading)
}

/// From the file that a retry has moved aside.
fn kept_report(run: &Run, number: usize) -> Option<(PathBuf, Report)> {
    let kept = kept_output(
        &resolved(run.output.stderr_file()),
        run.output.raw_id,
        number.try_into().ok()?,
    );
    let report = read(&kept, &run.output).ok()?.report;
    Some((kept, report))
}

impl<'a> Answer<'a> {
    /// `accounting_error` says why the runs are not from the accounting. `slurm_looks` is asked whether Slurm counts kills here.
    pub fn new(
        runs: &'a [Run],
        accounting_error: Option<&str>,
        slurm_looks: &dyn Fn() -> bool,
    ) -> Option<Self> {
        let latest = runs.last()?;
        let file = latest.output.stderr_file();
        let (Reading { report, sightings, .. }, no_output) = read(&file, &latest.output)
            .map_or_else(|error| (Reading::default(), Some(error)), |it| (it, None));
        let mut answer = Self {
            runs,
            latest,
            verdict: Verdict::CannotTell(String::new()),
            shortfall: None,
            file,
            report,
            sightings,
        };
        let reports = answer.reports();
        answer.shortfall = reports.iter().enumerate().rev().find_map(|(index, found)| {
            let (file, report) = found.clone()?;
            Some(Shortfall { run: index + 1, kind: report.shortage()?, file, report })
        });
        answer.verdict = match (answer.latest_kill(reports), accounting_error) {
            (Some(kill), _) => Verdict::Kill(kill.into()),
            (None, Some(error)) => Verdict::CannotTell(format!(
                "No report was found, and the accounting could not be used ({error})."
            )),
            (None, None) => answer.without_a_kill(no_output, slurm_looks),
        };
        Some(answer)
    }

    /// Each run's, as far as it is left.
    fn reports(&self) -> Vec<Option<(PathBuf, Report)>> {
        let mut reports =
            Vec::from_iter(self.runs.iter().zip(1..).map(|(run, number)| kept_report(run, number)));
        let first_without_a_file = reports.iter().rposition(Option::is_some).map_or(0, |it| it + 1);
        if let Some(index) = self.run_in_the_output(first_without_a_file) {
            reports[index].get_or_insert_with(|| (self.file.clone(), self.report.clone()));
        }
        reports
    }

    fn latest_kill(&self, reports: Vec<Option<(PathBuf, Report)>>) -> Option<Kill> {
        let of_slurm = self.sightings.strongest().is_some_and(|sign| sign.kind == Kind::SlurmsKill);
        self.runs.iter().zip(reports).enumerate().rev().find_map(|(index, (run, report))| {
            let has_the_output = report.as_ref().is_some_and(|(file, _)| *file == self.file);
            let report = report.filter(|(_, it)| it.has_victim());
            let is_kill = report.is_some() || run.shows_a_kill() || (has_the_output && of_slurm);
            is_kill.then(|| Kill {
                run: index + 1,
                report,
                note: run.note(),
                steps: run.out_of_memory(),
            })
        })
    }

    /// Which run the output's report belongs to, from `first` on. With `--open-mode=append`, one file has all runs.
    fn run_in_the_output(&self, first: usize) -> Option<usize> {
        let report = &self.report;
        let last_started = self.runs.iter().rposition(|run| run.state != State::Pending)?;
        let first = first.max(report.follows_another_run().into());
        let limits =
            report.limit_mb().filter(|&mb| self.runs.iter().any(|it| it.mb_per_node == Some(mb)));
        let is_it =
            |run: &Run| run.shows_a_kill() && limits.is_none_or(|mb| run.mb_per_node == Some(mb));
        let with_a_kill = || self.runs.iter().rposition(is_it).filter(|&index| index >= first);
        let is_earlier = report.is_of_an_earlier_run() && last_started + 1 == self.runs.len();
        let by_its_end = last_started.saturating_sub(is_earlier.into());
        let named = report.run().map(|run| run.saturating_sub(1));
        let index = named.or_else(|| report.shortage().is_none().then(with_a_kill).flatten());
        Some(index.unwrap_or(by_its_end).min(last_started))
    }

    /// "No kill" needs evidence that somebody watched the job. A node may lack the plugin, so its silence is none.
    fn without_a_kill(&self, no_output: Option<String>, slurm_looks: &dyn Fn() -> bool) -> Verdict {
        let Self { runs, latest, .. } = self;
        let reason = if latest.state.is_active() {
            "It has not ended yet. So far there is no sign of a kill.".into()
        } else if !latest.state.has_ended_in_order() {
            "There is no sign of a kill, but its node may not have reported everything.".into()
        } else if runs.len() == 1 && latest.steps.is_empty() && latest.output.node.is_empty() {
            return Verdict::NoKill("It never ran.".into());
        } else if runs.len() == 1 && self.report.enough_mb().is_some() {
            return Verdict::NoKill("oom-detect watched it to its end.".into());
        } else if let Some(error) = no_output {
            format!("No step ended OUT_OF_MEMORY, but Slurm can miss a kill, and {error}.")
        } else if runs.iter().any(Run::may_hide_a_kill) {
            "No step ended OUT_OF_MEMORY, and the output has no report. But Slurm can miss a kill among several tasks, \
             and nothing shows that the plugin watched them."
                .into()
        } else if runs.iter().any(|run| run.steps.is_empty()) || !slurm_looks() {
            "The output has no report, but nothing shows that Slurm or the plugin watched the job's memory.".into()
        } else {
            return Verdict::NoKill(
                "Slurm counted none in any of its steps, and the output has no report.".into(),
            );
        };
        Verdict::CannotTell(reason)
    }

    pub fn kill(&self) -> Option<&Kill> {
        if let Verdict::Kill(kill) = &self.verdict { Some(kill) } else { None }
    }

    /// Whether the output's peak is that of the job's last run.
    pub fn has_peak(&self) -> bool {
        self.latest.state.has_ended_in_order() && !self.report.peak_lines().is_empty()
    }

    /// With several nodes, the output has only that of one.
    pub fn peak_mb(&self) -> Option<u64> {
        self.report
            .peak_mb()
            .filter(|_| self.has_peak() && self.latest.node_count.is_none_or(|nodes| nodes == 1))
    }

    pub fn files_mb(&self) -> Option<u64> {
        self.peak_mb().and(self.report.files_mb())
    }

    pub fn advice(&self) -> Advice {
        let sign = self.sightings.strongest();
        let more_memory_helps = sign.and_then(|sign| sign.more_memory_helps);
        let Some(kill) = self.kill() else {
            let suggested_mb = self.shortfall.as_ref().and_then(|it| it.report.suggested_mb());
            return match self.shortfall {
                Some(_) => Advice {
                    more_memory_helps: Some(true),
                    suggested_mb,
                    source: Some("report"),
                    cause: None,
                },
                None => Advice { more_memory_helps, ..Advice::default() },
            };
        };
        // The note has the same facts as the report, and needs no reading of sentences.
        let (cause, more_memory_helps, suggested_mb, source) = match kill {
            Kill { note: Some(it), .. } => (it.cause, it.more_memory_helps, it.estimate_mb, "note"),
            Kill { report: Some((_, it)), .. } => {
                (it.cause(), it.more_memory_helps(), it.suggested_mb(), "report")
            }
            _ if self.has_a_measured_kill() => {
                (Cause::Unknown, more_memory_helps, self.sightings.suggested_mb(), "output")
            }
            Kill { steps, .. } => {
                (Cause::Unknown, None, None, if steps.is_empty() { "output" } else { "states" })
            }
        };
        // A size for a step's own limit must never lower the job's.
        let had_mb = self.runs[kill.run - 1].mb_per_node;
        let is_more = |&mb: &u64| {
            cause != Cause::StepLimit || source == "report" || had_mb.is_some_and(|had| mb > had)
        };
        Advice {
            cause: Some(cause),
            more_memory_helps,
            suggested_mb: suggested_mb.filter(is_more),
            source: Some(source),
        }
    }

    /// Whether Slurm's own line in the output says more than the state does.
    pub fn has_a_measured_kill(&self) -> bool {
        self.sightings
            .strongest()
            .is_some_and(|sign| sign.kind == Kind::SlurmsKill && sign.more_memory_helps.is_some())
    }
}
