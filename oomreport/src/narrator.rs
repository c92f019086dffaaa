use crate::cause::{self, job_name, on_node};
use crate::{Cause, Record, Role, Victim, advice, held};

/// A line of a report, without its newline.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// The text. Unless it is fixed, it starts with `oom-detect: `.
    pub text: String,
    /// It has one of the forms that sites' scripts match, and goes out as an error.
    pub fixed: bool,
}

impl Line {
    /// A line of free wording.
    pub fn note(text: impl AsRef<str>) -> Self {
        Self { text: format!("oom-detect: {}", text.as_ref()), fixed: false }
    }

    /// A line that was made earlier, from its two fields.
    pub fn restore(text: String, fixed: bool) -> Self {
        Self { text, fixed }
    }

    fn fixed(text: String) -> Self {
        Self { text, fixed: true }
    }
}

/// Tells the victims of one step on one node, and each cause only once.
#[derive(Clone, Debug, Default)]
pub struct Narrator {
    told: Vec<Cause>,
}

impl Narrator {
    /// A narrator that has told nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A narrator that goes on where another stopped, which had explained these causes.
    pub fn resume(explained: Vec<Cause>) -> Self {
        Self { told: explained }
    }

    /// The causes that it has explained.
    pub fn explained(&self) -> &[Cause] {
        &self.told
    }

    /// The whole report of a victim: who it was, and the cause if that is new.
    pub fn tell(&mut self, victim: &Victim) -> Vec<Line> {
        let mut lines = fixed_lines(&victim.record);
        lines.push(Line::note(identity(victim)));
        lines.extend(self.explain(victim));
        lines
    }

    /// The cause, what held the memory and the advice. Nothing, if that cause has been told.
    pub fn explain(&mut self, victim: &Victim) -> Vec<Line> {
        let Victim { record, facts } = victim;
        let is_vague = match record.cause {
            Cause::Unknown => !facts.manual && !facts.not_a_limit,
            Cause::CgroupLimit => facts.limit_cgroup.is_none(),
            _ => false,
        };
        let as_told = match record.cause {
            Cause::StepLimit if !cause::is_steps_own_limit(victim) => Cause::JobLimit,
            Cause::Unknown if facts.not_a_limit && self.told.contains(&Cause::Node) => Cause::Node,
            other => other,
        };
        if self.told.contains(&as_told) || (is_vague && !self.told.is_empty()) {
            return Vec::new();
        }
        let is_first = self.told.is_empty();
        self.told.push(as_told);

        let holder = match as_told {
            Cause::JobLimit => "job",
            Cause::StepLimit => "step",
            _ => "cgroup",
        };
        // A GPU's memory can be a NUMA node.
        let was_host = as_told != Cause::Numa && !facts.not_a_limit && !facts.manual;
        let sentences = [
            Some(cause::describe(victim)),
            (facts.has_gpus && was_host && is_first)
                .then(|| "This was host memory (RAM), not GPU memory.".into()),
            held::describe(victim).map(|list| format!("The {holder} then held: {list}.")),
            advice::describe(victim),
        ];
        sentences.into_iter().flatten().map(Line::note).collect()
    }
}

fn pid(record: &Record) -> String {
    record.pid.map_or("?".into(), |pid| pid.to_string())
}

fn fixed_lines(record: &Record) -> Vec<Line> {
    let comm = record.comm.as_deref().unwrap_or("?");
    let (who, unknown) = match record.task {
        Some(task) => (format!("task{task}"), ""),
        None => (format!("pid {}", pid(record)), " (task id unknown)"),
    };
    let size = |label, kb: Option<u64>| {
        kb.filter(|&kb| kb > 0).map(|kb| format!(" {label}: {}M", kb / 1024)).unwrap_or_default()
    };
    let sizes = size("VmSize", record.total_vm_kb) + &size("RSS", record.rss_kb);
    let mut lines =
        vec![Line::fixed(format!("{who}: [{comm}]{unknown} terminated by OOM killer."))];
    lines.extend((!sizes.is_empty()).then(|| Line::fixed(format!("{who}:{sizes}"))));
    lines
}

fn identity(victim: &Victim) -> String {
    let Victim { record, facts } = victim;
    let on = on_node(record);
    let who = match record.pid {
        Some(pid) => format!("pid {pid}{on}"),
        None if facts.uncounted => format!("At least one process{on} (pid ?)"),
        None => format!("A process{on} (pid ?)"),
    };
    let task = record.task.map(|task| match record.step.as_deref() {
        Some("batch") => "the batch script".into(),
        _ => format!("task {task}"),
    });
    let step =
        job_name(record).zip(record.step.as_ref()).map(|(job, step)| format!("step {job}.{step}"));
    let is_slurmstepd = record.uid == Some(0) && record.comm.as_deref() == Some("slurmstepd");
    let mut text = match (task, record.role, step) {
        (None, _, Some(step)) if is_slurmstepd => format!(
            "{who} was slurmstepd, the part of Slurm that runs {step}. \
             If the job hangs now, cancel it with scancel."
        ),
        (Some(task), Some(Role::Task), _) => format!("{who} was {task} itself."),
        (Some(task), Some(Role::Child), _) => format!("{who} was a child of {task}."),
        (Some(task), None, Some(step)) => format!("{who} belonged to {task} of {step}."),
        (Some(task), None, None) => format!("{who} belonged to {task}."),
        (None, _, Some(step)) => format!("{who} belonged to {step}."),
        (None, _, None) => match &record.cgroup {
            Some(cgroup) => format!("{who} was in the cgroup {cgroup}."),
            None => format!("{who} is not tied to a job by the log."),
        },
    };
    match facts.group.map(|group| group.first_pid) {
        Some(Some(first)) => {
            text += &format!(" It went with pid {first}, the first victim (memory.oom.group).");
        }
        Some(None) => text += " It went with an earlier victim (memory.oom.group).",
        None if facts.uncounted => text += " Its whole cgroup went with it (memory.oom.group).",
        None if facts.unconfirmed => text += " The log shows that it was chosen, but not the kill.",
        None if record.role == Some(Role::Child) => {
            text += " If the task runs on, it may hang, or its results may be incomplete.";
        }
        None => {}
    }
    text
}
