//! The batch step's helper decides whether the job runs again, while Slurm still counts it as running.
//!
//! So no dependency, mail or poller sees the run as failed. The job is never held: if this is cut off,
//! the job fails, or at worst runs again with its old size.

use super::kept_output::KeptOutput;
use super::resize::Resize;
use super::session::{Helper, logged};
use super::{admin_comment, array};
use crate::writer;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use oomreport::{Line, Outcome};
use oomslurm::accounting::{self, Run};
use oomslurm::queue::Job;
use oomwatch::context::Context;
use oomwatch::handoff::{ForEpilog, Handoff, Script};
use oomwatch::{fault, log, signals};
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// How often the controller is asked whether the job has left its nodes, to see its size.
const PENDING_TRIES: u32 = 40;

struct Retry<'a> {
    helper: &'a Helper<'a>,
    handoff: Handoff,
    stderr: Option<OwnedFd>,
    /// Before this run.
    restarts: Option<u32>,
}

/// `descriptors` are the step's stderr, and the channel at which the script's own wait.
pub fn run(helper: &Helper, own: Option<Handoff>, script_status: i32, descriptors: Vec<OwnedFd>) {
    let (context, status) = (helper.context, ExitStatus::from_raw(script_status));
    if !status.success() {
        // Slurm would do so next. A requeue would first wake them with SIGCONT and SIGTERM.
        signals::kill_parents_first(context.users_threads());
    }
    let ended = Timestamp::now();
    let has_own_kill = own.as_ref().is_some_and(Handoff::is_kill);
    let mut handoffs = Vec::from_iter(own.into_iter().chain(Handoff::of_other_steps(context)));
    let may_have_a_comment = Handoff::may_come_through_the_controller(context)
        && (!status.success() || warning_signal(context).is_some());
    let mut job = None;
    if may_have_a_comment {
        job = ask(helper);
        handoffs.extend(job.as_ref().and_then(|job| take_from_the_comment(helper, job)));
    }
    handoffs.retain_mut(|it| still_counts(it, status, ended, context));
    let Some(handoff) = handoffs
        .into_iter()
        .max_by_key(Handoff::rank)
        .filter(|_| has_own_kill || !status.success())
    else {
        return;
    };

    let mut descriptors = descriptors.into_iter();
    let mut retry = Retry { helper, handoff, stderr: descriptors.next(), restarts: None };
    let job = if may_have_a_comment { job } else { ask(helper) };
    let attempt =
        job.as_ref().ok_or(Outcome::Failed).and_then(|job| retry.attempt(job, descriptors.next()));
    let (Ok((outcome, _)) | Err(outcome)) = attempt;
    retry.note(outcome);
    if retry.handoff.is_kill() || outcome != Outcome::Ended {
        retry.say(&Line::note(outcome.sentence()));
    }
    helper.release();
    if let (Ok((Outcome::Requeued(_), resize)), Some(job)) = (attempt, &job) {
        array::learn(helper, job, resize).into_iter().for_each(|line| retry.say(&line));
    }
}

fn warning_signal(context: &Context) -> Option<Signal> {
    context.request.options.warning?.signal()
}

/// Asks again for as long as the hook waits, since the controller may be restarting.
fn ask(helper: &Helper) -> Option<Job> {
    loop {
        let job = logged(Job::one(helper.slurm, helper.context.step.job));
        if job.is_some() || !helper.holds() {
            return job;
        }
        helper.sleep(2.0);
    }
}

/// One from before the job's start was left by an earlier run.
fn take_from_the_comment(helper: &Helper, job: &Job) -> Option<Handoff> {
    let handoff = admin_comment::read(job)?;
    logged(admin_comment::write(helper.slurm, job, None));
    job.start.is_none_or(|start| handoff.time.as_second() >= start).then_some(handoff)
}

/// Holds a handoff against how and when the script has ended.
fn still_counts(
    handoff: &mut Handoff,
    status: ExitStatus,
    ended: Timestamp,
    context: &Context,
) -> bool {
    match handoff.script {
        Script::HeldUntil(until) if ended > until || status.success() => {
            handoff.script = Script::WentOn
        }
        Script::WarnedUntil(until) => {
            // `scancel --batch` ends the script, and leaves the job running.
            let signal = status
                .signal()
                .and_then(|it| Signal::try_from(it).ok())
                .filter(|&it| Some(it) != warning_signal(context));
            return ended <= until
                && !matches!(signal, Some(Signal::SIGKILL | Signal::SIGTERM | Signal::SIGINT));
        }
        Script::HeldUntil(_) | Script::WentOn => {}
    }
    true
}

