//! What a step's kill means for its job. The step hands that to the batch step, which decides on a retry,
//! and to `oom-detect epilog`, which writes the note.
//!
//! A step can outlast an upgrade, so this is JSON, in which unknown keys are skipped.

mod for_epilog;

pub use for_epilog::{EpilogHold, ForEpilog};

use crate::cgroups::Attributes;
use crate::context::Context;
use crate::timing::PROMISED_HOLD;
use jiff::{SignedDuration, Timestamp};
use oomreport::{Cause, JobMemory, MemoryOption, Role, Victim};
use serde::{Deserialize, Serialize};

/// Of its attribute on the job's cgroup.
pub const TOPIC: &str = "handoff";
/// A job that fails within this time of its warning's signal is taken to have ended for it.
const AFTER_A_WARNING: SignedDuration = SignedDuration::from_mins(10);

/// What the job's script may have done since. A second run is safe only if it has done nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Script {
    /// Nothing shows that it stood still.
    #[default]
    WentOn,
    /// The step stood still, and does not end before that time.
    HeldUntil(Timestamp),
    /// Nothing was killed. The job got its warning's signal, which counts until that time.
    WarnedUntil(Timestamp),
    /// Nothing was killed. We have ended the script, because the size that we gave it slowed it down.
    EndedForASlowdown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Handoff {
    pub script: Script,
    pub time: Timestamp,
    pub node: String,
    pub cause: Cause,
    pub limit_kb: Option<u64>,
    pub more_memory_helps: Option<bool>,
    /// The limit was one that only srun's own option can raise.
    pub is_steps_limit: bool,
    /// What the job had on that node, and what the report suggests there.
    pub allocated_kb: Option<u64>,
    pub suggested_kb: Option<u64>,
    pub option_to_try: Option<MemoryOption>,
    /// The job's own option, if that is sure.
    pub option: Option<MemoryOption>,
}

impl Handoff {
    pub fn new(victim: &Victim) -> Self {
        let Victim { record, facts } = victim;
        Self {
            script: Script::WentOn,
            time: record.time.unwrap_or_else(Timestamp::now),
            node: record.node.clone().unwrap_or_default(),
            cause: record.cause,
            limit_kb: record.limit_kb,
            more_memory_helps: victim.more_memory_helps(),
            is_steps_limit: victim.met_the_steps_own_limit(),
            allocated_kb: facts.allocated_kb,
            suggested_kb: record.suggested_mem_kb,
            option_to_try: victim.size_to_try().map(|advice| advice.option),
            option: facts.option,
        }
    }

    /// The job has got its warning's signal.
    pub fn of_a_warning(job: &JobMemory) -> Self {
        Self::of_a_shortage(job, Script::WarnedUntil(Timestamp::now() + AFTER_A_WARNING))
    }

    /// The job needs more than its limit.
    pub fn of_a_shortage(job: &JobMemory, script: Script) -> Self {
        let advice = job.size_to_try();
        Self {
            script,
            time: Timestamp::now(),
            node: job.node.clone().unwrap_or_default(),
            cause: if job.is_steps_limit { Cause::StepLimit } else { Cause::JobLimit },
            limit_kb: job.limit_kb,
            more_memory_helps: Some(true),
            is_steps_limit: job.is_steps_limit,
            allocated_kb: job.request.allocated_kb,
            suggested_kb: advice.map(|it| it.total_kb),
            option_to_try: advice.map(|it| it.option),
            option: job.request.option,
        }
    }

    pub fn is_kill(&self) -> bool {
        !matches!(self.script, Script::WarnedUntil(_) | Script::EndedForASlowdown)
    }

    /// Of several, the greatest speaks for the job: a kill before a warning, a script that went on before
    /// one that did not, one that a retry can cure before one that it cannot, and then the largest growth.
    pub fn rank(&self) -> impl Ord + use<> {
        let growth = self
            .suggested_kb
            .zip(self.allocated_kb)
            .and_then(|(new, old)| new.saturating_mul(100).checked_div(old));
        (
            self.is_kill(),
            matches!(self.script, Script::WentOn | Script::EndedForASlowdown),
            growth.filter(|_| !self.is_steps_limit),
            self.suggested_kb.is_some(),
        )
    }

    /// Returns false unless the batch step runs on this node, and can read it there.
    pub fn post_for_the_batch_step(&self, context: &Context) -> bool {
        let cgroups = context.cgroups.as_ref().filter(|it| it.sibling("batch").is_some());
        let message = serde_json::to_vec(self).unwrap_or_default();
        cgroups.is_some_and(|it| it.hierarchy.post(it.job(), TOPIC, &context.step.name, &message))
    }
}

/// A step's handoff, as its victims come in.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepHandoff {
    handoff: Option<Handoff>,
    /// The death of such a process lets the process above it go on. That of a task reaches only Slurm.
    has_lost_a_child: bool,
    is_judged: bool,
    has_news: bool,
}

impl StepHandoff {
    pub fn get(&self) -> Option<&Handoff> {
        self.handoff.as_ref()
    }

    /// The first victim with a size speaks for the step, as it does in the report.
    pub(crate) fn add_victim(&mut self, victim: &Victim) {
        self.has_lost_a_child |= victim.record.role != Some(Role::Task);
        let kill = self.handoff.as_ref().filter(|old| old.is_kill());
        if kill.is_none_or(|old| {
            old.suggested_kb.is_none() && victim.record.suggested_mem_kb.is_some()
        }) {
            self.is_judged &= kill.is_some();
            self.handoff = Some(Handoff {
                script: kill.map_or(Script::WentOn, |old| old.script),
                ..Handoff::new(victim)
            });
            self.has_news = true;
        }
    }

    pub fn add_warning(&mut self, job: &JobMemory) {
        if self.handoff.as_ref().is_none_or(|old| !old.is_kill()) {
            self.handoff = Some(Handoff::of_a_warning(job));
            (self.is_judged, self.has_news) = (true, true);
        }
    }

    /// Whether it has a kill, and does not yet say what the script did.
    pub fn awaits_judgement(&self) -> bool {
        self.handoff.is_some() && !self.is_judged
    }

    /// Settles that, once. `was_suspended_in_time` says that no process can have noticed a victim's end.
    pub fn judge(&mut self, was_suspended_in_time: bool, context: &Context) {
        let Some(handoff) = self.handoff.as_mut().filter(|_| !self.is_judged) else { return };
        if context.holds_the_script() && (was_suspended_in_time || !self.has_lost_a_child) {
            handoff.script = Script::HeldUntil(Timestamp::now() + PROMISED_HOLD);
        }
        (self.is_judged, self.has_news) = (true, true);
    }

    pub(crate) fn leave(&mut self, context: &Context) {
        let Some(handoff) = self.handoff.as_ref().filter(|_| std::mem::take(&mut self.has_news))
        else {
            return;
        };
        // Also a step without the option posts it: its kill must keep the job from a retry.
        if self.is_judged && context.site.max_retries() > 0 && context.step.is_srun() {
            handoff.post_for_the_batch_step(context);
        }
        ForEpilog::new(handoff, context).leave(context);
    }
}
