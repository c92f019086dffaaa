//! `oom-detect job`: what any user can learn of a job from its id.

mod answer;
mod need;
mod overview;
mod print;
mod recent;

use crate::args;
use crate::terminal::warn;
use answer::Answer;
use oomslurm::accounting::{self, Run};
use oomslurm::conf::Conf;
use oomslurm::output::Output;
use oomslurm::queue::NamedJob;
use oomslurm::{Client, JobId, JobSelection, Programs, State};
use overview::ArrayOverview;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::io::{self, Write};
use std::time::Duration;

const COMMAND_LIMIT: Duration = Duration::from_secs(60);
const MAX_RUNS: u32 = 100;

pub fn run(args: &args::Job, out: &mut impl Write) -> io::Result<bool> {
    let usual_cluster = std::env::var("SLURM_CLUSTERS")
        .ok()
        .filter(|it| !it.is_empty() && !it.contains(',') && it != "all");
    if args.ids.is_empty() {
        return recent::run(
            args.json,
            &Programs::on_the_path(COMMAND_LIMIT).on_cluster(usual_cluster),
            out,
        );
    }
    let (mut is_sound, mut clusters) = (true, HashMap::new());
    for JobSelection { job: id, cluster, .. } in args.ids.iter().flatten() {
        let (slurm, counts) = &*clusters.entry(cluster).or_insert_with(|| {
            let cluster = cluster.clone().or(usual_cluster.clone());
            (Programs::on_the_path(COMMAND_LIMIT).on_cluster(cluster), OnceCell::new())
        });
        let counts_kills =
            || *counts.get_or_init(|| Conf::of_controller(slurm).is_ok_and(|it| counts_kills(&it)));
        let (jobs, accounting_error) = look_up(slurm, id);
        let array = jobs[0][0].output.id.array().filter(|_| jobs.len() > 1 && !args.json);
        // Elements that the user has named get their full reports.
        let is_brief = array.is_some() && id.array().is_none();
        let (mut overview, mut text) = (ArrayOverview::default(), Vec::new());
        for answer in jobs
            .iter()
            .filter_map(|runs| Answer::new(runs, accounting_error.as_deref(), &counts_kills))
        {
            if answer.runs.iter().all(|run| run.state == State::Unknown) && answer.kill().is_none()
            {
                is_sound = false;
                warn(format_args!("job {id}: {}", accounting_error.as_deref().unwrap_or_default()));
            }
            overview.add(&answer);
            if args.json {
                print::json(out, &answer)?;
            } else if !is_brief {
                print::text(&mut text, &answer)?;
            }
        }
        if let Some(array) = array.filter(|_| is_brief) {
            overview.write(out, array)?;
        }
        out.write_all(&text)?;
    }
    Ok(is_sound)
}

/// Slurm looks for a step's kills only where it limits the step's memory.
fn counts_kills(conf: &Conf) -> bool {
    conf.has("TaskPlugin", "cgroup")
        && (conf.is_on("ConstrainRAMSpace") || conf.is_on("ConstrainSwapSpace"))
}

/// Each job's runs. There is at least one job, with at least one run. If they are not from the accounting, also why.
fn look_up(slurm: &dyn Client, id: &JobId) -> (Vec<Vec<Run>>, Option<String>) {
    let in_the_queue = || {
        NamedJob::all(slurm, id)
            .unwrap_or_default()
            .into_iter()
            .filter(|job| id.includes(&job.output.id))
    };
    let found = accounting::named_jobs(slurm, id).and_then(|mut jobs| {
        jobs.retain(|runs| runs.iter().all(|run| id.includes(&run.output.id)));
        if jobs.is_empty() { Err("sacct does not know this job".into()) } else { Ok(jobs) }
    });
    match found {
        Ok(mut jobs) => {
            // Before Slurm 24.05 the database has no file names, and it turns what is not UTF-8 into `?`.
            // The controller has the real ones for a while.
            let is_unsure = |it: &Output| {
                it.stdout.is_empty()
                    || it.stderr_file().as_os_str().as_encoded_bytes().contains(&b'?')
            };
            if jobs.iter().flatten().any(|run| is_unsure(&run.output)) {
                let outputs: HashMap<_, _> =
                    in_the_queue().map(|job| (job.output.raw_id, job.output)).collect();
                for output in jobs.iter_mut().flatten().map(|run| &mut run.output) {
                    if let Some(known) = outputs.get(&output.raw_id) {
                        *output =
                            Output { node: std::mem::take(&mut output.node), ..known.clone() };
                    }
                }
            }
            (jobs, None)
        }
        Err(error) => {
            let jobs = Vec::from_iter(in_the_queue().map(runs_of));
            (if jobs.is_empty() { vec![vec![run_in_this_folder(id)]] } else { jobs }, Some(error))
        }
    }
}

fn runs_of(NamedJob { state, restarts, output }: NamedJob) -> Vec<Run> {
    let earlier = Run { state: State::Requeued, output, ..Run::default() };
    let mut runs = vec![earlier.clone(); restarts.min(MAX_RUNS) as usize];
    runs.push(Run { state, ..earlier });
    runs
}

/// A job that Slurm has forgotten may have left its output here, under the usual name.
fn run_in_this_folder(id: &JobId) -> Run {
    let raw_id = if let JobId::Plain(raw_id) = id.query() { raw_id } else { 0 };
    Run { output: Output { raw_id, id: id.query(), ..Output::default() }, ..Run::default() }
}
