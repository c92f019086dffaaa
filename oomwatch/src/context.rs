//! All that is known of the step, apart from its kills.

use crate::cgroups::{self, Counter, Headroom, Hierarchy, Members, StepCgroups};
use crate::config::Site;
use crate::options::Action;
use crate::request::{PeakScope, Request};
use crate::step::Step;
use nix::unistd::{Pid, getsid};
use oomreport::Line;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;

/// What the hooks learn as the step goes on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Request(Box<Request>),
    /// How often the job has been requeued. Of a batch step, only the script's own process learns that.
    Restarts(u32),
    /// The step's cgroups exist. `leaf` is that of its first process.
    Cgroups {
        hierarchy: Hierarchy,
        step: Counter,
        leaf: Vec<u8>,
        job_limit_kb: Option<u64>,
    },
    /// `counter` is `None` if the task is in no cgroup of the step's.
    TaskStarted {
        id: u32,
        pid: u32,
        counter: Option<Counter>,
    },
    TaskEnded {
        id: u32,
        pid: u32,
        by_sigkill: bool,
        has_failed: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    pub step: Step,
    pub request: Request,
    pub site: Site,
    pub cgroups: Option<StepCgroups>,
    /// Their pids.
    pub running_tasks: BTreeSet<u32>,
    pub has_a_failed_task: bool,
    /// A stop can end the tasks before the kill that caused it has been reported.
    pub has_been_stopped: bool,
    /// The kernel kills a victim's whole task, because the plugin has asked it to.
    pub stops_as_a_group: bool,
}

impl Context {
    pub fn new(site: Site, step: Step) -> Self {
        let (request, running_tasks, has_a_failed_task, has_been_stopped) = Default::default();
        Self {
            step,
            request,
            site,
            cgroups: None,
            running_tasks,
            has_a_failed_task,
            has_been_stopped,
            stops_as_a_group: false,
        }
    }

    pub fn learn(&mut self, event: &Event) {
        match event {
            Event::Request(request) => self.request = (**request).clone(),
            Event::Restarts(count) => self.request.restarts = Some(*count),
            Event::Cgroups { hierarchy, step, leaf, job_limit_kb } => {
                self.cgroups = Some(StepCgroups::new(
                    hierarchy.clone(),
                    step.cgroup.clone(),
                    leaf.clone(),
                    *job_limit_kb,
                ));
            }
            Event::TaskStarted { pid, counter, .. } => {
                self.running_tasks.insert(*pid);
                if let Some((cgroups, counter)) = self.cgroups.as_mut().zip(counter.as_ref()) {
                    cgroups.add_task(&counter.cgroup);
                    self.stops_as_a_group |= counter.is_stopped_as_a_group;
                }
            }
            Event::TaskEnded { pid, has_failed, .. } => {
                self.running_tasks.remove(pid);
                self.has_a_failed_task |= has_failed;
            }
        }
    }

    pub fn headroom(&self) -> Headroom {
        self.cgroups.as_ref().map_or(Headroom::Plenty, StepCgroups::headroom)
    }

    /// The job's memory on this node. From 26.05 Slurm can lower it, which shows only in the cgroup's limit.
    pub fn allocated_kb(&self) -> Option<u64> {
        let at_the_start = self.step.allocated_kb?;
        let lowered = self.cgroups.as_ref().and_then(StepCgroups::lowered_limit_kb);
        let scaled = |(now, before): (u64, u64)| {
            (at_the_start as f64 * now as f64 / before as f64 / 1024.0).round() as u64 * 1024
        };
        Some(lowered.map_or(at_the_start, scaled))
    }

    /// Whether a kill ends the step.
    pub fn stops(&self) -> bool {
        !self.step.is_extern() && self.request.options.action(self.site.action) == Action::Stop
    }

