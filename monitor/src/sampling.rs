//! Samples the job while its step runs, and acts on what that shows before any kill.

use crate::helper;
use crate::{step_notes, warning_signal};
use oomreport::{JobMemory, Line};
use oomsample::{Alert, AlertKind, LinuxNode, Marks, Sampler, Scope, Settings, Told};
use oomwatch::cgroups::{Attributes, Hierarchy, Mark};
use oomwatch::context::Context;
use oomwatch::enrich::Enricher;
use oomwatch::handoff::{Handoff, Script, StepHandoff};
use oomwatch::namespaces;
use oomwatch::protocol::Duty;
use oomwatch::request::PeakScope;
use std::time::{Duration, Instant};

pub struct Sampling {
    pub sampler: Sampler<LinuxNode>,
    pub was_slowed_down: bool,
}

/// Every step's monitor sees the same job, and its cgroup's attributes.
struct JobMarks(Hierarchy);

impl Marks for JobMarks {
    fn claim(&self, cgroup: &[u8], told: Told) -> bool {
        self.0.claim(cgroup, Mark::Told(told))
    }

    fn has(&self, cgroup: &[u8], told: Told) -> bool {
        self.0.has_mark(cgroup, Mark::Told(told))
    }

    fn clear(&self, cgroup: &[u8], told: Told) {
        self.0.clear_mark(cgroup, Mark::Told(told));
    }
}

impl Sampling {
    /// `None` if there is nothing to sample. The extern step has no tasks, and is sampled only for its peak.
    pub fn new(
        context: &Context,
        longest_pause: Option<Duration>,
        wants_peak: bool,
    ) -> Option<Self> {
        let is_extern = context.step.is_extern();
        let settings = Settings {
            longest_pause: longest_pause.filter(|_| wants_peak || !is_extern)?,
            warn_percent: context.request.options.warning.map(|warning| warning.percent),
            reads_processes: !is_extern && namespaces::has_the_kernels_pids("self"),
            wants_peak,
            adds_to_a_peak: step_notes::is_wanted(context),
            shares_its_cgroup: false,
            joins_late: !is_extern
                && !context.step.is_batch()
                && context.request.peak_scope == Some(PeakScope::OneStep),
        };
        let cgroups = context.cgroups.as_ref()?;
        let scope = Scope {
            hierarchy: cgroups.hierarchy.clone(),
            job: cgroups.job().into(),
            leaf: cgroups.leaf.clone(),
            step: cgroups.step.clone(),
            reaper: context.step.stepd_pid,
            helper: None,
            has_only_descendants: false,
            marks: Box::new(JobMarks(cgroups.hierarchy.clone())),
        };
        let node = LinuxNode::new(scope, wants_peak);
        Some(Self { sampler: Sampler::new(node, settings), was_slowed_down: false })
    }

    pub fn deadline(&self, context: &Context) -> Option<Instant> {
        (context.step.is_extern() || !context.running_tasks.is_empty())
            .then(|| self.sampler.deadline())
    }

    pub fn sample_if_due(&mut self, context: &Context) -> Vec<Alert> {
        let is_due = self.deadline(context).is_some_and(|due| due <= Instant::now());
        let mut alerts = if is_due { self.sampler.sample() } else { Vec::new() };
        alerts.retain(|_| !context.step.is_extern());
        alerts
    }

    /// With that gauge's lowest limit.
    pub fn job_memory(&self, gauge: usize, context: &Context) -> JobMemory {
        let gauge = &self.sampler.gauges[gauge];
        let limit_kb = gauge.reading.filter(|it| it.has_limit).and_then(|it| it.lowest_limit_kb());
        let mut job = Enricher::new(context).job_memory(&gauge.cgroup, limit_kb);
        self.sampler.add_to_job(&mut job, gauge);
        job
    }

    /// Sends the signal that is due, and returns what to say.
    pub fn act_on(
        &mut self,
        Alert { gauge, kind }: Alert,
        context: &Context,
        handoff: &mut StepHandoff,
    ) -> Vec<Line> {
        let job = self.job_memory(gauge, context);
        if kind == AlertKind::NoLimit {
            return vec![context.no_effect("--oom-warn", "the job has no memory limit")];
        }
        if kind.is_a_slowdown() {
            self.was_slowed_down = true;
            step_notes::leave_mark(context, Mark::StepSlowedDown);
            if context.is_lowered() && context.retries() > 0 {
                helper::order(
                    Duty::EndSlowJob,
                    context,
                    Some(Handoff::of_a_shortage(&job, Script::EndedForASlowdown)),
                );
            }
        }
        let has_crossed = matches!(kind, AlertKind::NearLimit { has_crossed: true, .. });
        // Tasks that have only just started have no handler yet.
        let signal = context
            .request
            .options
            .warning
            .and_then(|warning| warning.signal())
            .filter(|_| has_crossed);
        let signal = signal.filter(|&signal| warning_signal::send(signal, context, &self.sampler));
        if signal.is_some() && context.retries() > 0 {
            handoff.add_warning(&job);
            let warning = handoff.get().filter(|it| !it.is_kill() && context.step.is_srun());
            if warning.is_some_and(|it| !it.post_for_the_batch_step(context)) {
                helper::order(Duty::TellBatchStep, context, warning.cloned());
            }
        }
        kind.lines(job, signal.map(|it| it.as_str()))
    }
}
