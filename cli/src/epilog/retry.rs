//! Runs the job again with more memory. This runs as the job's user, on each node that had a kill.
//!
//! The job is never held: it cannot start again before this node's Epilog ends. So if this is cut off,
//! the job at worst runs again with its old size. And Slurm lets only one node requeue it.

use super::kept_output::KeptOutput;
use super::limits::Limits;
use super::log;
use super::outcome::Outcome;
use crate::slurm::accounting::{self, Run};
use crate::slurm::controller::Job;
use crate::slurm::{Commands, megabytes};
use oomwatch::handoff::Handoff;

/// Slurm gives these reasons only to a job whose script ended by itself.
const OWN_FAILURES: [&str; 4] =
    ["OutOfMemory", "NonZeroExitCode", "RaisedSignal", "JobLaunchFailure"];
/// A job that waits for one of these reasons never starts.
const DEAD_ENDS: [&str; 3] = ["MaxMemPerLimit", "BadConstraints", "PartitionConfig"];

/// The job's memory option.
#[derive(Clone, Copy)]
struct Request {
    option: &'static str,
    /// What `scontrol update` takes before the size.
    setting: &'static str,
    mb: u64,
}

struct Retry<'a> {
    slurm: &'a Commands,
    handoff: &'a Handoff,
    job: Job,
    /// Before the run that has just ended.
    restarts: u32,
    /// By this node.
    has_requeued: bool,
    output: KeptOutput,
}

pub fn run(slurm: &Commands, raw_id: u32, handoff: &Handoff) -> Outcome {
    let job = match Job::ask_for_one(slurm, &raw_id.to_string(), raw_id) {
        Ok(job) => job,
        Err(error) => return failure(raw_id, &error),
    };
    if job.fields.get("BatchFlag") == Some("0") {
        return Outcome::NotRequeueable;
    }
    let restarts = handoff.restarts.unwrap_or(u32::MAX).min(job.restarts());
    // A node that was cut off runs its Epilog late, when the job has gone on without it.
    if job.fields.get("JobState") != Some("COMPLETING") || job.restarts() > restarts + 1 {
        return Outcome::Ended;
    }
    let output = KeptOutput::new(job.output(), restarts + 1, handoff);
    let mut retry = Retry { slurm, handoff, job, restarts, has_requeued: false, output };
    let (Ok(outcome) | Err(outcome)) = retry.attempt();
    let runs_again = matches!(outcome, Outcome::Requeued { .. } | Outcome::OldSize);
    let is_overruled = !runs_again && retry.is_requeued() && !retry.has_requeued;
    if !is_overruled && let Err(error) = retry.output.say(&outcome.line()) {
        log(raw_id, format_args!("cannot write to the job's output: {error}"));
    }
    outcome
}

fn failure(job: u32, error: &str) -> Outcome {
    log(job, error);
    Outcome::Failed
}

impl Request {
    fn of(job: &Job) -> Option<Self> {
        let per_gpu = job.fields.get("MemPerTres").and_then(|value| {
            let settings = ["MemPerTres=gres/gpu:", "MemPerTres=gres:gpu:", "MemPerTres=gpu:"];
            let value = format!("MemPerTres={value}");
            settings.into_iter().find_map(|setting| {
                let mb = megabytes(value.strip_prefix(setting)?)?;
                Some(Self { option: "--mem-per-gpu", setting, mb })
            })
        });
        let plain = |option, setting: &'static str| {
            Some(Self { option, setting, mb: job.fields.number(setting.trim_end_matches('='))? })
        };
        per_gpu.or(plain("--mem-per-cpu", "MinMemoryCPU=")).or(plain("--mem", "MinMemoryNode="))
    }
}

/// Slurm 22.05 changes the memory per GPU only together with the number of GPUs. Later releases
/// write that number in another form, and get none.
fn gpu_counts(job: &Job) -> impl Iterator<Item = String> {
    ["TresPerJob", "TresPerNode", "TresPerSocket", "TresPerTask"].into_iter().filter_map(|key| {
        let count = job.fields.get(key)?.strip_prefix("gres:gpu")?;
        let count: u32 =
            if count.is_empty() { 1 } else { count.strip_prefix(':')?.parse().ok()? };
        Some(format!("{key}=gres:gpu:{count}"))
    })
}

