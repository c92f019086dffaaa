//! What `sacct` says of a job's runs.

use crate::note::Note;
use crate::output::Output;
use crate::table::{Row, Table, tres};
use crate::{Client, HostList, JobId, State};
use std::collections::HashMap;

/// None of these is the user's text.
const STATES: [&str; 13] = [
    "JobIDRaw",
    "JobID",
    "UID",
    "State",
    "ExitCode",
    "Start",
    "End",
    "NTasks",
    "NNodes",
    "NodeList",
    "AllocTRES",
    "SystemComment",
    "AdminComment",
];
const NAMES: [&str; 3] = ["JobName", "User", "WorkDir"];
/// They are new in Slurm 24.05.
const FILES: [&str; 2] = ["StdOut", "StdErr"];

/// A job that was requeued has several.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub state: State,
    pub uid: Option<u32>,
    /// In seconds since 1970.
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub node_count: Option<u64>,
    /// Its mean over the job's nodes.
    pub mb_per_node: Option<u64>,
    pub system_comment: String,
    pub admin_comment: String,
    pub steps: Vec<StepRun>,
    pub output: Output,
}

#[derive(Clone, Debug)]
pub struct StepRun {
    /// Such as `12.batch`.
    pub id: String,
    pub state: State,
    pub signal: Option<u8>,
    pub has_several_tasks_on_a_node: bool,
}

impl Run {
    pub fn note(&self) -> Option<Note> {
        Note::find(&self.system_comment).or_else(|| Note::find(&self.admin_comment))
    }

    /// The steps in which Slurm saw a kill, or else the job if it saw one there.
    pub fn out_of_memory(&self) -> Vec<String> {
        let steps = self.steps.iter().filter(|step| step.state == State::OutOfMemory);
        let steps: Vec<_> = steps.map(|step| step.id.clone()).collect();
        if steps.is_empty() && self.state == State::OutOfMemory {
            vec![self.output.id.to_string()]
        } else {
            steps
        }
    }

    pub fn shows_a_kill(&self) -> bool {
        self.note().is_some() || !self.out_of_memory().is_empty()
    }

    /// Slurm looks for a kill only when the first of a node's tasks exits.
    pub fn may_hide_a_kill(&self) -> bool {
        self.steps.iter().any(|step| step.has_several_tasks_on_a_node)
    }

    pub fn batch_step(&self) -> Option<&StepRun> {
        self.steps.iter().find(|step| step.id.ends_with(".batch"))
    }
}

/// The runs of one job, oldest first, with no text of its user's. None if the database has not heard of it.
pub fn runs(slurm: &dyn Client, id: &JobId, raw_id: u32) -> Result<Vec<Run>, String> {
    let is_it = |runs: &Vec<Run>| runs.iter().any(|run| run.output.raw_id == raw_id);
    Ok(ask(slurm, &[format!("--jobs={id}")], &STATES)?.into_iter().find(is_it).unwrap_or_default())
}

/// Each job's runs, with their names and files. An array's id gives all of its elements. It is not for root.
pub fn named_jobs(slurm: &dyn Client, id: &JobId) -> Result<Vec<Vec<Run>>, String> {
    ask_with_names(slurm, &[format!("--jobs={}", id.query())])
}

/// The same for a user's jobs of the last so many days.
pub fn recent_named_jobs(slurm: &dyn Client, uid: u32, days: u32) -> Result<Vec<Vec<Run>>, String> {
    ask_with_names(slurm, &[format!("--uid={uid}"), format!("--starttime=now-{days}days")])
}

fn ask_with_names(slurm: &dyn Client, selection: &[String]) -> Result<Vec<Vec<Run>>, String> {
    let has_files = slurm.text("sacct", &["--helpformat"])?.contains("StdErr");
    ask(slurm, selection, &[&STATES[..], &NAMES, if has_files { &FILES } else { &[] }].concat())
}

fn ask(
    slurm: &dyn Client,
    selection: &[String],
    columns: &[&str],
) -> Result<Vec<Vec<Run>>, String> {
    let table = Table::new(columns);
    let (format, delimiter) =
        (format!("--format={}", columns.join(",")), format!("--delimiter={}", table.delimiter));
    let mut arguments =
        vec!["--duplicates", "--noheader", "--noconvert", "--parsable", &format, &delimiter];
    arguments.extend(selection.iter().map(String::as_str));
    let (output, mut runs) = (slurm.run("sacct", &arguments)?, Vec::<Run>::new());
    for row in table.rows(&output) {
        match (read_run(&row), runs.last_mut()) {
            (Some(run), _) => runs.push(run),
            (None, Some(run)) if row.bytes("JobIDRaw").contains(&b'.') => {
                run.steps.push(read_step(&row))
            }
            (None, _) => {}
        }
    }
    Ok(by_job(runs))
}

fn read_run(row: &Row<'_>) -> Option<Run> {
    let (raw_id, node_count) = (row.parse("JobIDRaw")?, row.parse("NNodes"));
    Some(Run {
        state: State::parse(&row.text("State")),
        uid: row.parse("UID"),
        start: row.parse("Start"),
        end: row.parse("End"),
        node_count,
        mb_per_node: tres(&row.text("AllocTRES"), "mem").and_then(|mb| mb.checked_div(node_count?)),
        system_comment: row.text("SystemComment"),
        admin_comment: row.text("AdminComment"),
        steps: Vec::new(),
        output: Output {
            raw_id,
            id: JobId::parse(&row.text("JobID")).unwrap_or(JobId::Plain(raw_id)),
            name: row.os_string("JobName"),
            user: row.text("User"),
            // The script runs there, unless the job chose another with `--batch`.
            node: HostList::first(&row.text("NodeList"))
                .filter(|it| it != "None assigned")
                .unwrap_or_default(),
            folder: row.os_string("WorkDir").into(),
            stdout: row.os_string("StdOut"),
            stderr: row.os_string("StdErr"),
        },
    })
}

fn read_step(row: &Row<'_>) -> StepRun {
    StepRun {
        id: row.text("JobID"),
        state: State::parse(&row.text("State")),
        signal: row.text("ExitCode").split_once(':').and_then(|(_, signal)| signal.parse().ok()),
        has_several_tasks_on_a_node: row.bytes("NTasks") != row.bytes("NNodes"),
    }
}

fn by_job(runs: Vec<Run>) -> Vec<Vec<Run>> {
    let (mut jobs, mut places) = (Vec::<Vec<Run>>::new(), HashMap::new());
    for mut run in runs {
        let place = *places.entry(run.output.id.to_string()).or_insert(jobs.len());
        jobs.resize_with(jobs.len().max(place + 1), Vec::new);
        let earlier = &mut jobs[place];
        // Slurm uses ids again, so an old run of someone else's job is dropped.
        earlier.retain(|old| old.uid == run.uid && old.output.folder == run.output.folder);
        // A change of size ends one row and begins another, in the same run.
        if let Some(before) = earlier.pop_if(|it| it.state == State::Resizing) {
            run.start = before.start;
            run.steps.splice(..0, before.steps);
        }
        earlier.push(run);
    }
    jobs
}
