//! Whether a job had a kill, from the best evidence that is left.

use super::report::{self, Found, Report};
use crate::slurm::accounting::Run;
use crate::slurm::note::Note;
use crate::slurm::output::resolved;
use crate::terminal::shown_path;
use oomwatch::handoff::kept_output;

/// In any other state the job goes on, or its node may not have told all.
const FINAL_STATES: [&str; 6] =
    ["COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED", "DEADLINE"];

pub enum Answer {
    Kill(Kill),
    /// With what shows that.
    NoKill(String),
    /// With the reason.
    CannotTell(String),
}

/// The latest run with a kill. It has at least one of the three kinds of evidence.
pub struct Kill {
    /// It counts from 1.
    pub run: usize,
    pub report: Option<Report>,
    pub note: Option<Note>,
    /// The steps that ended OUT_OF_MEMORY.
    pub steps: Vec<String>,
}

pub struct Evidence<'a> {
    /// Oldest first.
    pub runs: &'a [Run],
    pub latest: &'a Run,
    /// Why the runs are not from the accounting.
    pub accounting_error: Option<&'a str>,
    /// The site's epilog would have left a note by now.
    pub would_have_a_note: bool,
}

impl Evidence<'_> {
    pub fn answer(&self) -> Answer {
        let latest = self.latest;
        let file = latest.output.stderr_file();
        let (mut shared_report, no_output) = match report::search(&file, &latest.output) {
            Ok(Found::Report(report)) => (Some(report), None),
            Ok(Found::NoReport) => (None, None),
            Ok(Found::Unclear) => {
                (None, Some("it has a report, which may be another job's".into()))
            }
            Err(error) => (None, Some(error.to_string())),
        };
        let has_shown_kill = self.runs.iter().any(Run::shows_a_kill);
        for (index, run) in self.runs.iter().enumerate().rev() {
            // With --open-mode=append, one file has the reports of all runs.
            let may_be_its = |_: &mut Report| run.shows_a_kill() || !has_shown_kill;
            let report = kept_report(run, index + 1).or_else(|| shared_report.take_if(may_be_its));
            if report.is_some() || run.shows_a_kill() {
                let steps = run.out_of_memory().into_iter().map(String::from).collect();
                return Answer::Kill(Kill { run: index + 1, report, note: run.note(), steps });
            }
        }
        let no_output = no_output.map(|error| format!("{}: {error}", shown_path(&file)));
        self.without_a_kill(latest, &shown_path(&file), no_output)
    }

    /// Slurm's states can miss a kill, and a step's report can go to another file.
    fn without_a_kill(&self, latest: &Run, file: &str, no_output: Option<String>) -> Answer {
        const STATES: &str = "no step ended OUT_OF_MEMORY";
        if let Some(error) = self.accounting_error {
            Answer::CannotTell(format!(
                "no report was found, and the accounting is no help ({error})"
            ))
        } else if !FINAL_STATES.contains(&latest.state.as_str()) {
            Answer::CannotTell(
                "nothing shows one, but the job has not ended, or not in the usual way".into(),
            )
        } else if latest.steps.is_empty()
            && matches!(latest.output.node.as_str(), "" | "None assigned")
        {
            Answer::NoKill("it never ran".into())
        } else if self.would_have_a_note {
            Answer::NoKill(format!("{STATES}, and the epilog left no note"))
        } else if let Some(error) = no_output {
            Answer::CannotTell(format!(
                "{STATES}, but Slurm can miss a kill, and the output is no help ({error})"
            ))
        } else if self.runs.iter().any(|run| run.may_hide_a_kill) {
            Answer::CannotTell(format!(
                "{STATES}, and {file} has no report. But Slurm can miss a kill among several tasks, \
                 and their report can be in another file"
            ))
        } else {
            Answer::NoKill(format!("{STATES}, and {file} has no report"))
        }
    }
}

/// From the file that a retry has moved aside.
fn kept_report(run: &Run, number: usize) -> Option<Report> {
    let file = resolved(run.output.stderr_file());
    let kept = kept_output(&file, run.output.raw_id, number.try_into().ok()?);
    match report::search(&kept, &run.output) {
        Ok(Found::Report(report)) => Some(report),
        _ => None,
    }
}
