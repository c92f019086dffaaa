//! A job's memory on one node, at one moment. A kill, a warning and a peak all advise from it.

use crate::size::exact;
use crate::{Advice, Cause, Growth, MemoryRequest, Reservation, Victim, held};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct JobMemory {
    /// Its id, as its user knows it.
    pub job: Option<String>,
    pub step: Option<String>,
    pub node: Option<String>,
    pub request: MemoryRequest,
    /// The job's place in a heterogeneous job.
    pub component: Option<u32>,
    /// The limit that is at issue.
    pub limit_kb: Option<u64>,
    /// That is the step's own, which only srun's option can raise.
    pub is_steps_limit: bool,
    /// All that is charged to the cgroup with that limit.
    pub usage_kb: Option<u64>,
    /// The same without cached files. It is set only for a job that has stopped growing.
    pub held_kb: Option<u64>,
    pub swap_kb: Option<u64>,
    /// The files that it maps, or reads again and again.
    pub files_kb: u64,
    pub reservation: Option<Reservation>,
    pub growth: Option<Growth>,
    pub jvms: Option<Jvms>,
    pub time_left_s: Option<u64>,
    /// The address of the site's own page.
    pub help: Option<String>,
    /// The limit is a container's, systemd's or another scheduler's.
    pub is_outside_slurm: bool,
}

/// Like JVMs with an `-Xmx`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jvms {
    pub count: u64,
    /// These two are of each.
    pub heap_kb: u64,
    pub held_kb: u64,
}

impl JobMemory {
    /// `Job 4711`, or `Step 4711.0` where the limit is the step's own.
    pub(crate) fn holder(&self) -> String {
        match (&self.job, &self.step, self.is_steps_limit) {
            (Some(job), Some(step), true) => format!("Step {job}.{step}"),
            (_, _, true) => "The step".into(),
            (Some(job), _, false) => format!("Job {job}"),
            (None, _, false) => "The job".into(),
        }
    }

    /// Slurm's option, or elsewhere a plain size.
    pub(crate) fn as_typed(&self, advice: Advice) -> String {
        if self.is_outside_slurm { exact(advice.total_kb) } else { advice.option.to_string() }
    }

    /// ` on node17`, or nothing.
    pub(crate) fn on_node(&self) -> String {
        self.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default()
    }

    /// Whether a step's limit is one that only srun's option can raise.
    ///
    /// A step that was given all of its job's memory meets its own limit just as it meets the job's.
    pub fn is_own_limit(step: Option<&str>, kb: Option<u64>, job_limit_kb: Option<u64>) -> bool {
        step.is_none_or(|step| step.starts_with(char::is_numeric))
            && kb.zip(job_limit_kb).is_none_or(|(step, job)| step < job)
    }
}

impl Victim {
    /// Whether the limit is one that only srun's own option can raise.
    pub fn met_the_steps_own_limit(&self) -> bool {
        let Self { record, facts } = self;
        record.cause == Cause::StepLimit
            && JobMemory::is_own_limit(record.step.as_deref(), record.limit_kb, facts.job_limit_kb)
    }

    /// At the kill.
    pub fn job_memory(&self) -> JobMemory {
        let Self { record, facts } = self;
        let is_steps_limit = self.met_the_steps_own_limit();
        let job_limit_kb = match record.cause {
            _ if is_steps_limit => facts.job_limit_kb,
            Cause::JobLimit | Cause::StepLimit => record.limit_kb,
            _ => None,
        };
        JobMemory {
            job: record.job_name(),
            step: record.step.clone(),
            node: record.node.clone(),
            request: MemoryRequest {
                allocated_kb: facts.allocated_kb,
                limit_kb: job_limit_kb,
                option: facts.option,
                option_is_unsure: facts.option_is_unsure,
                ceiling_kb: facts.ceiling_kb,
                node_kb: facts.node_kb,
            },
            component: facts.component,
            limit_kb: record.limit_kb,
            is_steps_limit,
            usage_kb: facts.memory.usage_kb,
            held_kb: None,
            swap_kb: facts.memory.swap_kb,
            files_kb: facts.files_kb.unwrap_or(0),
            reservation: facts.reservation,
            growth: facts.growth,
            jvms: facts.java_heap_kb.map(|heap_kb| Jvms {
                count: held::workers(self).map_or(1, |it| it.count.into()),
                heap_kb,
                held_kb: record.anon_rss_kb.unwrap_or(0),
            }),
            time_left_s: facts.time_left_s,
            help: facts.help.clone(),
            is_outside_slurm: false,
        }
    }
}
