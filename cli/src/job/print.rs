//! One job's answer, as text or as JSON.

use super::answer::{Answer, Kill, Shortfall, Verdict};
use crate::job_output::Kind;
use crate::terminal::{BOLD, paint, shown, shown_path};
use oomreport::{Cause, Outcome, Shortage, Size};
use oomslurm::note::Note;
use serde::Serialize;
use std::io::{self, Write};

#[derive(Serialize)]
struct Object<'a> {
    job: String,
    oom: Option<bool>,
    cause: Option<&'static str>,
    more_memory_helps: Option<bool>,
    suggested_mem_mb: Option<u64>,
    source: Option<&'static str>,
    state: Option<&'a str>,
    runs: usize,
    oom_run: Option<usize>,
    failure: Option<&'static str>,
    peak_mem_mb: Option<u64>,
    files_mem_mb: Option<u64>,
    enough_mem_mb: Option<u64>,
    shortage: Option<&'static str>,
}

pub fn json(out: &mut impl Write, answer: &Answer) -> io::Result<()> {
    let advice = answer.advice();
    let object = Object {
        job: answer.latest.output.id.to_string(),
        oom: match answer.verdict {
            Verdict::Kill(_) => Some(true),
            Verdict::NoKill(_) => Some(false),
            Verdict::CannotTell(_) => None,
        },
        cause: advice.cause.map(Cause::word),
        more_memory_helps: advice.more_memory_helps,
        suggested_mem_mb: advice.suggested_mb,
        source: advice.source,
        state: Some(answer.latest.state.word()).filter(|state| !state.is_empty()),
        runs: answer.runs.len(),
        oom_run: answer.kill().map(|kill| kill.run),
        failure: answer
            .sightings
            .strongest()
            .filter(|sign| matches!(sign.kind, Kind::Refused | Kind::Failure | Kind::OtherEnd))
            .map(|sign| sign.word),
        peak_mem_mb: answer.peak_mb(),
        files_mem_mb: answer.files_mb(),
        enough_mem_mb: answer.enough_mb(),
        shortage: answer.shortfall.as_ref().map(|it| match it.kind {
            Shortage::SlowedDown => "slowed_down",
            Shortage::Warned => "warned",
        }),
    };
    writeln!(out, "{}", serde_json::to_string(&object)?)
}

pub fn text(out: &mut impl Write, answer: &Answer) -> io::Result<()> {
    let Answer { runs, latest, .. } = answer;
    let state =
        Some(latest.state.word()).filter(|it| !it.is_empty()).map(|it| format!(" ({})", shown(it)));
    let job = paint(BOLD, format!("Job {}{}:", latest.output.id, state.unwrap_or_default()));
    let signs = |known| answer.sightings.describe(&shown_path(&answer.file), known).concat();
    let (headline, lines) = match &answer.verdict {
        // Whatever sent a SIGKILL there, it was not the kernel's killer.
        Verdict::NoKill(proof)
            if answer.sightings.strongest().is_some_and(|it| it.kind >= Kind::Unproven) =>
        {
            ("no kill for memory.".into(), vec![proof.clone()])
        }
        Verdict::NoKill(proof) => {
            ("no kill for memory.".into(), [vec![proof.clone()], signs(None)].concat())
        }
        Verdict::CannotTell(reason) => (
            "cannot tell whether a process was killed for memory.".into(),
            [vec![reason.clone()], signs(None)].concat(),
        ),
        Verdict::Kill(kill) => {
            let run = if runs.len() > 1 {
                format!(" in run {} of {}", kill.run, runs.len())
            } else {
                String::new()
            };
            let (source, lines) = match &**kill {
                Kill { report: Some((file, report)), .. } => (format!("the report in {}", shown_path(file)), report.lines().into()),
                Kill { note: Some(note), .. } => ("the note in Slurm's accounting".into(), sentences(note)),
                Kill { steps, .. } if steps.is_empty() || answer.has_a_measured_kill() => ("Slurm's own lines".into(), signs(None)),
                Kill { steps, .. } => ("the states in Slurm's accounting".into(), vec![
                    format!("{} ended OUT_OF_MEMORY.", shown(steps.join(", "))),
                    "That does not show which limit was met. If it was the job's own, ask for more with --mem.".into(),
                ]),
            };
            (format!("a process was killed for memory{run}. From {source}:"), lines)
        }
    };
    writeln!(out, "{job} {headline}")?;
    lines.iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    if let Some(Shortfall { run, kind, file, report }) = &answer.shortfall {
        let who = if runs.len() > 1 { format!("Run {run}") } else { "It".into() };
        let event = match kind {
            Shortage::SlowedDown => "slowed down by its memory limit",
            Shortage::Warned => "requeued after a warning",
        };
        writeln!(out, "  {who} was {event}. From {}:", shown_path(file))?;
        report.lines().iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    }
    let peak = answer.report.peak_lines();
    // Whatever the last run was told, an earlier one can have shown that this is too little.
    let told_mb = answer.report.enough_mb();
    let is_overruled = answer.peak_mb().and(told_mb).is_some() && answer.enough_mb() != told_mb;
    let shown_lines = if answer.has_peak() { peak.len() - usize::from(is_overruled) } else { 0 };
    peak[..shown_lines].iter().try_for_each(|line| writeln!(out, "  {line}"))?;
    match answer.enough_mb().filter(|_| is_overruled) {
        Some(mb) => writeln!(
            out,
            "  Next time, try --mem={}. An earlier run needed more than this one held.",
            size(mb)
        ),
        None => Ok(()),
    }
}

/// In a word or two, for a table.
pub fn outcome(answer: &Answer) -> &'static str {
    match (&answer.verdict, answer.shortfall.as_ref().map(|it| it.kind)) {
        (Verdict::Kill(_), _) => "kill",
        (_, Some(Shortage::SlowedDown)) => "slowed down",
        (_, Some(Shortage::Warned)) => "warned",
        (Verdict::NoKill(_), None) => "no kill",
        (Verdict::CannotTell(_), None) => "unknown",
    }
}

pub fn size(mb: u64) -> String {
    Size::kb(mb.saturating_mul(1024)).exact()
}

fn sentences(note: &Note) -> Vec<String> {
    let of = note.limit_mb.map(|mb| format!(" of {}", size(mb))).unwrap_or_default();
    let on = note.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let cause = match note.cause {
        Cause::JobLimit => format!("The job reached its limit{of}{on}."),
        Cause::StepLimit => format!("A step reached its limit{of}{on}."),
        Cause::CgroupLimit => format!("A cgroup reached its limit{of}{on}."),
        Cause::Node => format!("The whole node's memory ran out{on}."),
        Cause::Numa => format!("The NUMA memory nodes that it could use ran out{on}."),
        Cause::Unknown => format!("It is not known what ran out{on}."),
    };
    let advice = match (&note.option_to_try, note.more_memory_helps) {
        (Some(option), _) if note.cause == Cause::StepLimit && note.estimate_mb.is_none() => {
            Some(format!("Try {option} for that srun. That is an estimate."))
        }
        (Some(option), _) => Some(format!("Try {option}. That is an estimate.")),
        (None, Some(true)) => Some("It needs more memory, and no size to try is known.".into()),
        (None, Some(false)) => Some("A larger request would not help.".into()),
        (None, None) => None,
    };
    [Some(cause), advice, note.retry.map(Outcome::sentence)].into_iter().flatten().collect()
}
