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
use crate::slurm::{Commands, EPILOG_FROM, plugstack};
use crate::terminal::warn;
use answer::{Answer, Evidence};
use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

const COMMAND_LIMIT: Duration = Duration::from_secs(60);
/// So long after a job's end, its epilog has surely ended too.
const EPILOG_SECONDS: i64 = 300;

type Jobs = BTreeMap<String, Job>;
/// The jobs that the controller knows, by id. It is asked only if that is needed.
type ControllerView<'a> = LazyCell<Jobs, Box<dyn FnOnce() -> Jobs + 'a>>;

pub fn run(args: &args::Job, out: &mut impl Write) -> io::Result<bool> {
    let slurm = Commands::on_the_path(COMMAND_LIMIT);
    let notes_since = notes_since().filter(|_| slurm.is_from("sacct", EPILOG_FROM));
    let mut is_sound = true;
    for id in args.ids.iter().flatten() {
        let controller: ControllerView = LazyCell::new(Box::new(|| {
            let jobs = Job::ask(&slurm, &id.query).unwrap_or_default();
            jobs.into_iter().map(|job| (job.id.clone(), job)).collect()
        }));
        let (jobs, accounting_error) = look_up(&slurm, id, &controller);
        for (runs, latest) in jobs.iter().filter_map(|runs| Some((runs, runs.last()?))) {
            let accounting_error = accounting_error.as_deref();
            let would_have_a_note = notes_since.is_some_and(|since| {
                runs.iter().all(|run| run.start >= Some(since) && is_epilog_over(run, &controller))
            });
            let evidence = Evidence { runs, latest, accounting_error, would_have_a_note };
            let answer = evidence.answer();
            let is_unknown = runs.iter().all(|run| run.state.is_empty());
            if is_unknown && !matches!(answer, Answer::Kill(_)) {
                is_sound = false;
                warn(format_args!("job {}: {}", id.query, accounting_error.unwrap_or_default()));
            }
            if args.json {
                print::json(out, &evidence, &answer)?;
            } else {
                print::text(out, &evidence, &answer)?;
            }
        }
    }
    Ok(is_sound)
}

/// Each job's runs, of which there is at least one. If they are not from the accounting, also why.
fn look_up(
    slurm: &Commands,
    id: &JobId,
    controller: &ControllerView,
) -> (Vec<Vec<Run>>, Option<String>) {
    let found = accounting::jobs(slurm, &id.query).and_then(|mut jobs| {
        jobs.retain(|runs| runs.iter().all(|run| id.includes(&run.output.id)));
        if jobs.is_empty() { Err("sacct does not know this job".into()) } else { Ok(jobs) }
    });
    match found {
        Ok(mut jobs) => {
            // Before Slurm 24.05 the database has no file names. The controller has them for a while.
            if jobs.iter().flatten().all(|run| run.output.stdout.is_empty()) {
                for run in jobs.iter_mut().flatten() {
                    if let Some(job) = controller.get(&run.output.id) {
                        run.output = job.output();
                    }
                }
            }
            (jobs, None)
        }
        Err(error) => {
            let known = controller.values().filter(|job| id.includes(&job.id));
            let mut jobs: Vec<_> = known.map(runs_of).collect();
            if jobs.is_empty() {
                jobs.push(vec![run_in_this_folder(id)]);
            }
            (jobs, Some(error))
        }
    }
}

fn is_epilog_over(run: &Run, controller: &ControllerView) -> bool {
    let has_left_its_nodes = |job: &Job| job.fields.get("JobState") != Some("COMPLETING");
    run.end.is_some_and(|end| {
        jiff::Timestamp::now().as_second() - end > EPILOG_SECONDS
            || controller.get(&run.output.id).is_some_and(has_left_its_nodes)
    })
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

/// Since when the site has had the epilog at the latest, by this machine's plugstack.conf.
fn notes_since() -> Option<i64> {
    let path = conf::usual_path();
    let conf = Conf::read(&path).ok().filter(|conf| conf.get("Epilog").is_some())?;
    let mut entries = Vec::new();
    plugstack::collect(&plugstack::path(&path, &conf), 0, &mut entries).ok()?;
    let entry = entries.first().filter(|entry| entry.arguments.iter().any(|it| it == "epilog"))?;
    Some(entry.listed_in.metadata().ok()?.mtime())
}
