//! The part of the pipeline that works before any kill: samples, and the alerts that follow from them.

use super::{Pipeline, actions};
use crate::alerts::{Alert, Alerts};
use crate::config::Config;
use crate::context::Context;
use crate::enrich::Enricher;
use crate::request::Request;
use crate::sampler::{Gauge, Sampler};
use crate::signals;
use oomreport::Line;
use std::time::Instant;

impl Pipeline {
    /// Switches on what only a process outside the job may do. Call it before any event.
    pub fn in_the_monitor(mut self, config: &Config) -> Self {
        let Context { step, sampler, .. } = &mut self.context;
        let longest_pause = config.sample.filter(|_| !step.is_extern());
        *sampler = longest_pause.map(|pause| Sampler::new(step, pause, self.pids_match));
        Self { is_monitors: true, ..self }
    }

    pub(super) fn set_request(&mut self, request: Request) {
        let context = &mut self.context;
        if self.is_monitors {
            context.site.read_slurm_conf(context.step.node.clone(), request.partition.clone());
        }
        if request.options.warning.is_some() && (context.sampler.is_none() || !request.has_cgroup) {
            self.sinks
                .user
                .add_line(no_warning(context, "this node does not watch a job's memory"));
        }
        context.request = request;
        if let Some(line) = actions::no_retry(context) {
            self.sinks.user.add_line(line);
        }
    }

    /// `None` if no samples are taken now.
    pub fn sample_deadline(&self) -> Option<Instant> {
        let Context { sampler, cgroups, running_tasks, .. } = &self.context;
        let has_work = cgroups.is_some() && !running_tasks.is_empty();
        sampler.as_ref().filter(|_| has_work).map(Sampler::deadline)
    }

    /// Call it after a scan, so that a kill is known before any process is read.
    pub fn sample_if_due(&mut self) {
        if self.sample_deadline().is_none_or(|due| due > Instant::now()) {
            return;
        }
        let Context { sampler: Some(sampler), cgroups: Some(cgroups), request, .. } =
            &mut self.context
        else {
            return;
        };
        let percent = request.options.warning.map(|warning| warning.percent);
        sampler.sample(cgroups, percent);
        self.alerts.resize_with(sampler.gauges.len(), Alerts::default);
        let mut found = Vec::new();
        for (index, (gauge, alerts)) in sampler.gauges.iter().zip(&mut self.alerts).enumerate() {
            found.extend(
                alerts.check(gauge, &cgroups.hierarchy, percent).into_iter().map(|it| (index, it)),
            );
        }
        for (index, alert) in found {
            self.context.site.update();
            let gauge = self.context.sampler.as_ref().map(|sampler| &sampler.gauges[index]);
            for line in gauge.map(|gauge| act(alert, gauge, &self.context)).unwrap_or_default() {
                self.sinks.user.add_line(line);
            }
        }
    }
}

fn no_warning(context: &Context, reason: &str) -> Line {
    Line::note(format!("--oom-warn has no effect on {}: {reason}.", context.step.node))
}

/// Sends the signal that is due, and returns what to say.
fn act(alert: Alert, gauge: &Gauge, context: &Context) -> Vec<Line> {
    let forecast = || Enricher::new(context).forecast(gauge);
    let (is_news, has_crossed) = match alert {
        Alert::NearLimit { is_news, has_crossed } => (is_news, has_crossed),
        Alert::NoLimit => return vec![no_warning(context, "the job has no memory limit")],
        Alert::SlowedDown => return Line::slowed_down(&forecast()),
    };
    // Tasks that have only just started have no handler yet.
    let mut signal =
        context.request.options.warning.and_then(|warning| warning.signal).filter(|_| has_crossed);
    if signal.is_some_and(|signal| !signals::warn(signal, context)) {
        signal = None;
    }
    let held_kb = gauge.reading.map_or(0, |reading| reading.held_kb);
    Vec::from_iter(
        is_news.then(|| Line::near_limit(&forecast(), held_kb, signal.map(|it| it.as_str()))),
    )
}
