//! What follows a kill besides its report: the handoff to the epilog, and the stop.

use super::Pipeline;
use crate::context::Context;
use crate::handoff::Handoff;
use crate::log;
use crate::stop::Stop;
use oomreport::{Line, Victim};
use std::process::Child;

#[derive(Debug, Default)]
pub(super) struct Actions {
    handoff: Option<Handoff>,
    /// The epilog's file lacks what `handoff` says.
    has_news: bool,
    stop: Stop,
}

impl Actions {
    /// The first victim with a size speaks for the step, as it does in the report.
    pub(super) fn note(&mut self, victim: &Victim, context: &Context) {
        let has_more =
            |old: &Handoff| old.suggested_kb.is_none() && victim.record.suggested_mem_kb.is_some();
        if context.site.has_epilog && self.handoff.as_ref().is_none_or(has_more) {
            self.handoff = Some(Handoff::new(victim, context));
            self.has_news = true;
        }
    }

    fn leave_the_handoff(&mut self, context: &Context) {
        if let Some(handoff) = &self.handoff
            && std::mem::take(&mut self.has_news)
            && let Err(error) = handoff.leave(context)
        {
            log::info(&format!("cannot leave a file for the epilog: {error}"));
        }
    }
}

/// Why `--oom-retry` cannot work for this job, as far as that is known without asking Slurm.
pub(super) fn no_retry(Context { step, request, site, .. }: &Context) -> Option<Line> {
    let reason = match (site.has_epilog, request.component) {
        (false, _) => "this site has not switched it on",
        (true, Some(_)) => "it does not work for heterogeneous jobs",
        (true, None) => return None,
    };
    (step.is_batch() && request.options.retries > 0).then(|| Line::no_retry(reason))
}

impl Pipeline {
    /// Call it after each scan.
    pub(super) fn act(&mut self, has_first_victim: bool) {
        let (actions, context) = (&mut self.actions, &self.context);
        if self.sinks.has_victims() && Stop::is_wanted(context) {
            // A hook runs after a task's end, so slurmstepd has allocated already.
            if self.is_monitors {
                actions.stop.wait_for_headroom(context);
            }
            actions.stop.kill_the_tasks(context);
            if has_first_victim {
                self.sinks.user.add_line(Stop::line(context));
            }
        }
        actions.leave_the_handoff(context);
    }

    /// How often the job has been requeued.
    pub fn set_restarts(&mut self, restarts: u32) {
        self.context.request.restarts = Some(restarts);
        if let Some(handoff) = &mut self.actions.handoff {
            handoff.restarts = Some(restarts);
            self.actions.has_news = true;
            self.actions.leave_the_handoff(&self.context);
        }
    }

    /// Whether a stopped step still runs on other nodes.
    pub fn must_stop_other_nodes(&self) -> bool {
        self.actions.stop == Stop::Here
    }

    /// Call it when the report is out. Returns the command that does it.
    pub fn stop_other_nodes(&mut self) -> Option<Child> {
        self.actions.stop.reach_the_other_nodes(&self.context)
    }
}
