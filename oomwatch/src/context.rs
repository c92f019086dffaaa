//! All that is known of the step, apart from its kills.

use crate::cgroups::{Headroom, Mark, StepCgroups};
use crate::config::Config;
use crate::request::{Array, Request};
use crate::sampler::Sampler;
use crate::site::Site;
use crate::step::Step;
use std::collections::BTreeSet;

#[derive(Debug)]
pub struct Context {
    pub step: Step,
    pub request: Request,
    pub site: Site,
    pub cgroups: Option<StepCgroups>,
    /// Their pids.
    pub running_tasks: BTreeSet<u32>,
    pub sampler: Option<Sampler>,
}

impl Context {
    pub fn new(config: &Config, step: Step) -> Self {
        Self {
            step,
            request: Request::default(),
            site: Site::new(config),
            cgroups: None,
            running_tasks: BTreeSet::new(),
            sampler: None,
        }
    }

    /// The request is known by then.
    pub fn set_cgroups(&mut self, cgroups: StepCgroups) {
        if self.step.is_batch() && self.request.array == Array::Inherited {
            cgroups.hierarchy.claim(cgroups.job(), Mark::NoArrayElement);
        }
        self.cgroups = Some(cgroups);
    }

    pub fn headroom(&self) -> Headroom {
        self.cgroups.as_ref().map_or(Headroom::Ample, StepCgroups::headroom)
    }
}
