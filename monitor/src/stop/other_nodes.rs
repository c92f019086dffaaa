//! The helper ends a stopped step on its other nodes.

use crate::retry::{Session, logged};
use oomslurm::{JobId, control, queue};
use oomwatch::context::Context;

pub fn stop(session: &Session, Context { step, request, .. }: &Context) {
    session.hold.release();
    // Each `scancel` of a step loads the whole table of jobs.
    session.wait_for_our_turn(request.node_count, 0.0);
    if request.is_heterogeneous {
        // The leader's id in the job's environment is the user's text, and root must not act on that.
        let leader = match session.ask().map(|job| job.id) {
            Some(JobId::Component { leader, .. }) => leader,
            _ => step.job,
        };
        logged(control::kill_heterogeneous_step(session.slurm, leader, &step.name));
    } else if queue::has_step(session.slurm, step.job, &step.name) != Ok(false) {
        logged(control::kill_step(session.slurm, step.job, &step.name));
    }
}
