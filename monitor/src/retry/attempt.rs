//! Decides whether a job runs again, requeues it, and gives it the larger size.

use super::kept_output::Outputs;
use super::resize::Resize;
use super::session::{Session, logged};
use nix::sys::signal::Signal;
use oomreport::Outcome;
use oomslurm::accounting::{self, Run};
use oomslurm::queue::Job;
use oomslurm::{Error, State, control};
use oomwatch::handoff::{Handoff, Script};
use oomwatch::{fault, log};
use std::time::{Duration, Instant};

const USUAL_KILL_WAIT_S: u64 = 30;
/// slurmd waits so long, whatever slurm.conf says.
const LEAST_KILL_WAIT_S: u64 = 5;

/// What the user has asked for, within the site's limit.
#[derive(Clone, Copy, Debug)]
pub struct Wish {
    pub retries: u8,
    /// The script is safe to run again from any point.
    pub always: bool,
    pub warning_signal: Option<Signal>,
    /// So many of the job's requeues do not count, because `--oom-size` caused them.
    pub free_retries: u32,
}

/// What came of an attempt.
pub struct Tried {
    pub handoff: Handoff,
    pub outcome: Outcome,
    pub resize: Option<Resize>,
}

pub struct Attempt<'a> {
    pub session: &'a Session<'a>,
    pub wish: Wish,
    pub handoff: &'a Handoff,
    /// As it was while it ran.
    pub job: &'a Job,
    /// Hears what the outcome would be if the attempt were cut off now. `true` if only the job's end can tell more.
    pub on_progress: &'a dyn Fn(Outcome, bool),
}

