//! What an `srun` step's helper does: it tells the batch step of its kill, and ends the script that waits for the step.

use super::resize::can_get_more;
use super::session::{Session, logged};
use super::{admin_comment, resize};
use crate::stop::other_nodes;
use oomslurm::queue::Job;
use oomslurm::{JobId, State, control};
use oomwatch::cgroups::Members;
use oomwatch::context::Context;
use oomwatch::handoff::{Handoff, Script};
use oomwatch::{fault, signals};

/// In pauses. If the batch host has a kill too, its own helper ends the script, and no other node need call.
const BATCH_HOSTS_HEAD_START: f64 = 4.0;

/// The step's last exit waits meanwhile, so `srun` does not return. It is let go only when the script is dead.
pub fn tell_the_batch_step(session: &Session, context: &Context, handoff: &Handoff) {
    let request = &context.request;
    let ends_the_script = handoff.is_kill() && context.holds_the_script();
    if ends_the_script {
        // The report is still on its way to `srun`, which dies with the script.
        session.sleep(1.0);
    } else {
        session.hold.release();
    }
    fault::pause_if("tell");
    if handoff.post_for_the_batch_step(context)
        && (!ends_the_script || kill_the_script_here(context))
    {
        // The batch step may have decided just before, on another step's word.
        if ends_the_script && forbids_a_retry(handoff, context) {
            session.hold.release();
            follow_the_job(session, context, handoff, 8);
        }
        return;
    }
    // That a script may have gone on must be heard before any requeue.
    let can_wait = request.has_other_nodes && matches!(handoff.script, Script::HeldUntil(_));
    session
        .wait_for_our_turn(request.node_count, if can_wait { BATCH_HOSTS_HEAD_START } else { 0.0 });
    let Some(job) = session.ask_while_held() else { return };
    if !job.is_batch || matches!(job.id, JobId::Component { .. }) {
        if ends_the_script && request.has_other_nodes {
            other_nodes::stop(session, context);
        }
        return;
    }
    if job.runs_on(session.node) {
        tell_through_the_controller(session, handoff, &job, ends_the_script);
    }
    if ends_the_script {
        follow_the_job(session, context, handoff, 0);
    }
}

/// The batch step then finds the handoff, as after a kill.
pub fn end_the_slow_job(session: &Session, context: &Context, handoff: &Handoff) {
    if can_get_more(session, handoff) && handoff.post_for_the_batch_step(context) {
        kill_the_script_here(context);
    }
}

fn forbids_a_retry(handoff: &Handoff, context: &Context) -> bool {
    handoff.script == Script::WentOn && !context.request.options.retries_always
}

/// Returns false if the script's processes cannot be found.
fn kill_the_script_here(context: &Context) -> bool {
    let Some((cgroups, batch)) =
        context.cgroups.as_ref().and_then(|it| Some((it, it.sibling("batch")?)))
    else {
        return false;
    };
    let processes = cgroups.in_tasks_of(&batch, Members::Processes);
    let has_any = !processes.is_empty();
    signals::kill_parents_first(processes);
    has_any
}

fn tell_through_the_controller(
    session: &Session,
    handoff: &Handoff,
    job: &Job,
    ends_the_script: bool,
) {
    let earlier = admin_comment::read_of_this_run(job);
    let is_renewed =
        |it: &Handoff| !it.is_kill() && handoff.time.duration_since(it.time).as_mins() >= 1;
    if earlier.as_ref().is_none_or(|it| handoff.rank() > it.rank() || is_renewed(it)) {
        logged(admin_comment::write(session.slurm, job, Some(handoff)));
    }
    let is_being_ended = earlier.is_some_and(
        |it| matches!(it.script, Script::HeldUntil(until) if until > jiff::Timestamp::now()),
    );
    if ends_the_script && !is_being_ended {
        fault::pause_if("scancel");
        logged(control::kill_script(session.slurm, &job.id));
    }
}

/// Waits for the run's end: for as long as the hook does, and then for so many more tries. If the job was requeued,
/// the batch step may not have heard this node. Then this cancels it if the script went on, or raises its size.
fn follow_the_job(session: &Session, context: &Context, handoff: &Handoff, mut tries: u32) {
    let job = loop {
        session.sleep(1.5);
        match session.ask() {
            Some(job) if !job.runs_on(session.node) => break job,
            _ if session.hold.is_on() => {}
            _ if tries > 0 => tries -= 1,
            _ => return,
        }
    };
    session.hold.release();
    if admin_comment::read(&job).is_some_and(|it| it == *handoff) {
        logged(admin_comment::write(session.slurm, &job, None));
    }
    let is_requeued = Some(job.restarts) > context.request.restarts
        && matches!(job.state, State::Pending | State::Completing);
    if is_requeued && forbids_a_retry(handoff, context) {
        logged(control::cancel(session.slurm, &job.id));
    } else if is_requeued && handoff.more_memory_helps == Some(true) && !handoff.is_steps_limit {
        // The batch step's own update comes first.
        session.sleep(3.0);
        resize::raise_if_too_small(session, handoff);
    }
}
