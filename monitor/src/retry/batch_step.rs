//! What the batch step's helper does when the script has ended: it gathers the steps' handoffs, and makes the attempt.

use super::session::{Session, logged};
use super::{ArrayShape, Attempt, Outputs, Tried, Wish, admin_comment, array};
use crate::sizing::{JobEnd, SizedJob};
use crate::writer;
use jiff::Timestamp;
use nix::sys::signal::Signal;
use oomreport::{Line, Outcome};
use oomslurm::queue::Job;
use oomwatch::cgroups::{Attributes, Members};
use oomwatch::context::Context;
use oomwatch::handoff::{EpilogHold, ForEpilog, Handoff, Script, TOPIC};
use oomwatch::protocol::{Channel, Order, Received};
use oomwatch::timing::FOLLOW_LIMIT;
use oomwatch::{log, signals};
use std::cell::RefCell;
use std::fs::File;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

/// `descriptors` are the step's stderr, and the channel at which the script's own wait.
pub fn conclude(session: &Session, order: &Order, script_status: i32, descriptors: Vec<OwnedFd>) {
    let (context, status) = (&order.context, ExitStatus::from_raw(script_status));
    let mut descriptors = descriptors.into_iter();
    let (stderr, outputs) = (descriptors.next(), descriptors.next());
    let say = |line: Line| say(stderr.as_ref(), &line);
    let sized = SizedJob::of_the_plugin(context);
    let own = order.handoff.clone();
    let retry = (context.retries() > 0)
        .then(|| retry(session, context, own, status, outputs, sized.as_ref(), &say))
        .flatten();
    let end = JobEnd {
        run: order.run.as_deref(),
        has_succeeded: status.success(),
        handoff: order.handoff.as_ref(),
        retry: retry.as_ref(),
    };
    sized.iter().for_each(|job| job.conclude(Some(session), end, FOLLOW_LIMIT, &say));
}

fn retry(
    session: &Session,
    context: &Context,
    own: Option<Handoff>,
    status: ExitStatus,
    output_channel: Option<OwnedFd>,
    sized: Option<&SizedJob>,
    say: &dyn Fn(Line),
) -> Option<Tried> {
    let options = context.request.options;
    let warning_signal = options.warning.and_then(|it| it.signal());
    // With `--oom-action=continue`, a script that succeeds has dealt with the kill itself.
    let always = options.retries_always && (context.stops() || !status.success());
    let mut wish = Wish { retries: context.retries(), always, warning_signal, free_retries: 0 };
    if !status.success() {
        // Slurm would do so next. A requeue would first wake them with SIGCONT and SIGTERM.
        signals::kill_parents_first(context.users(Members::Processes));
    }
    let (mut handoff, job) = gather(session, context, own, status, wish)?;
    sized
        .zip(job.as_ref())
        .into_iter()
        .for_each(|(sized, job)| sized.prepare_the_retry(job, &mut handoff, &mut wish));
    let epilog_hold = RefCell::new(EpilogHold::new(context));
    let restarts = job.as_ref().map(|it| it.restarts);
    let note = |outcome: Outcome, is_last: bool| {
        let mut hold = epilog_hold.borrow_mut();
        if hold.as_ref().is_some_and(EpilogHold::is_in_force) {
            ForEpilog {
                retry: Some(outcome.word()),
                restarts,
                ..ForEpilog::new(&handoff, context)
            }
            .leave(context);
        }
        hold.take_if(|_| is_last);
    };
    let (outcome, resize) = job.as_ref().map_or((Outcome::Failed, None), |job| {
        let attempt = Attempt { session, wish, handoff: &handoff, job, on_progress: &note };
        attempt.run(&outputs(session, context, output_channel))
    });
    note(outcome, true);
    if let Some((job, kb)) =
        job.as_ref().zip(context.allocated_kb()).filter(|_| outcome.runs_again())
    {
        say(Line::was_too_little(job.restarts + 1, kb));
    }
    if handoff.is_kill() || outcome != Outcome::Ended {
        say(Line::note(outcome.sentence()));
    }
    session.hold.release();
    if let (Outcome::Requeued(_), Some(resize), Some(job), Some(shape)) =
        (outcome, resize, &job, ArrayShape::of(&context.request))
    {
        array::learn(session, shape, job, resize).into_iter().for_each(say);
    }
    Some(Tried { handoff, outcome, resize })
}

