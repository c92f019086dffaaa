//! One job's answer, as text or as JSON.

use super::answer::{Answer, Evidence, Kill};
use super::report::Report;
use crate::slurm::note::Note;
use crate::slurm::size;
use crate::terminal::{Style, paint, shown, shown_path};
use oomreport::Cause;
use serde::Serialize;
use std::io::{self, Write};

#[derive(Serialize)]
struct Object<'a> {
    job: &'a str,
    oom: Option<bool>,
    cause: Option<&'static str>,
    more_memory_helps: Option<bool>,
    suggested_mem_mb: Option<u64>,
    source: Option<&'static str>,
    state: Option<&'a str>,
    runs: usize,
    oom_run: Option<usize>,
}

pub fn json(out: &mut impl Write, evidence: &Evidence, answer: &Answer) -> io::Result<()> {
    let Evidence { runs, latest, .. } = evidence;
    let (oom, kill) = match answer {
        Answer::Kill(kill) => (Some(true), Some(kill)),
        Answer::NoKill(_) => (Some(false), None),
        Answer::CannotTell(_) => (None, None),
    };
    // The note has the same facts as the report, and needs no reading of sentences.
    let (cause, more_memory_helps, suggested_mem_mb, source) = match kill {
        Some(Kill { note: Some(it), .. }) => {
            (Some(it.cause), it.more_memory_helps, it.estimate_mb, Some("note"))
        }
        Some(Kill { report: Some(it), .. }) => {
            (Some(it.cause()), it.more_memory_helps(), it.suggested_mb(), Some("report"))
        }
        Some(_) => (Some(Cause::Unknown), None, None, Some("states")),
        None => (None, oom, None, None),
    };
    let object = Object {
        job: &latest.output.id,
        oom,
        cause: cause.map(Cause::word),
        more_memory_helps,
        suggested_mem_mb,
        source,
        state: Some(latest.state.as_str()).filter(|state| !state.is_empty()),
        runs: runs.len(),
        oom_run: kill.map(|kill| kill.run),
    };
    writeln!(out, "{}", serde_json::to_string(&object)?)
}

pub fn text(out: &mut impl Write, evidence: &Evidence, answer: &Answer) -> io::Result<()> {
    let Evidence { runs, latest, .. } = evidence;
    let state =
        Some(&latest.state).filter(|it| !it.is_empty()).map(|it| format!(" ({})", shown(it)));
    let job = format!("Job {}{}:", shown(&latest.output.id), state.unwrap_or_default());
    let job = paint(Style::Bold, job);
    let kill = match answer {
        Answer::NoKill(proof) => return writeln!(out, "{job} no kill for memory: {proof}."),
        Answer::CannotTell(reason) => return writeln!(out, "{job} cannot tell: {reason}."),
        Answer::Kill(kill) => kill,
    };
    let run = if runs.len() > 1 {
        format!(" in run {} of {}", kill.run, runs.len())
    } else {
        String::new()
    };
    let (source, lines) = match kill {
        Kill { report: Some(Report { file, lines }), .. } => (format!("the report in {}", shown_path(file)), lines.clone()),
        Kill { note: Some(note), .. } => ("the note in Slurm's accounting".into(), sentences(note)),
        Kill { steps, .. } => ("the states in Slurm's accounting".into(), vec![
            format!("{} ended OUT_OF_MEMORY.", shown(steps.join(", "))),
            "That does not show which limit was met. If it was the job's own, ask for more with --mem.".into(),
        ]),
    };
    writeln!(out, "{job} a process was killed for memory{run}. From {source}:")?;
    lines.iter().try_for_each(|line| writeln!(out, "  {line}"))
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
        _ => format!("It is not known what ran out{on}."),
    };
    let advice = match (&note.option_to_try, note.more_memory_helps) {
        (Some(option), _) => Some(format!("Try {option}. That is an estimate.")),
        (None, Some(true)) => Some("It needs more memory, and no size to try is known.".into()),
        (None, Some(false)) => Some("A larger request would not help.".into()),
        (None, None) => None,
    };
    let retry = note.retry.as_deref().and_then(crate::epilog::Outcome::parse);
    let retry = retry.map(|it| it.line().text.trim_start_matches("oom-detect: ").into());
    [Some(cause), advice, retry].into_iter().flatten().collect()
}