    /// How often `--oom-retry` may run the job again.
    pub fn retries(&self) -> u8 {
        let can_be_requeued = self.request.component.is_none()
            && !self.request.has_no_script
            && (self.step.is_batch() || self.step.is_srun());
        if can_be_requeued { self.request.options.retries.min(self.site.max_retries()) } else { 0 }
    }

    /// Whether `--oom-size` has given the job less than its user asked for.
    pub fn is_lowered(&self) -> bool {
        let plan = self.request.plan.as_ref().zip(self.step.allocated_kb);
        plan.is_some_and(|(plan, kb)| plan.is_lowered(self.request.option, kb))
    }

    /// Whether this step's end goes into the user's history.
    pub fn learns_a_size(&self) -> bool {
        let Self { step, request, .. } = self;
        step.is_batch()
            && request.plan.is_some()
            && request.component.is_none()
            && request.node_count.is_none_or(|count| count == 1)
    }

    /// Whether the step's end waits for the helper after a kill, so that the batch script cannot go on.
    pub fn holds_the_script(&self) -> bool {
        self.retries() > 0 && (self.step.is_batch() || self.stops())
    }

    /// A step that holds the script ends with the whole job. An earlier end would let `srun` return.
    pub fn must_stop_other_nodes(&self) -> bool {
        self.stops() && self.request.has_other_nodes && !self.holds_the_script()
    }

    /// What the user hears at the start, as far as that is known without asking Slurm.
    pub fn options_without_effect(&self, takes_samples: bool) -> Vec<Line> {
        let Self { step, request, site, .. } = self;
        let is_unwatched = !takes_samples || !request.has_cgroup;
        let asks_for_peak = request.options.peak == Some(true) && self.tells_peak();
        let unwatched =
            [(request.options.warning.is_some(), "--oom-warn"), (asks_for_peak, "--oom-peak")]
                .into_iter()
                .filter(|&(is_given, _)| is_given && is_unwatched)
                .map(|(_, option)| {
                    self.no_effect(option, "this node does not watch a job's memory")
                });
        let no_retry = match (site.max_retries(), request.component) {
            _ if !step.is_batch() || request.options.retries == 0 => None,
            (0, _) => Some("this site has not switched it on"),
            (_, Some(_)) => Some("it does not work for heterogeneous jobs"),
            (_, None) => None,
        };
        unwatched.chain(no_retry.map(Line::no_retry)).collect()
    }

    pub fn no_effect(&self, option: &str, reason: &str) -> Line {
        Line::note(format!("{option} has no effect on {}: {reason}.", self.step.node))
    }

    /// Whether this step tells the peak at its end. One step on one node speaks for the job.
    pub fn tells_peak(&self) -> bool {
        let Self { step, request, site, .. } = self;
        if step.is_batch() {
            return request.options.peak.unwrap_or(site.tells_peak);
        }
        let is_own = request.peak_scope.is_some_and(|scope| scope != PeakScope::Script);
        request.options.peak == Some(true) && is_own && request.is_first_node
    }

    /// Whether a pid is still that of a process of the step. One that has been reaped may be anyone's.
    pub fn owns(&self, pid: u32) -> bool {
        if let Some(step) = &self.cgroups {
            return cgroups::of_process(pid).is_ok_and(|(_, path)| step.id_of(&path).is_some());
        }
        // Each slurmstepd has a session of its own. Its number too can be used again, but hardly by the same user.
        let session = getsid(Some(Pid::from_raw(pid.cast_signed()))).ok();
        session.is_some_and(|it| self.step.stepd_session == Some(it.as_raw().cast_unsigned()))
            && std::fs::metadata(format!("/proc/{pid}")).is_ok_and(|it| it.uid() == self.step.uid)
    }

    /// The user's processes, or their threads. Without a cgroup, only the tasks are known.
    pub fn users(&self, members: Members) -> Vec<u32> {
        match &self.cgroups {
            Some(cgroups) => cgroups.users(members, self.step.stepd_pid),
            None => self.running_tasks.iter().copied().filter(|&pid| self.owns(pid)).collect(),
        }
    }
}
