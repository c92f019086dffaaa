//! The lines that say who died.

use crate::cause::on_node;
use crate::line::mask_mem_options;
use crate::span::Span;
use crate::{Line, Record, Role, Victim};

/// Starts the line that holds only while the job runs.
pub(crate) const IF_IT_HANGS: &str = "The job may hang now.";

fn pid(record: &Record) -> String {
    record.pid.map_or("?".into(), |pid| pid.to_string())
}

pub(crate) fn fixed_lines(record: &Record) -> Vec<Line> {
    let comm = record.comm.as_deref().unwrap_or("?");
    let (who, unknown) = match record.task {
        Some(task) => (format!("task{task}"), ""),
        None => (format!("pid {}", pid(record)), " (task id unknown)"),
    };
    let size = |label, kb: Option<u64>| {
        kb.filter(|&kb| kb > 0).map(|kb| format!(" {label}: {}M", kb / 1024)).unwrap_or_default()
    };
    let sizes = size("VmSize", record.total_vm_kb) + &size("RSS", record.rss_kb);
    let mut lines =
        vec![Line::fixed(format!("{who}: [{comm}]{unknown} terminated by OOM killer."))];
    lines.extend((!sizes.is_empty()).then(|| Line::fixed(format!("{who}:{sizes}"))));
    lines
}

pub(crate) fn describe(victim: &Victim) -> String {
    let Victim { record, facts } = victim;
    let on = on_node(record);
    let who = match record.pid {
        Some(pid) => format!("pid {pid}{on}"),
        None if facts.uncounted => format!("At least one process{on} (pid ?)"),
        None => format!("A process{on} (pid ?)"),
    };
    let task = record.task.map(|task| match record.step.as_deref() {
        Some("batch") => "the batch script".into(),
        _ => format!("task {task}"),
    });
    let step =
        record.job_name().zip(record.step.as_ref()).map(|(job, step)| format!("step {job}.{step}"));
    let mut text = match (task, record.role, step) {
        (None, _, Some(step)) if record.is_slurmstepd() => {
            format!("{who} was slurmstepd, the part of Slurm that runs {step}.")
        }
        (Some(task), Some(Role::Task), _) => format!("{who} was {task} itself."),
        (Some(task), Some(Role::Child), _) => format!("{who} was a child of {task}."),
        (Some(task), None, Some(step)) => format!("{who} belonged to {task} of {step}."),
        (Some(task), None, None) => format!("{who} belonged to {task}."),
        (None, _, Some(step)) => format!("{who} belonged to {step}."),
        (None, _, None) => match &record.cgroup {
            Some(cgroup) => format!("{who} was in the cgroup {cgroup}."),
            None => format!("{who} is not tied to a job by the log."),
        },
    };
    match facts.group.map(|group| group.first_pid) {
        Some(Some(first)) => {
            text += &format!(" It went with pid {first}, the first victim (memory.oom.group).");
        }
        Some(None) => text += " It went with an earlier victim (memory.oom.group).",
        None if facts.uncounted => text += " Its whole cgroup went with it (memory.oom.group).",
        None if facts.unconfirmed => text += " The log shows that it was chosen, but not the kill.",
        None => {}
    }
    let command = record.command.as_ref().map(|it| has_run(it, record.rank, record.run_time_ms));
    text + &command.unwrap_or_default()
}

pub(crate) fn has_run(command: &str, rank: Option<u32>, run_time_ms: Option<u64>) -> String {
    let rank = rank.map(|rank| format!(" as rank {rank}")).unwrap_or_default();
    let time = run_time_ms.map(|ms| format!(" for {}", Span(ms))).unwrap_or_default();
    format!(" It had run `{}`{rank}{time}.", mask_mem_options(command))
}

/// What the loss can do to a step that goes on without the victim.
pub(crate) fn outlook(Victim { record, facts }: &Victim) -> Vec<Line> {
    let goes_on = record.role == Some(Role::Child) && facts.group.is_none() && !facts.ends_step;
    let results = "Only that process was killed, so the job's results may be incomplete.";
    let hang = record.job_name().filter(|_| facts.may_hang && (goes_on || record.is_slurmstepd()));
    let hang = hang.map(|job| format!("{IF_IT_HANGS} If it does, run `scancel {job}`."));
    [goes_on.then(|| results.into()), hang].into_iter().flatten().map(Line::note).collect()
}