/// The handoff that speaks for the job, if there is a reason for a retry, and the job as the controller has it.
fn gather(
    session: &Session,
    context: &Context,
    own: Option<Handoff>,
    status: ExitStatus,
    wish: Wish,
) -> Option<(Handoff, Option<Job>)> {
    let ended = Timestamp::now();
    let has_own_kill = own.as_ref().is_some_and(Handoff::is_kill);
    let mut handoffs =
        Vec::from_iter(own.map(without_time_limit).into_iter().chain(of_other_steps(context)));
    let may_have_a_comment = may_come_through_the_controller(context)
        && (!status.success() || wish.warning_signal.is_some());
    let job = may_have_a_comment.then(|| session.ask_while_held());
    if let Some(Some(job)) = &job
        && admin_comment::read(job).is_some()
    {
        handoffs.extend(admin_comment::read_of_this_run(job));
        logged(admin_comment::write(session.slurm, job, None));
    }
    handoffs.retain_mut(|it| still_counts(it, status, ended, wish.warning_signal));
    let handoff = handoffs.into_iter().max_by_key(Handoff::rank);
    let counts = |it: &Handoff| has_own_kill || !status.success() || (wish.always && it.is_kill());
    Some((handoff.filter(counts)?, job.unwrap_or_else(|| session.ask_while_held())))
}

/// The batch step's own stop has killed the script, however long ago that was.
fn without_time_limit(handoff: Handoff) -> Handoff {
    match handoff.script {
        Script::HeldUntil(_) => Handoff { script: Script::HeldUntil(Timestamp::MAX), ..handoff },
        _ => handoff,
    }
}

/// Whether one of the job's steps may have had no way to post its handoff.
fn may_come_through_the_controller(Context { cgroups, request, .. }: &Context) -> bool {
    let can_post =
        cgroups.as_ref().is_some_and(|it| it.hierarchy.post(it.job(), "probe", "batch", b"1"));
    request.node_count != Some(1) || !can_post
}

/// What the job's other steps on this node have posted. One that cannot be read forbids a retry.
fn of_other_steps(context: &Context) -> Vec<Handoff> {
    let Some(cgroups) = &context.cgroups else { return Vec::new() };
    let messages = cgroups.hierarchy.messages(cgroups.job(), TOPIC).unwrap_or(vec![Vec::new()]);
    messages.iter().map(|it| serde_json::from_slice(it).unwrap_or_default()).collect()
}

/// Holds a handoff against how and when the script has ended.
fn still_counts(
    handoff: &mut Handoff,
    status: ExitStatus,
    ended: Timestamp,
    warning_signal: Option<Signal>,
) -> bool {
    match handoff.script {
        Script::HeldUntil(until) if ended > until || status.success() => {
            handoff.script = Script::WentOn
        }
        Script::WarnedUntil(until) => {
            // `scancel --batch` ends the script, and leaves the job running.
            let signal = status.signal().and_then(|it| Signal::try_from(it).ok());
            let signal = signal.filter(|&it| Some(it) != warning_signal);
            return ended <= until
                && !matches!(signal, Some(Signal::SIGKILL | Signal::SIGTERM | Signal::SIGINT));
        }
        Script::EndedForASlowdown => return status.signal() == Some(libc::SIGKILL),
        Script::HeldUntil(_) | Script::WentOn => {}
    }
    true
}

fn outputs(
    session: &Session,
    Context { step, request, .. }: &Context,
    channel: Option<OwnedFd>,
) -> Outputs {
    let files = match channel.map(|it| Channel::from(it).receive::<bool>(&mut [0; 8])) {
        _ if request.appends.unwrap_or_else(|| session.conf().is_on("JobFileAppend")) => {
            Some(Vec::new())
        }
        Some(Received::Message(_, files)) => Some(files.into_iter().map(File::from).collect()),
        _ => None,
    };
    Outputs { files, uid: step.uid, groups: request.groups.clone() }
}

fn say(stderr: Option<&OwnedFd>, line: &Line) {
    let written =
        stderr.map(|it| writer::open(it)?.write_all(format!("{}\n", line.text).as_bytes()));
    if let Some(Err(error)) = written {
        log::info(&format!("cannot write to the job's output: {error}"));
    }
    log::copy(&line.text);
}
