//! What the steps of a job on one node leave for the step that tells its peak.
//!
//! A monitor reads only its own step's processes, since it knows only that step's limits. And on cgroup v1,
//! the job's counter lacks the kills of its steps.

use oomsample::Workload;
use oomwatch::cgroups::{Attributes, Mark};
use oomwatch::context::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

const KILLS: &str = "kills";
const WORKLOAD: &str = "workload";
/// The job's account, partition and name, for the extern step, which has no environment.
const LABELS: &str = "labels";

pub type Labels = [Option<String>; 3];

pub fn leave_mark(context: &Context, mark: Mark) {
    context.cgroups.iter().for_each(|it| _ = it.hierarchy.claim(it.job(), mark));
}

pub fn has_mark(context: &Context, mark: Mark) -> bool {
    context.cgroups.as_ref().is_some_and(|it| it.hierarchy.has_mark(it.job(), mark))
}

/// Whether this step is to leave its workload.
pub fn is_wanted(context: &Context) -> bool {
    context.step.is_srun() && has_mark(context, Mark::WantsPeak)
}

fn post(context: &Context, topic: &str, sender: &str, note: &impl Serialize) {
    let message = serde_json::to_vec(note).unwrap_or_default();
    context.cgroups.iter().for_each(|it| _ = it.hierarchy.post(it.job(), topic, sender, &message));
}

/// `None` if they cannot all be read.
fn notes<T: DeserializeOwned>(context: &Context, topic: &str) -> Option<Vec<T>> {
    let cgroups = context.cgroups.as_ref()?;
    let messages = cgroups.hierarchy.messages(cgroups.job(), topic)?;
    messages.iter().map(|it| serde_json::from_slice(it).ok()).collect()
}

pub fn leave_kills(context: &Context, victims: u64) {
    post(context, KILLS, &context.step.name, &victims);
}

/// Of all steps. The job's counter comes second, since it also has the processes that a stop took along.
pub fn kills(context: &Context) -> Option<u64> {
    let cgroups = context.cgroups.as_ref()?;
    match notes::<u64>(context, KILLS).map(|all| all.into_iter().sum()) {
        Some(0) => cgroups.hierarchy.kills(cgroups.job()).ok(),
        // Only thousands of steps with kills make the list too long.
        sum => sum.or(Some(1)),
    }
}

/// A job can have many thousand steps, so only one that adds something leaves a note.
pub fn leave_workload(context: &Context, own: &Workload) {
    if own.is_notably_above(&workload(context)) {
        post(context, WORKLOAD, &context.step.name, own);
    }
}

pub fn workload(context: &Context) -> Workload {
    notes(context, WORKLOAD).into_iter().flatten().fold(Workload::default(), Workload::and)
}

pub fn own_labels(Context { request, .. }: &Context) -> Labels {
    [&request.account, &request.partition, &request.job_name].map(Option::clone)
}

pub fn leave_labels(context: &Context) {
    post(context, LABELS, "job", &own_labels(context));
}

pub fn labels(context: &Context) -> Option<Labels> {
    notes(context, LABELS)?.pop()
}
