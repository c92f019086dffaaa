//! What an `srun` step's helper does: it ends the step on its other nodes, or the script that waits for the step.

use super::session::{Helper, logged};
use super::{admin_comment, resize};
use oomslurm::JobId;
use oomslurm::queue::{self, Job};
use oomwatch::context::Context;
use oomwatch::handoff::{Handoff, Script};
use oomwatch::timing::ALL_TURNS;
use oomwatch::{fault, signals};
use std::hash::{DefaultHasher, Hash, Hasher};

/// In pauses. If the batch host has a kill too, its own helper ends the script, and no other node need call.
const BATCH_HOSTS_HEAD_START: f64 = 4.0;

/// Many nodes can have a kill at once, and each `scancel` loads the whole table of jobs. So twice as many nodes
/// begin with each pause. However many have a kill, few begin before the first has done the work.
fn wait_for_our_turn(helper: &Helper, first_turn: f64) {
    let Context { step, request, .. } = helper.context;
    let mut hasher = DefaultHasher::new();
    (&step.node, step.job).hash(&mut hasher);
    let place = hasher.finish() % u64::from(request.node_count.unwrap_or(1).max(1));
    helper.sleep_at_most(first_turn + (place as f64 + 1.0).log2(), ALL_TURNS);
}

pub fn stop_on_other_nodes(helper: &Helper) {
    helper.release();
    wait_for_our_turn(helper, 0.0);
    let step = format!("{}.{}", helper.context.step.job, helper.context.step.name);
    if queue::has_step(helper.slurm, &step) != Ok(false) {
        logged(helper.slurm.run("scancel", &["--signal=KILL", &step]));
    }
}

/// The step's last exit waits meanwhile, so `srun` does not return. It is let go only when the script is dead.
pub fn tell_the_batch_step(helper: &Helper, handoff: &Handoff) {
    let ends_the_script = handoff.is_kill() && helper.context.holds_the_script();
    if ends_the_script {
        // The report is still on its way to `srun`, which dies with the script.
        helper.sleep(1.0);
    } else {
        helper.release();
    }
    fault::pause_if("tell");
    if handoff.post_for_the_batch_step(helper.context)
        && (!ends_the_script || kill_the_script_here(helper.context))
    {
        // The batch step may have decided just before, on another step's word.
        if ends_the_script && handoff.script == Script::WentOn {
            helper.release();
            follow_the_job(helper, handoff, 8);
        }
        return;
    }
    // That a script may have gone on must be heard before any requeue.
    let can_wait =
        helper.context.request.has_other_nodes && matches!(handoff.script, Script::HeldUntil(_));
    wait_for_our_turn(helper, if can_wait { BATCH_HOSTS_HEAD_START } else { 0.0 });
    let job = loop {
        match logged(Job::one(helper.slurm, helper.context.step.job)) {
            Some(job) => break job,
            None if helper.holds() => helper.sleep(1.0),
            None => return,
        }
    };
    if !job.is_batch || matches!(job.id, JobId::Component { .. }) {
        if ends_the_script && helper.context.request.has_other_nodes {
            stop_on_other_nodes(helper);
        }
        return;
    }
    if job.runs_on(&helper.context.step.node) {
        tell_through_the_controller(helper, handoff, &job, ends_the_script);
    }
    if ends_the_script {
        follow_the_job(helper, handoff, 0);
    }
}

/// Returns false if the script's processes cannot be found.
fn kill_the_script_here(context: &Context) -> bool {
    let Some((cgroups, batch)) =
        context.cgroups.as_ref().and_then(|it| Some((it, it.sibling("batch")?)))
    else {
        return false;
    };
    let threads = cgroups.threads_in_tasks_of(&batch);
    let has_any = !threads.is_empty();
    signals::kill_parents_first(threads);
    has_any
}

fn tell_through_the_controller(
    helper: &Helper,
    handoff: &Handoff,
    job: &Job,
    ends_the_script: bool,
) {
    let earlier = admin_comment::read(job)
        .filter(|it| job.start.is_none_or(|start| it.time.as_second() >= start));
    let is_renewed =
        |it: &Handoff| !it.is_kill() && handoff.time.duration_since(it.time).as_mins() >= 1;
    if earlier.as_ref().is_none_or(|it| handoff.rank() > it.rank() || is_renewed(it)) {
        logged(admin_comment::write(helper.slurm, job, Some(handoff)));
    }
    let is_being_ended = earlier.is_some_and(
        |it| matches!(it.script, Script::HeldUntil(until) if until > jiff::Timestamp::now()),
    );
    if ends_the_script && !is_being_ended {
        fault::pause_if("scancel");
        // SIGKILL would cancel a job that has just been requeued. From Slurm 24.05 the controller itself checks the state.
        let arguments =
            ["--batch", "--ctld", "--state=RUNNING", "--signal=KILL", &job.id.to_string()];
        logged(helper.slurm.run("scancel", &arguments));
    }
}

/// Waits for the run's end: for as long as the hook does, and then for so many more tries. If the job was requeued,
/// the batch step may not have heard this node. Then this cancels it if the script went on, or raises its size.
fn follow_the_job(helper: &Helper, handoff: &Handoff, mut tries: u32) {
    let Context { step, request, .. } = helper.context;
    let job = loop {
        match Job::one(helper.slurm, step.job) {
            Ok(job) if !job.runs_on(&step.node) => break job,
            _ if helper.holds() => {}
            _ if tries > 0 => tries -= 1,
            _ => return,
        }
        helper.sleep(1.5);
    };
    helper.release();
    if admin_comment::read(&job).is_some_and(|it| it == *handoff) {
        logged(admin_comment::write(helper.slurm, &job, None));
    }
    let is_requeued = Some(job.restarts) > request.restarts
        && matches!(job.state.as_str(), "PENDING" | "COMPLETING");
    if is_requeued && handoff.script == Script::WentOn {
        logged(helper.slurm.run_as(helper.user(), "scancel", &[&job.id.to_string()]));
    } else if is_requeued && handoff.more_memory_helps == Some(true) && !handoff.is_steps_limit {
        // The batch step's own update comes first.
        helper.sleep(3.0);
        resize::raise_if_too_small(helper, handoff);
    }
}
