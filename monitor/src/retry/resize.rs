//! The size of a job's next run: which, and how to give it.

use super::session::{Session, logged};
use oomreport::{MemoryOption, Outcome};
use oomslurm::limits::Limits;
use oomslurm::queue::Job;
use oomslurm::{Error, JobId, control};
use oomwatch::handoff::Handoff;

/// A job that waits for one of these reasons never starts.
const DEAD_ENDS: [&str; 3] = ["MaxMemPerLimit", "BadConstraints", "PartitionConfig"];

#[derive(Clone, Copy, Debug)]
pub struct Resize {
    pub old: MemoryOption,
    pub new: MemoryOption,
}

impl Resize {
    /// The report's size, in the job's own option. `--mem` stands for any other, since it overrides them.
    fn wanted(job: &Job, handoff: &Handoff) -> Result<(Self, u64), Outcome> {
        let allocated_mb = handoff.allocated_kb.ok_or(Outcome::NoSize)? / 1024;
        let no_size =
            if handoff.limit_kb.is_some() { Outcome::AtTheLimit } else { Outcome::NoSize };
        let suggested_mb = handoff.suggested_kb.ok_or(no_size)? / 1024;
        let old = match handoff.option {
            Some(option @ MemoryOption::PerGpu(_)) if job.per_gpu.is_some() => option,
            Some(option @ MemoryOption::PerCpu(_)) => option,
            _ => MemoryOption::PerNode(allocated_mb),
        };
        let new = old.with_mb(suggested_mb.saturating_mul(old.mb()).div_ceil(allocated_mb.max(1)));
        Ok((Self { old, new }, allocated_mb))
    }

    /// Within what the job's partition, nodes, association and QOS allow.
    pub fn choose(session: &Session, job: &Job, handoff: &Handoff) -> Result<Self, Outcome> {
        let (Self { old, new }, allocated_mb) = Self::wanted(job, handoff)?;
        let limits = Limits::ask(session.slurm, session.conf(), job, session.owner.uid);
        let limits = logged(limits).ok_or(Outcome::Failed)?;
        let mb = new.mb().min(limits.most_mb(job, old.mb(), allocated_mb));
        if mb > old.mb() + old.mb() / 50 {
            Ok(Self { old, new: old.with_mb(mb) })
        } else {
            Err(Outcome::AtTheLimit)
        }
    }

    pub fn send(self, session: &Session, job: &Job, id: &JobId) -> Result<(), Error> {
        control::resize(session.slurm, session.owner, job, id, self.new)
    }

    /// The value of the job's option as the controller shows it. `None` where that is hidden.
    pub fn value_of(self, job: &Job) -> Option<u64> {
        match (self.new, &job.per_gpu) {
            (MemoryOption::PerGpu(_), per_gpu) => per_gpu.as_ref().map(|it| it.mb),
            (_, Some(_)) => None,
            (_, None) => Some(job.min_memory_mb),
        }
    }

    /// What the job has really got. An update can succeed and change nothing, or be changed by the site.
    /// `None` if that shows only once the job is pending.
    pub fn check(self, before: &Job, after: &Job) -> Option<Outcome> {
        if DEAD_ENDS.contains(&after.reason.as_str()) {
            return Some(Outcome::Refused);
        }
        let mb = match self.value_of(after) {
            // Above MaxMemPerCPU, Slurm divides the value and multiplies the CPUs.
            Some(_)
                if after.min_cpus > before.min_cpus
                    && matches!(self.new, MemoryOption::PerCpu(_)) =>
            {
                self.new.mb()
            }
            Some(mb) => mb,
            None if after.is_pending() => {
                (self.old.mb() * after.total_mb()?).checked_div(before.total_mb()?)?
            }
            None => return None,
        };
        Some(if mb > self.old.mb() {
            Outcome::Requeued(self.new.with_mb(mb))
        } else {
            Outcome::Refused
        })
    }
}

/// For a job that still runs. A slow job is better than a lost one.
pub fn can_get_more(session: &Session, handoff: &Handoff) -> bool {
    session.ask().is_some_and(|job| {
        job.may_requeue
            && job.runs_on(session.node)
            && Resize::choose(session, &job, handoff).is_ok()
    })
}

/// For a node that finds the job requeued. It makes no call that changes anything, unless it needs a larger size.
pub fn raise_if_too_small(session: &Session, handoff: &Handoff) -> Option<()> {
    let mut job = session.ask()?;
    let is_larger = |it: Resize, job: &Job| it.value_of(job).is_some_and(|mb| mb < it.new.mb());
    if is_larger(Resize::wanted(&job, handoff).ok()?.0, &job) {
        // A pending job has no nodes, and asks for its new size.
        (job.nodes, job.tres) = (handoff.node.clone(), String::new());
        let resize =
            Resize::choose(session, &job, handoff).ok().filter(|&it| is_larger(it, &job))?;
        logged(resize.send(session, &job, &job.id));
    }
    Some(())
}
