//! Runs the job again with more memory. This runs as the job's user, on each node that had a kill.
//!
//! The job is never held: it cannot start again before this node's Epilog ends. So if this is cut off,
//! the job at worst runs again with its old size. And Slurm lets only one node requeue it.

use super::kept_output::KeptOutput;
use super::limits::Limits;
use super::outcome::Outcome;
use super::{comment, log};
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
    // A batch step does not know the count. Its node usually has the first turn.
    let restarts = handoff.restarts.unwrap_or(u32::MAX).min(job.restarts());
    let output = KeptOutput::new(job.output(), restarts + 1, handoff);
    let mut retry = Retry { slurm, handoff, job, restarts, output };
    let (Ok(outcome) | Err(outcome)) = retry.attempt();
    if let Err(error) = retry.output.say(&outcome.line()) {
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

impl Retry<'_> {
    fn attempt(&mut self) -> Result<Outcome, Outcome> {
        self.check_the_job()?;
        let (old, mb) = self.choose_a_size()?;
        if let Err(error) = self.output.move_aside() {
            log(self.job.raw_id, format_args!("cannot keep the job's output: {error}"));
            self.output.move_back();
            return Err(Outcome::OutputAtRisk);
        }
        let is_our_requeue = !self.is_requeued() && self.requeue()?;
        let raised = self.raise_to(mb);
        if raised == Err(Outcome::Refused) && is_our_requeue {
            // With its old size it would only die again.
            self.command("scancel", &[&self.job.id])?;
            self.output.move_back();
        } else if raised == Err(Outcome::Refused) {
            self.set(old)?;
        }
        raised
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
        match comment::latest_run(self.slurm, id, *raw_id) {
            Err(_) | Ok(Run { end: None, .. }) => Err(Outcome::MayBeCancelled),
            Ok(Run { state, .. }) => match state.as_str() {
                // The last is another node's doing, since we looked.
                "COMPLETED" | "FAILED" | "OUT_OF_MEMORY" | "REQUEUED" => Ok(()),
                _ => Err(Outcome::Ended),
            },
        }
    }

    /// The request of the run that has ended, and the value for the next.
    fn choose_a_size(&self) -> Result<(Request, u64), Outcome> {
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
        if mb > old.mb + old.mb / 50 { Ok((old, mb)) } else { Err(Outcome::AtTheLimit) }
    }

    /// Returns false if another node was first.
    fn requeue(&mut self) -> Result<bool, Outcome> {
        let requeued = self.slurm.run("scontrol", &["requeue", &self.job.id]);
        self.look_again()?;
        match requeued {
            // Another node was first, and the user has cancelled the job since.
            Ok(_) if self.job.restarts() > self.restarts + 1 => {
                self.command("scancel", &[&self.job.id])?;
                Err(Outcome::Ended)
            }
            Ok(_) => Ok(true),
            Err(error) if self.is_requeued() || error.contains("is pending") => Ok(false),
            Err(error) => {
                self.output.move_back();
                Err(failure(self.job.raw_id, &error))
            }
        }
    }

    fn set(&self, request: Request) -> Result<String, Outcome> {
        let (job, size) =
            (format!("JobId={}", self.job.id), format!("{}{}", request.setting, request.mb));
        self.slurm.run("scontrol", &["update", &job, &size]).map_err(|error| {
            log(self.job.raw_id, &error);
            let says = |words: &[&str]| words.iter().any(|word| error.contains(word));
            if says(&["no longer pending", "already finished"]) {
                Outcome::Ended
            } else if says(&["no answer", "Unable to contact", "timed out"]) {
                Outcome::Failed
            } else {
                Outcome::Refused
            }
        })
    }

    /// The largest size of any node's stays.
    fn raise_to(&mut self, mb: u64) -> Result<Outcome, Outcome> {
        self.look_again()?;
        let request = Request::of(&self.job).ok_or(Outcome::NoSize)?;
        if request.mb < mb {
            self.set(Request { mb, ..request })?;
            self.look_again()?;
            if self.job.fields.get("Reason").is_some_and(|reason| DEAD_ENDS.contains(&reason)) {
                return Err(Outcome::Refused);
            }
        }
        Ok(Outcome::Requeued { option: request.option, mb: mb.max(request.mb) })
    }
}
