//! `oom-detect job`: what any user can learn of a job from its id.

mod answer;
mod id;
mod print;
mod report;

pub use id::{JobId, parse_list};

use crate::args;
use crate::slurm::accounting::{self, Run};
use crate::slurm::conf::{self, Conf};
use crate::slurm::controller::Job;
use crate::slurm::output::Output;
use crate::slurm::{Commands, plugstack};
use crate::terminal::warn;
use answer::{Answer, Evidence};
use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

const COMMAND_LIMIT: Duration = Duration::from_secs(60);

pub fn run(args: &args::Job, out: &mut impl Write) -> io::Result<bool> {
    let slurm = Commands::on_the_path(COMMAND_LIMIT);
    let site_writes_notes = site_writes_notes();
    let mut is_sound = true;
    for id in args.ids.iter().flatten() {
        let (jobs, accounting_error) = look_up(&slurm, id);
        for runs in &jobs {
            let accounting_error = accounting_error.as_deref();
            let answer = Evidence { runs, accounting_error, site_writes_notes }.answer();
            let is_unknown = runs.iter().all(|run| run.state.is_empty());
            if is_unknown && !matches!(answer, Answer::Kill(_)) {
                is_sound = false;
                warn(format_args!("job {}: {}", id.query, accounting_error.unwrap_or_default()));
            }
            if args.json {
                print::json(out, runs, &answer)?;
            } else {
                print::text(out, runs, &answer)?;
            }
        }
    }
    Ok(is_sound)
}

/// Each job's runs, of which there is at least one. If they are not from the accounting, also why.
fn look_up(slurm: &Commands, id: &JobId) -> (Vec<Vec<Run>>, Option<String>) {
    let from_the_controller = || Job::ask(slurm, &id.query).unwrap_or_default();
    let found = accounting::jobs(slurm, &id.query).and_then(|mut jobs| {
        jobs.retain(|runs| runs.iter().all(|run| id.includes(&run.output.id)));
        if jobs.is_empty() { Err("sacct does not know this job".into()) } else { Ok(jobs) }
    });
    match found {
        Ok(mut jobs) => {
            // Before Slurm 24.05 the database has no file names. The controller has them for a while.
            if jobs.iter().flatten().all(|run| run.output.stdout.is_empty()) {
                let known: HashMap<_, _> =
                    from_the_controller().into_iter().map(|job| (job.id.clone(), job)).collect();
                for run in jobs.iter_mut().flatten() {
                    if let Some(job) = known.get(&run.output.id) {
                        run.output = job.output();
                    }
                }
            }
            (jobs, None)
        }
        Err(error) => {
            let known = from_the_controller().into_iter().filter(|job| id.includes(&job.id));
            let mut jobs: Vec<_> = known.map(|job| runs_of(&job)).collect();
            if jobs.is_empty() {
                jobs.push(vec![run_in_this_folder(id)]);
            }
            (jobs, Some(error))
        }
    }
}

fn runs_of(job: &Job) -> Vec<Run> {
    let earlier = Run { state: "REQUEUED".into(), output: job.output(), ..Run::default() };
    let state = job.fields.get("JobState").unwrap_or_default().into();
    let mut runs = vec![earlier.clone(); job.restarts().min(100) as usize];
    runs.push(Run { state, ..earlier });
    runs
}

/// A job that Slurm has forgotten may have left its output here, under the usual name.
fn run_in_this_folder(id: &JobId) -> Run {
    let raw_id = id.query.parse().unwrap_or(0);
    Run { output: Output { raw_id, id: id.query.clone(), ..Output::default() }, ..Run::default() }
}

/// By this machine's plugstack.conf, which is usually the nodes' too.
fn site_writes_notes() -> bool {
    let path = conf::usual_path();
    let Ok(conf) = Conf::read(&path) else { return false };
    let mut entries = Vec::new();
    let _ = plugstack::collect(&plugstack::path(&path, &conf), 0, &mut entries);
    conf.get("Epilog").is_some()
        && entries.first().is_some_and(|entry| entry.arguments.iter().any(|it| it == "epilog"))
}
