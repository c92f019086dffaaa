//! Builds a victim: from a source's details, the attribution's verdict, and what Slurm and the job's cgroups know.

mod request;

use crate::attribution::{Kill, Proof, Relation};
use crate::cgroups::StepCgroups;
use crate::context::Context;
use crate::sources::details::Details;
use jiff::Timestamp;
use oomparse::{Printable, SlurmPath};
use oomreport::{Cause, Facts, JobMemory, Memory, MemoryRequest, Role, Victim};
use std::cell::OnceCell;
use std::path::Path;
use std::time::{Duration, Instant};

/// For so long after a kill, the cgroup's shared memory stands for what it was at the kill.
const JUST_AFTER: Duration = Duration::from_secs(2);

/// Lives for one scan, so that a storm's victims share its reads.
pub struct Enricher<'a> {
    context: &'a Context,
    cgroups: Option<&'a StepCgroups>,
    only_limit: OnceCell<Option<(&'a [u8], u64)>>,
    array_element: OnceCell<Option<(u32, u32)>>,
    dies_as_a_whole: OnceCell<bool>,
    memory_request: OnceCell<MemoryRequest>,
}

impl<'a> Enricher<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self {
            context,
            cgroups: context.cgroups.as_ref(),
            only_limit: OnceCell::new(),
            array_element: OnceCell::new(),
            dies_as_a_whole: OnceCell::new(),
            memory_request: OnceCell::new(),
        }
    }

    /// Returns the victim, and when it was killed. `known_cause` is for one that only a counter shows.
    pub(crate) fn victim(&self, kill: Kill<Details>, known_cause: Cause) -> (Victim, Instant) {
        let details = kill.details.unwrap_or_else(|| match kill.proof {
            Proof::CounterAlone { seen_at, may_be_group } => {
                Details::from_counter(seen_at, may_be_group)
            }
            _ => Details::from_counter(Instant::now(), false),
        });
        let mut victim = *details.victim;
        let record = &mut victim.record;
        if kill.pid.is_none() {
            record.cause = known_cause;
        }
        record.time = timestamp(details.killed_at);
        record.task = kill.relation.task();
        record.role = role(kill.relation, kill.pid);
        if let Some(path) = details.observed_cgroup {
            record.cgroup = Some(Printable::new(&path).to_string());
        }
        self.add_step(&mut victim);
        self.add_limits(&mut victim);
        if details.killed_at.elapsed() < JUST_AFTER {
            self.refresh_stale_shmem(&mut victim.facts);
        }
        let dies_as_a_whole = || self.cgroups.is_some_and(StepCgroups::dies_as_a_whole);
        victim.facts.ends_step =
            self.context.stops() || *self.dies_as_a_whole.get_or_init(dies_as_a_whole);
        victim.facts.may_hang =
            !self.context.running_tasks.is_empty() && !self.context.request.is_interactive;
        victim.update_suggestion();
        (victim, details.killed_at)
    }

    /// What Slurm knows of the job's memory. `limit_kb` is that of `cgroup`, which is the job's or one in it.
    pub fn job_memory(&self, cgroup: &[u8], limit_kb: Option<u64>) -> JobMemory {
        let Context { step, request, site, .. } = self.context;
        let job_limit_kb = match self.cgroups.filter(|it| it.job() != cgroup) {
            Some(it) => it.hierarchy.limit(it.job()).ok().and_then(|limit| limit.kb()),
            None => limit_kb,
        };
        let element = self.array_element().map(|(array, index)| format!("{array}_{index}"));
        JobMemory {
            job: Some(element.unwrap_or(step.job.to_string())),
            step: Some(step.name.clone()),
            node: Some(step.node.clone()),
            request: MemoryRequest { limit_kb: job_limit_kb, ..self.memory_request() },
            component: request.component,
            limit_kb,
            is_steps_limit: Cause::of_limit(cgroup) != Cause::JobLimit
                && JobMemory::is_own_limit(Some(&step.name), limit_kb, job_limit_kb),
            time_left_s: request::time_left_s(request, Timestamp::now()),
            help: site.help.clone(),
            ..JobMemory::default()
        }
    }

    /// The array's id and the job's index.
    pub fn array_element(&self) -> Option<(u32, u32)> {
        let Context { step, request, .. } = self.context;
        *self.array_element.get_or_init(|| request::array_element(step, request, self.cgroups))
    }

    fn memory_request(&self) -> MemoryRequest {
        *self.memory_request.get_or_init(|| request::memory_request(self.context))
    }

    fn add_step(&self, victim: &mut Victim) {
        let step = &self.context.step;
        request::add(victim, self.context, self.memory_request());
        let record = &mut victim.record;
        record.node = Some(step.node.clone());
        record.job = Some(step.job);
        record.step = Some(step.name.clone());
        record.uid = record.uid.or(Some(step.uid));
        (record.array_job, record.array_task) = self.array_element().unzip();
        record.sluid =
            self.cgroups.and_then(|it| SlurmPath::parse(&it.step)?.sluid).map(String::from);
    }

    fn add_limits(&self, Victim { record, facts, .. }: &mut Victim) {
        if record.cause == Cause::CgroupLimit {
            // Such a cgroup can hold other people's jobs.
            facts.memory = Memory::default();
            facts.consumers.clear();
            facts.processes.clear();
            if facts.limit_cgroup.is_none()
                && let Some((cgroup, kb)) = self.only_limit()
            {
                record.cause = Cause::of_limit(cgroup);
                record.limit_kb = Some(kb);
                facts.limit_cgroup = Some(Printable::new(cgroup).to_string());
            }
        }
        let Some(cgroups) = self.cgroups else { return };
        let (hierarchy, job) = (&cgroups.hierarchy, cgroups.job());
        if matches!(record.cause, Cause::StepLimit | Cause::Node) {
            facts.job_limit_kb = hierarchy.limit(job).ok().and_then(|limit| limit.kb());
        }
        if record.cause == Cause::Node {
            facts.job_held_kb = hierarchy.memory(job).ok().map(|memory| memory.held_kb());
            facts.job_peak_kb = hierarchy.peak_kb(job).ok();
        }
    }

    /// A bare line says only that some limit was met. If just one can have been, it was that one.
    fn only_limit(&self) -> Option<(&'a [u8], u64)> {
        *self.only_limit.get_or_init(|| {
            let limits = self.cgroups?.limits_that_may_have_been_met();
            let (&(outer, kb), inner) = limits.split_last()?;
            // A job holds at least what its step does, so if their limits are equal, the job met its own.
            let is_job = Cause::of_limit(outer) == Cause::JobLimit;
            let is_equal_step = |&(cgroup, limit): &(&[u8], u64)| {
                is_job && Cause::of_limit(cgroup) == Cause::StepLimit && limit == kb
            };
            inner.iter().all(is_equal_step).then_some((outer, kb))
        })
    }

    /// Files in tmpfs outlive the victim, so the cgroup can correct a figure that is too low.
    /// A lower one proves nothing: other shared memory goes with the victim.
    fn refresh_stale_shmem(&self, facts: &mut Facts) {
        let (Some(cgroups), Some(limited)) = (self.cgroups, &facts.limit_cgroup) else { return };
        let memory = &mut facts.memory;
        if memory.usage_kb.is_some()
            && memory.has_stale_stats()
            && let Some(limited) = cgroups.own_path_of(limited.as_bytes())
            && let Ok(fresh) = cgroups.hierarchy.fresh_shmem_kb(limited)
            && Some(fresh) > memory.shmem_kb
        {
            let stale = memory.shmem_kb.replace(fresh).unwrap_or(0);
            memory.file_kb = memory.file_kb.map(|kb| kb.saturating_sub(stale) + fresh);
        }
    }
}

fn timestamp(instant: Instant) -> Option<Timestamp> {
    Timestamp::now().checked_sub(instant.elapsed()).ok()
}

fn role(relation: Relation, pid: Option<u32>) -> Option<Role> {
    match relation {
        Relation::Task { .. } => Some(Role::Task),
        Relation::Child { .. } => Some(Role::Child),
        // Neither of these reads touches a process's memory.
        Relation::ChildOrThread { task_pid, .. } => {
            if Path::new(&format!("/proc/{task_pid}/task/{}", pid?)).exists() {
                return Some(Role::Task);
            }
            // A main thread has this link until it ends, and until then the kernel names no other.
            std::fs::read_link(format!("/proc/{task_pid}/exe")).ok().map(|_| Role::Child)
        }
        Relation::InCgroupOf { .. } | Relation::Unknown => None,
    }
}
