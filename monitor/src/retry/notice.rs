//! Tells a batch job at its start that it cannot be requeued.
//!
//! That takes slurm.conf and Slurm's controller, and either can hang. So a thread asks them.

use oomreport::{Line, Outcome};
use oomslurm::Programs;
use oomslurm::conf::{self, Conf};
use oomslurm::queue::Job;
use oomwatch::context::Context;
use oomwatch::threads::{WithoutThread, Worker};
use oomwatch::timing::COMMAND_LIMIT;

/// The worker stays idle if there can be nothing to say.
pub fn start(worker: &mut Worker<Option<Line>>, context: &Context) {
    if context.step.is_batch() && context.retries() > 0 && context.request.may_requeue != Some(true)
    {
        let context = context.clone();
        worker.start(move || ask(&context), WithoutThread::GiveUp);
    }
}

/// Only a job that seems not to be requeueable costs the controller a call. A site's rule may have changed it.
fn ask(Context { step, request, .. }: &Context) -> Option<Line> {
    let by_default =
        || !Conf::read(&conf::usual_path()).is_ok_and(|it| it.get("JobRequeue") == Some("0"));
    if request.may_requeue.unwrap_or_else(by_default) {
        return None;
    }
    let job =
        Job::one(&Programs::in_folder(step.commands_folder.as_deref(), COMMAND_LIMIT), step.job)
            .ok()?;
    (!job.may_requeue).then(|| Line::note(Outcome::NotRequeueable.sentence()))
}
