//! Adds to a victim what Slurm and the job's cgroups know, and the kernel's log does not.

use crate::sources::cgroup::ancestors;
use crate::sources::places::Places;
use crate::step::{Request, Step};
use nix::sys::sysinfo::sysinfo;
use oomparse::{Printable, SlurmPath};
use oomreport::{Cause, Timestamp, Victim};
use std::cell::OnceCell;
use std::time::{SystemTime, UNIX_EPOCH};

/// Lives for one look, so that a storm's victims share its reads.
pub struct Circumstances<'a> {
    step: &'a Step,
    request: Request,
    places: Option<&'a Places>,
    only_limit: OnceCell<Option<(&'a [u8], u64)>>,
}

impl<'a> Circumstances<'a> {
    pub fn new(step: &'a Step, request: Request, places: Option<&'a Places>) -> Self {
        Self { step, request, places, only_limit: OnceCell::new() }
    }

    pub fn add_to(&self, victim: &mut Victim) {
        let Victim { record, facts, .. } = victim;
        let now = SystemTime::now().duration_since(UNIX_EPOCH).ok();
        record.time = now.and_then(|now| Timestamp::from_unix_us(now.as_micros().try_into().ok()?));
        record.node = Some(self.step.node.clone());
        (record.job, record.step) = (Some(self.step.job), Some(self.step.name.clone()));
        record.uid = record.uid.or(Some(self.step.uid));
        record.sluid =
            self.places.and_then(|it| SlurmPath::parse(&it.step)?.sluid).map(String::from);
        (facts.option, facts.has_gpus) = (self.request.option, self.request.has_gpus);
        facts.allocated_kb = self.step.allocated_kb;
        facts.node_kb = sysinfo().ok().map(|node| node.ram_total() / 1024).or(facts.node_kb);

        if record.cause == Cause::CgroupLimit {
            // Such a cgroup can hold other people's jobs.
            (facts.usage_kb, facts.consumers) = (None, Vec::new());
            if facts.limit_cgroup.is_none()
                && let Some((cgroup, kb)) = self.only_limit()
            {
                (record.cause, record.limit_kb) = (Cause::of_limit(cgroup), Some(kb));
                facts.limit_cgroup = Some(Printable::new(cgroup).to_string());
            }
        }
        let Some(places) = self.places else { return };
        match record.cause {
            Cause::StepLimit => facts.job_limit_kb = places.tree.limit_kb(places.job()),
            Cause::Node => {
                facts.job_limit_kb = places.tree.limit_kb(places.job());
                facts.job_held_kb = places.tree.held_kb(places.job());
                facts.job_peak_kb = places.tree.peak_kb(places.job());
            }
            _ => {}
        }
    }

    /// A bare line says only that some limit was met. If just one can have been, it was that one.
    fn only_limit(&self) -> Option<(&'a [u8], u64)> {
        *self.only_limit.get_or_init(|| {
            let Places { tree, leaf, .. } = self.places?;
            let limits =
                ancestors(leaf).filter_map(|cgroup| Some((cgroup, tree.limit_kb(cgroup)?)));
            let suspects: Vec<_> =
                limits.filter(|(cgroup, _)| tree.may_have_run_out(cgroup)).collect();
            // A job holds at least what its step does, so if their limits are equal, the job met its own.
            let (outer, kb) = *suspects.last()?;
            let is_equal_step = |&(cgroup, limit): &(&[u8], u64)| {
                Cause::of_limit(cgroup) == Cause::StepLimit && limit == kb
            };
            let is_job = Cause::of_limit(outer) == Cause::JobLimit;
            suspects[..suspects.len() - 1]
                .iter()
                .all(|inner| is_job && is_equal_step(inner))
                .then_some((outer, kb))
        })
    }
}