impl Retry<'_> {
    fn attempt(&mut self) -> Result<Outcome, Outcome> {
        self.check_the_job()?;
        let mb = self.choose_a_size()?;
        if let Err(error) = self.output.move_aside() {
            log(self.job.raw_id, format_args!("cannot keep the job's output: {error}"));
            self.output.move_back();
            return Err(Outcome::OutputAtRisk);
        }
        if self.is_requeued() {
            self.look_again()?;
        } else {
            self.requeue()?;
        }
        match self.raise_to(mb) {
            Err(Outcome::Refused) if self.has_requeued => {
                // With its old size it would only die again.
                self.command("scancel", &[&self.job.id]).map_err(|_| Outcome::OldSize)?;
                self.output.move_back();
                Err(Outcome::Refused)
            }
            Err(Outcome::Failed) if self.has_requeued => Err(Outcome::OldSize),
            raised => raised,
        }
    }

    fn command(&self, program: &str, arguments: &[&str]) -> Result<String, Outcome> {
        self.slurm.run(program, arguments).map_err(|error| failure(self.job.raw_id, &error))
    }

    fn look_again(&mut self) -> Result<(), Outcome> {
        let Job { id, raw_id, .. } = &self.job;
        let job = Job::ask_for_one(self.slurm, id, *raw_id);
        self.job = job.map_err(|error| failure(*raw_id, &error))?;
        Ok(())
    }

    /// By another node, by its user or by Slurm.
    fn is_requeued(&self) -> bool {
        self.job.restarts() > self.restarts
    }

    fn check_the_job(&self) -> Result<(), Outcome> {
        let (job, handoff) = (&self.job, self.handoff);
        if job.fields.get("Requeue") != Some("1") || job.id.contains('+') {
            return Err(Outcome::NotRequeueable);
        }
        match (handoff.more_memory_helps, handoff.is_steps_limit) {
            (Some(false), _) => return Err(Outcome::WouldNotHelp),
            (None, _) => return Err(Outcome::NoSize),
            (Some(true), true) => return Err(Outcome::StepsLimit),
            (Some(true), false) => {}
        }
        if !self.has_tries_left() {
            return Err(Outcome::LastTry);
        }
        if self.is_requeued() { Ok(()) } else { self.check_that_it_ended_by_itself() }
    }

    /// A requeue after a run with no kill was not ours. Without accounting, every one counts.
    fn has_tries_left(&self) -> bool {
        let allowed = u32::from(self.handoff.retries);
        let others = || {
            let runs = accounting::runs(self.slurm, &self.job.id, self.job.raw_id);
            let earlier = runs.unwrap_or_default().into_iter().take(self.restarts as usize);
            earlier.filter(|run| run.end.is_some() && !run.shows_a_kill()).count() as u32
        };
        self.restarts < allowed || self.restarts - others() < allowed
    }

    /// During an Epilog the controller shows every job as COMPLETING, also a cancelled one.
    fn check_that_it_ended_by_itself(&self) -> Result<(), Outcome> {
        let Job { id, raw_id, fields, .. } = &self.job;
        let reason = fields.get("Reason").unwrap_or_default();
        if OWN_FAILURES.iter().any(|failure| reason.starts_with(failure)) {
            return Ok(());
        }
        match accounting::latest_run(self.slurm, id, *raw_id) {
            Err(_) | Ok(Run { end: None, .. }) => Err(Outcome::MayBeCancelled),
            Ok(Run { state, .. }) => match state.as_str() {
                // The last is another node's doing, since we looked.
                "COMPLETED" | "FAILED" | "OUT_OF_MEMORY" | "REQUEUED" => Ok(()),
                _ => Err(Outcome::Ended),
            },
        }
    }

    /// The value of the job's option for the next run.
    fn choose_a_size(&self) -> Result<u64, Outcome> {
        let (job, handoff) = (&self.job, self.handoff);
        let mut old = Request::of(job).ok_or(Outcome::NoSize)?;
        if self.is_requeued() {
            // Another node may have raised it.
            old.mb = handoff.asked_mb.ok_or(Outcome::NoSize)?.min(old.mb);
        }
        let allocated_mb = handoff.allocated_kb.ok_or(Outcome::NoSize)? / 1024;
        let no_size =
            if handoff.limit_kb.is_some() { Outcome::AtTheLimit } else { Outcome::NoSize };
        let suggested_mb = handoff.suggested_kb.ok_or(no_size)? / 1024;
        let wanted_mb = suggested_mb.saturating_mul(old.mb).div_ceil(allocated_mb.max(1));

        let limits = Limits::ask(self.slurm, job).map_err(|error| failure(job.raw_id, &error))?;
        let mb = wanted_mb.min(limits.most_mb(job, old.mb, allocated_mb));
        if mb > old.mb + old.mb / 50 { Ok(mb) } else { Err(Outcome::AtTheLimit) }
    }

    /// It is no failure if another node was first.
    fn requeue(&mut self) -> Result<(), Outcome> {
        let requeued = self.slurm.run("scontrol", &["requeue", &self.job.id]);
        self.has_requeued = requeued.is_ok();
        self.look_again()
            .map_err(|failed| if self.has_requeued { Outcome::OldSize } else { failed })?;
        match requeued {
            // Another node was first, and the user has cancelled the job since.
            Ok(_) if self.job.restarts() > self.restarts + 1 => {
                self.command("scancel", &[&self.job.id])?;
                Err(Outcome::Ended)
            }
            Err(error) if !self.is_requeued() && !error.contains("is pending") => {
                self.output.move_back();
                Err(failure(self.job.raw_id, &error))
            }
            _ => Ok(()),
        }
    }

    /// A `job_submit` rule can refuse with any error. So it counts as a refusal if the controller
    /// answers in between, and gives the same error again.
    fn set(&mut self, request: Request) -> Result<(), Outcome> {
        let (job, size) =
            (format!("JobId={}", self.job.id), format!("{}{}", request.setting, request.mb));
        let slurm = self.slurm;
        let gpus = gpu_counts(&self.job).filter(|_| request.option == "--mem-per-gpu");
        let gpus = Vec::from_iter(gpus);
        let mut arguments = vec!["update", &job, &size];
        arguments.extend(gpus.iter().map(String::as_str));
        let update = || slurm.run("scontrol", &arguments);
        let Err(first) = update() else { return Ok(()) };
        log(self.job.raw_id, &first);
        if first.contains("no longer pending") || first.contains("already finished") {
            return Err(Outcome::Ended);
        }
        self.look_again()?;
        update()
            .map(drop)
            .map_err(|second| if second == first { Outcome::Refused } else { Outcome::Failed })
    }

    /// The largest size of any node's stays.
    fn raise_to(&mut self, mb: u64) -> Result<Outcome, Outcome> {
        let before = Request::of(&self.job).ok_or(Outcome::NoSize)?;
        if before.mb < mb {
            self.set(Request { mb, ..before })?;
            self.look_again()?;
            if self.job.fields.get("Reason").is_some_and(|reason| DEAD_ENDS.contains(&reason)) {
                self.set(before)?;
                return Err(Outcome::Refused);
            }
        }
        Ok(Outcome::Requeued { option: before.option, mb: mb.max(before.mb) })
    }
}
