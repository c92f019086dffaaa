//! What `sacct` says of a job's runs.

use super::Commands;
use super::note::Note;
use super::output::Output;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Names, folders and comments can hold `|` and newlines.
const DELIMITER: &str = "\x1f";
const FIELDS: &str = "JobIDRaw,JobID,State,Start,End,NTasks,NNodes,SystemComment,AdminComment,JobName,User,WorkDir,NodeList";
/// slurmctld passes a job's start and end on to the database in its own time.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_secs(1);

/// A job that was requeued has several.
#[derive(Clone, Debug, Default)]
pub struct Run {
    /// Its first word, such as `CANCELLED`.
    pub state: String,
    /// In seconds since 1970.
    pub start: Option<i64>,
    pub end: Option<i64>,
    pub system_comment: String,
    pub admin_comment: String,
    /// The id and the state of each.
    pub steps: Vec<(String, String)>,
    /// A step had several tasks on a node. Slurm looks for a kill only when the first of them exits.
    pub may_hide_a_kill: bool,
    pub output: Output,
}

impl Run {
    pub fn note(&self) -> Option<Note> {
        Note::find(&self.system_comment).or_else(|| Note::find(&self.admin_comment))
    }

    /// The steps in which Slurm saw a kill, or else the job if it saw one there.
    pub fn out_of_memory(&self) -> Vec<&str> {
        let is_oom = |state: &str| state == "OUT_OF_MEMORY";
        let steps = self.steps.iter().filter(|(_, state)| is_oom(state));
        let steps: Vec<_> = steps.map(|(id, _)| id.as_str()).collect();
        if steps.is_empty() && is_oom(&self.state) { vec![&self.output.id] } else { steps }
    }

    pub fn shows_a_kill(&self) -> bool {
        self.note().is_some() || !self.out_of_memory().is_empty()
    }
}

/// Each job's runs, oldest first. An array's id gives all of its elements.
pub fn jobs(slurm: &Commands, id: &str) -> Result<Vec<Vec<Run>>, String> {
    // They are new in Slurm 24.05.
    let has_paths = slurm.run("sacct", &["--helpformat"])?.contains("StdErr");
    ask(slurm, id, &format!("{FIELDS}{}", if has_paths { ",StdOut,StdErr" } else { "" }))
}

fn ask(slurm: &Commands, id: &str, fields: &str) -> Result<Vec<Vec<Run>>, String> {
    let values = [("format", fields), ("delimiter", DELIMITER), ("jobs", id)];
    let values = values.map(|(option, value)| format!("--{option}={value}"));
    let mut arguments = vec!["--duplicates", "--noheader", "--parsable"];
    arguments.extend(values.iter().map(String::as_str));
    Ok(by_job(parse(&slurm.run("sacct", &arguments)?)))
}

/// The runs of one job, without their file names. None if the database has not heard of it.
pub fn runs(slurm: &Commands, id: &str, raw_id: u32) -> Result<Vec<Run>, String> {
    let is_it = |runs: &Vec<Run>| runs.iter().any(|run| run.output.raw_id == raw_id);
    Ok(ask(slurm, id, FIELDS)?.into_iter().find(is_it).unwrap_or_default())
}

/// The job's latest run: once it has ended there, or else as it is after a while.
pub fn latest_run(slurm: &Commands, id: &str, raw_id: u32) -> Result<Run, String> {
    let limit = Instant::now() + PATIENCE;
    loop {
        let run = runs(slurm, id, raw_id)?.pop();
        if run.as_ref().is_some_and(|run| run.end.is_some()) || Instant::now() >= limit {
            return run.ok_or("sacct does not show the job".into());
        }
        std::thread::sleep(PAUSE);
    }
}

fn parse(text: &str) -> Vec<Run> {
    let mut runs: Vec<Run> = Vec::new();
    for row in text.split(&format!("{DELIMITER}\n")) {
        let mut fields = row.split(DELIMITER);
        let [
            raw_id,
            id,
            state,
            start,
            end,
            tasks,
            node_count,
            system,
            admin,
            name,
            user,
            folder,
            nodes,
            stdout,
            stderr,
        ] = std::array::from_fn(|_| String::from(fields.next().unwrap_or_default()));
        let state = state.split(' ').next().unwrap_or_default().into();
        if let Ok(raw_id) = raw_id.parse() {
            let node = first_node(&nodes);
            runs.push(Run {
                state,
                start: start.parse().ok(),
                may_hide_a_kill: false,
                end: end.parse().ok(),
                system_comment: system,
                admin_comment: admin,
                steps: Vec::new(),
                output: Output { raw_id, id, name, user, node, folder, stdout, stderr },
            });
        } else if let Some(run) = runs.last_mut().filter(|_| raw_id.contains('.')) {
            run.may_hide_a_kill |= tasks != node_count;
            run.steps.push((id, state));
        }
    }
    runs
}

/// The script runs there, unless the job chose another with `--batch`.
fn first_node(list: &str) -> String {
    let Some((prefix, ranges)) = list.split_once('[').filter(|(it, _)| !it.contains(',')) else {
        return list.split(',').next().unwrap_or_default().into();
    };
    format!("{prefix}{}", ranges.split(['-', ',', ']']).next().unwrap_or_default())
}

/// Slurm uses ids again, so an old run of someone else's job is dropped.
fn by_job(runs: Vec<Run>) -> Vec<Vec<Run>> {
    let (mut jobs, mut places) = (Vec::<Vec<Run>>::new(), HashMap::new());
    for run in runs {
        let place = *places.entry(run.output.id.clone()).or_insert(jobs.len());
        jobs.resize_with(jobs.len().max(place + 1), Vec::new);
        jobs[place].retain(|old| {
            old.output.user == run.output.user && old.output.folder == run.output.folder
        });
        jobs[place].push(run);
    }
    jobs
}