impl Attempt<'_> {
    pub fn run(&self, outputs: &Outputs) -> (Outcome, Option<Resize>) {
        let resize = match self
            .check()
            .and_then(|()| Resize::choose(self.session, self.job, self.handoff))
        {
            Ok(resize) => resize,
            Err(refusal) => return (refusal, None),
        };
        let Some(kept) = logged(
            outputs
                .move_aside(self.job.raw_id, self.job.restarts + 1)
                .map_err(|error| format!("cannot keep the job's output: {error}")),
        ) else {
            return (Outcome::OutputAtRisk, None);
        };
        (self.on_progress)(Outcome::Failed, false);
        fault::pause_if("requeue");
        let outcome = match self.requeue() {
            Ok(()) => self.resize(resize),
            // A call that got no answer can still arrive, and the next run would then empty the output.
            Err(None) => return (Outcome::Failed, None),
            Err(Some(outcome)) => outcome,
        };
        if !outcome.runs_again() {
            kept.move_back();
        }
        (outcome, Some(resize))
    }

    fn check(&self) -> Result<(), Outcome> {
        let Self { job, handoff, .. } = self;
        match (handoff.more_memory_helps, handoff.is_steps_limit) {
            _ if !job.runs_on(self.session.node) => Err(self.why_it_has_ended(job)),
            _ if !job.may_requeue => Err(Outcome::NotRequeueable),
            _ if handoff.script == Script::WentOn && !self.wish.always => Err(Outcome::WentOn),
            (Some(false), _) => Err(Outcome::WouldNotHelp),
            (None, _) => Err(Outcome::NoSize),
            (Some(true), true) => Err(Outcome::StepsLimit),
            (Some(true), false) if !self.has_tries_left() => Err(Outcome::LastTry),
            (Some(true), false) => Ok(()),
        }
    }

    /// While the step is held, the job cannot end by itself.
    fn why_it_has_ended(&self, now: &Job) -> Outcome {
        if self.session.hold.is_on() || now.state.was_ended_from_outside() {
            Outcome::Ended
        } else {
            Outcome::TooLate
        }
    }

    /// Every requeue counts, unless the accounting shows that it was not ours.
    fn has_tries_left(&self) -> bool {
        let (job, allowed) = (self.job, u32::from(self.wish.retries) + self.wish.free_retries);
        let others = || {
            let runs =
                accounting::runs(self.session.slurm, &job.id, job.raw_id).unwrap_or_default();
            let earlier = runs.iter().take(job.restarts as usize);
            earlier.filter(|run| self.was_ended_by_another(run)).count() as u32
        };
        job.restarts < allowed || job.restarts - others() < allowed
    }

    /// Before our requeue the script has ended: by SIGKILL, or in any way after a warning's signal.
    fn was_ended_by_another(&self, run: &Run) -> bool {
        let signal = run.batch_step().and_then(|step| step.signal);
        let by_slurm = matches!(run.state, State::NodeFail | State::Preempted | State::BootFail);
        let by_a_requeue = match self.wish.warning_signal {
            Some(Signal::SIGTERM) => false,
            Some(_) => signal == Some(Signal::SIGTERM as u8),
            None => signal.is_some_and(|it| it != Signal::SIGKILL as u8),
        };
        run.end.is_some() && !run.shows_a_kill() && (by_slurm || by_a_requeue)
    }

    /// Succeeds when Slurm has accepted the call. An error is `None` if the job's fate is not known.
    fn requeue(&self) -> Result<(), Option<Outcome>> {
        let session = self.session;
        while session.has_time() {
            let (was_held, start) = (session.hold.is_on(), Instant::now());
            if was_held && logged(control::requeue(session.slurm, &self.job.id)).is_some() {
                session.hold.release_by(start + self.hold_after_the_requeue());
                return Ok(());
            }
            match session.ask() {
                Some(now) if now.was_requeued_since(self.job) => return Ok(()),
                Some(now) if !now.runs_on(session.node) => {
                    return Err(Some(self.why_it_has_ended(&now)));
                }
                Some(now) if !now.may_requeue => return Err(Some(Outcome::NotRequeueable)),
                // Once the job has ended, no late call can requeue it.
                Some(_) if !was_held => session.hold.release(),
                _ => {}
            }
            session.sleep(2.0);
        }
        Err(None)
    }

    /// After `KillWait`, slurmd tells the step to terminate. If it ends in that very moment, a race in older
    /// releases of Slurm drains the node (SchedMD's ticket 22864). So the step must have ended well before.
    fn hold_after_the_requeue(&self) -> Duration {
        let kill_wait = self.session.conf().get("KillWait").and_then(|it| it.parse().ok());
        Duration::from_secs(
            kill_wait.unwrap_or(USUAL_KILL_WAIT_S).clamp(LEAST_KILL_WAIT_S, u16::MAX.into()),
        ) / 2
    }

    /// One look at the job after the update shows what came of both calls. An update can succeed and change
    /// nothing, or be changed by the site. One that gets no answer can have arrived.
    fn resize(&self, resize: Resize) -> Outcome {
        let Self { session, job, .. } = *self;
        let (mut so_far, mut last_error) = (Outcome::OldSize, None);
        (self.on_progress)(so_far, false);
        fault::pause_if("update");
        while session.has_time() {
            let error = if so_far == Outcome::OldSize {
                resize.send(session, job, &job.id).err()
            } else {
                None
            };
            match &error {
                Some(error) => log::info(&error.message),
                None => {
                    so_far = Outcome::Requeued(resize.new);
                    (self.on_progress)(so_far, false);
                }
            }
            let Some(now) = session.ask() else {
                last_error = None;
                session.sleep(1.0);
                continue;
            };
            if !now.was_requeued_since(job) && !now.runs_on(session.node) {
                return self.why_it_has_ended(&now);
            }
            self.undo_a_suspensions_hold(&now);
            let is_settled = now.state != State::RequeuedByFederation;
            match (resize.check(job, &now).filter(|_| is_settled), &error) {
                (Some(given @ Outcome::Requeued(_)), _) => return given,
                _ if now.state == State::Cancelled => return Outcome::Ended,
                _ if is_settled && !matches!(now.state, State::Pending | State::Completing) => {
                    return so_far;
                }
                (Some(_), None) => return self.cancel(),
                (_, Some(error)) if is_settled && is_a_refusal(error, &last_error) => {
                    return self.cancel();
                }
                (None, None) if now.is_pending() => return so_far,
                (_, Some(error)) if is_settled && !error.is_about_the_jobs_state() => {}
                // The rest shows only when the job has left its nodes.
                _ => {
                    (self.on_progress)(so_far, true);
                    session.hold.release();
                }
            }
            last_error = error;
            session.sleep(1.0);
        }
        so_far
    }

    /// `scontrol suspend` takes a job's priority, and a requeue does not give it back.
    fn undo_a_suspensions_hold(&self, now: &Job) {
        let was_on_hold =
            self.job.is_held() || (now.is_held() && self.job.state != State::Suspended);
        if now.has_no_priority && now.state != State::Suspended && !was_on_hold {
            logged(control::release(self.session.slurm, &self.job.id));
        }
    }

    /// With its old size the job would only die again.
    fn cancel(&self) -> Outcome {
        let cancelled = logged(control::cancel(self.session.slurm, &self.job.id));
        cancelled.map_or(Outcome::OldSize, |()| Outcome::Refused)
    }
}

/// A `job_submit` rule can refuse with any error. So it counts as a refusal if the controller answers in
/// between, and gives the same error again.
fn is_a_refusal(error: &Error, before: &Option<Error>) -> bool {
    !error.is_timeout && !error.is_about_the_jobs_state() && before.as_ref() == Some(error)
}