impl Retry<'_> {
    fn attempt(
        &mut self,
        job: &Job,
        output_channel: Option<OwnedFd>,
    ) -> Result<(Outcome, Resize), Outcome> {
        self.check(job)?;
        let resize = Resize::choose(self.helper, job, &self.handoff)?;
        let output = KeptOutput::move_aside(self.helper.context, output_channel, job.restarts + 1)
            .map_err(|error| {
                log::info(&format!("cannot keep the job's output: {error}"));
                Outcome::OutputAtRisk
            })?;
        self.restarts = Some(job.restarts);
        self.note(Outcome::Failed);
        fault::pause_if("requeue");
        let outcome = self.requeue(job).and_then(|()| self.resize(job, resize));
        if let Err(Outcome::Ended | Outcome::Refused | Outcome::NotRequeueable) = outcome {
            output.move_back();
        }
        Ok((outcome?, resize))
    }

    fn check(&self, job: &Job) -> Result<(), Outcome> {
        match (self.handoff.more_memory_helps, self.handoff.is_steps_limit) {
            _ if !job.runs_on(&self.helper.context.step.node) => Err(Outcome::Ended),
            _ if !job.may_requeue => Err(Outcome::NotRequeueable),
            _ if self.handoff.script == Script::WentOn => Err(Outcome::WentOn),
            (Some(false), _) => Err(Outcome::WouldNotHelp),
            (None, _) => Err(Outcome::NoSize),
            (Some(true), true) => Err(Outcome::StepsLimit),
            (Some(true), false) if !self.has_tries_left(job) => Err(Outcome::LastTry),
            (Some(true), false) => Ok(()),
        }
    }

    /// Every requeue counts, unless the accounting shows that it was not ours.
    fn has_tries_left(&self, job: &Job) -> bool {
        let allowed = u32::from(self.helper.context.retries());
        let others = || {
            let runs = accounting::runs(self.helper.slurm, &job.id, job.raw_id).unwrap_or_default();
            runs.iter()
                .take(job.restarts as usize)
                .filter(|run| self.was_ended_by_another(run))
                .count() as u32
        };
        job.restarts < allowed || job.restarts - others() < allowed
    }

    /// Before our requeue the script has ended: by SIGKILL, or in any way after a warning's signal.
    fn was_ended_by_another(&self, run: &Run) -> bool {
        let signal = run.batch_step().and_then(|step| step.signal);
        let by_slurm = matches!(run.state.as_str(), "NODE_FAIL" | "PREEMPTED" | "BOOT_FAIL");
        let by_a_requeue = match warning_signal(self.helper.context) {
            Some(Signal::SIGTERM) => false,
            Some(_) => signal == Some(Signal::SIGTERM as u8),
            None => signal.is_some_and(|it| it != Signal::SIGKILL as u8),
        };
        run.end.is_some() && !run.shows_a_kill() && (by_slurm || by_a_requeue)
    }

    /// `Incomplete` leaves a job alone that is not running, so a cancelled one stays cancelled.
    /// It then succeeds too, and only the count of restarts shows what it did.
    fn requeue(&self, job: &Job) -> Result<(), Outcome> {
        let (helper, mut is_accepted) = (self.helper, false);
        while helper.holds() {
            let arguments = ["requeue", "Incomplete", &job.id.to_string()];
            is_accepted = is_accepted
                || logged(helper.slurm.run_as(helper.user(), "scontrol", &arguments)).is_some();
            match logged(Job::one(helper.slurm, job.raw_id)) {
                Some(now) if now.restarts > job.restarts => return Ok(()),
                Some(now) if !now.runs_on(&helper.context.step.node) => return Err(Outcome::Ended),
                Some(now) if !now.may_requeue => return Err(Outcome::NotRequeueable),
                None if is_accepted => return Ok(()),
                _ => helper.sleep(2.0),
            }
        }
        // A call that got no answer can still arrive, so the output stays aside.
        Err(Outcome::Failed)
    }

    fn resize(&self, job: &Job, resize: Resize) -> Result<Outcome, Outcome> {
        self.note(Outcome::OldSize);
        fault::pause_if("update");
        let outcome = resize.apply(self.helper, job).and_then(|()| self.confirm(job, resize));
        if outcome == Err(Outcome::Refused) {
            // With its old size it would only die again.
            let cancelled =
                self.helper.slurm.run_as(self.helper.user(), "scancel", &[&job.id.to_string()]);
            logged(cancelled).ok_or(Outcome::OldSize)?;
        }
        outcome
    }

    fn confirm(&self, job: &Job, resize: Resize) -> Result<Outcome, Outcome> {
        for _ in 0..PENDING_TRIES {
            let now = logged(Job::one(self.helper.slurm, job.raw_id)).ok_or(Outcome::OldSize)?;
            match resize.check(job, &now) {
                _ if now.state == "CANCELLED" => return Err(Outcome::Ended),
                Some(Outcome::Refused) => return Err(Outcome::Refused),
                Some(outcome) => return Ok(outcome),
                None if now.state != "COMPLETING" => break,
                None => {}
            }
            // The job becomes pending only when this step has ended.
            self.note(Outcome::Requeued(resize.new));
            self.helper.release();
            self.helper.sleep(2.0);
        }
        Ok(Outcome::Requeued(resize.new))
    }

    /// For the note in the accounting. Once the step may end, the epilog may have taken its files.
    fn note(&self, outcome: Outcome) {
        if self.helper.holds() {
            let context = self.helper.context;
            ForEpilog {
                retry: Some(outcome.word()),
                restarts: self.restarts,
                ..ForEpilog::new(&self.handoff, context)
            }
            .leave(context);
        }
    }

    fn say(&self, line: &Line) {
        let written = self
            .stderr
            .as_ref()
            .map(|it| writer::open(it)?.write_all(format!("{}\n", line.text).as_bytes()));
        if let Some(Err(error)) = written {
            log::info(&format!("cannot write to the job's output: {error}"));
        }
        log::copy(&line.text);
    }
}
