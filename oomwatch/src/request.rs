//! What the job asked for. Its user controls its environment, so that shapes only the wording, and
//! what happens to the user's own job.
//!
//! A job that was submitted from another inherits that one's variables. So each is held against what
//! Slurm itself says.

use crate::options::Options;
use crate::sizing::SizePlan;
use crate::step::Step;
use oomreport::MemoryOption;
use serde::{Deserialize, Serialize};

/// `salloc` and a lone `srun` set it with `--oom-retry`, since their job cannot run again.
pub const NO_SCRIPT_VARIABLE: &str = "SLURM_OOM_DETECT_NO_SCRIPT";
/// `sbatch` sets it to 1 for `--requeue`, and to 0 for `--no-requeue`.
pub const REQUEUE_VARIABLE: &str = "SLURM_OOM_DETECT_REQUEUE";
/// Slurm's own limit.
const MAX_COMPONENTS: u32 = 128;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    pub option: Option<MemoryOption>,
    pub option_is_unsure: bool,
    pub has_gpus: bool,
    /// It has a part of a GPU, by shards or MPS.
    pub shares_gpus: bool,
    pub component: Option<u32>,
    pub partition: Option<String>,
    pub account: Option<String>,
    pub job_name: Option<String>,
    pub array: Array,
    /// How many elements the array has.
    pub array_size: Option<u64>,
    /// The array's lowest and highest index.
    pub array_range: Option<(u64, u64)>,
    /// By the job's `--requeue` or `--no-requeue`, if it has one.
    pub may_requeue: Option<bool>,
    /// The step has several components, each on other nodes.
    pub is_heterogeneous: bool,
    /// In seconds since 1970.
    pub end_time: Option<u64>,
    pub options: Options,
    /// Of `--oom-size`.
    pub plan: Option<SizePlan>,
    pub peak_scope: Option<PeakScope>,
    pub has_no_script: bool,
    /// The user's groups, the primary one first. Only a batch step, and one with `--oom-retry`, has them.
    pub groups: Vec<u32>,
    /// How often the job has been requeued. A batch step's environment does not have it yet.
    pub restarts: Option<u32>,
    /// By the job's `--open-mode`, if it has one.
    pub appends: Option<bool>,
    /// The job's.
    pub node_count: Option<u32>,
    /// The step may run on other nodes too.
    pub has_other_nodes: bool,
    /// The step's first task is in a memory cgroup of the step's.
    pub has_cgroup: bool,
    /// This is the step's first node.
    pub is_first_node: bool,
    /// Its user sits at a terminal, as with `srun --pty`.
    pub is_interactive: bool,
}

/// Which command got `--oom-peak`, and so which step tells the peak.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PeakScope {
    /// The batch step tells it, and its `srun` steps only inherit the option.
    Script,
    /// An `srun` that made its own allocation.
    WholeJob,
    /// One of maybe many steps in an allocation.
    OneStep,
}

impl PeakScope {
    pub const VARIABLE: &str = "SLURM_OOM_DETECT_PEAK_SCOPE";

    pub fn word(self) -> &'static str {
        match self {
            Self::Script => "script",
            Self::WholeJob => "job",
            Self::OneStep => "step",
        }
    }

    fn from_word(word: &str) -> Option<Self> {
        [Self::Script, Self::WholeJob, Self::OneStep].into_iter().find(|it| it.word() == word)
    }
}

/// The plugin tells `oom-detect run` that it watches a step, so that the user gets one report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PluginPresence {
    /// By the site's default.
    pub tells_peak: bool,
}

impl PluginPresence {
    pub const VARIABLE: &str = "SLURM_OOM_DETECT_WATCHES";

    /// It names the step, since other steps and jobs inherit the variable.
    pub fn text(self, step: &Step) -> String {
        format!("{}.{}{}", step.job, step.name, if self.tells_peak { ",peak" } else { "" })
    }

    pub fn parse(text: &str, step: &Step) -> Option<Self> {
        [true, false]
            .map(|tells_peak| Self { tells_peak })
            .into_iter()
            .find(|it| it.text(step) == text)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Array {
    #[default]
    None,
    /// For a batch step this is Slurm's own word. For others Slurm takes it from the environment.
    Element { job: u32, task: u32 },
    /// The environment names an element, and Slurm says that the job is none.
    Inherited,
}

struct Environment<'a> {
    get: &'a dyn Fn(&str) -> Option<String>,
    /// What follows the names of this component's variables.
    suffix: String,
}

impl Environment<'_> {
    fn text(&self, name: &str) -> Option<String> {
        (self.get)(&format!("{name}{}", self.suffix)).filter(|value| !value.is_empty())
    }

    fn number(&self, name: &str) -> Option<u64> {
        self.text(name)?.parse().ok()
    }
}

impl Request {
    /// `element` is the array's id and the index, as Slurm gives them.
    pub fn new(
        step: &Step,
        element: Option<(u32, u32)>,
        get: &dyn Fn(&str) -> Option<String>,
    ) -> Self {
        let whole = Environment { get, suffix: String::new() };
        let (component, suffix) = component(&whole, step.job).unzip();
        let own = Environment { get, suffix: suffix.unwrap_or_default() };
        // An srun step inherits SLURM_JOB_GPUS from its script, with or without the GPUs.
        let has_gpus = whole.text("SLURM_STEP_GPUS").is_some()
            || (!step.is_srun() && whole.text("SLURM_JOB_GPUS").is_some());
        let (option, option_is_unsure) = memory_option(&own, step, has_gpus);
        Self {
            option,
            option_is_unsure,
            has_gpus,
            shares_gpus: ["SLURM_SHARDS_ON_NODE", "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"]
                .iter()
                .any(|name| whole.text(name).is_some()),
            component,
            partition: own.text("SLURM_JOB_PARTITION"),
            account: own.text("SLURM_JOB_ACCOUNT"),
            job_name: own.text("SLURM_JOB_NAME"),
            peak_scope: whole
                .text(PeakScope::VARIABLE)
                .and_then(|word| PeakScope::from_word(&word)),
            has_no_script: !step.is_batch() && whole.text(NO_SCRIPT_VARIABLE).is_some(),
            is_interactive: step.name == "interactive"
                || (step.is_srun() && whole.text("SLURM_PTY_PORT").is_some()),
            array: match element {
                Some((job, task)) => Array::Element { job, task },
                None if whole.text("SLURM_ARRAY_TASK_ID").is_some() => Array::Inherited,
                None => Array::None,
            },
            array_size: whole.number("SLURM_ARRAY_TASK_COUNT"),
            array_range: whole
                .number("SLURM_ARRAY_TASK_MIN")
                .zip(whole.number("SLURM_ARRAY_TASK_MAX")),
            may_requeue: whole.number(REQUEUE_VARIABLE).map(|it| it > 0),
            end_time: whole.number("SLURM_JOB_END_TIME"),
            restarts: step.is_srun().then(|| restart_count(get)),
            node_count: own.text("SLURM_JOB_NUM_NODES").and_then(|count| count.parse().ok()),
            appends: whole.text("SLURM_OPEN_MODE").map(|mode| mode == "a"),
            ..Self::default()
        }
    }
}

/// Slurm sets no variable for a job's first run.
pub fn restart_count(get: &dyn Fn(&str) -> Option<String>) -> u32 {
    get("SLURM_RESTART_COUNT").and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// The job's place in a heterogeneous job, and the suffix of its variables.
fn component(whole: &Environment<'_>, job: u32) -> Option<(u32, String)> {
    for group in ["HET", "PACK"] {
        for index in 0..MAX_COMPONENTS {
            let suffix = format!("_{group}_GROUP_{index}");
            match whole.number(&format!("SLURM_JOB_ID{suffix}")) {
                Some(id) if id == u64::from(job) => return Some((index, suffix)),
                Some(_) => {}
                None => break,
            }
        }
    }
    None
}

/// The option that explains the job's memory, and whether another might too.
fn memory_option(
    own: &Environment<'_>,
    step: &Step,
    has_gpus: bool,
) -> (Option<MemoryOption>, bool) {
    // After a retry, Slurm leaves this variable as it was at submission.
    let gpus = own.number("SLURM_GPUS_ON_NODE").filter(|_| step.is_batch());
    let per_gpu_now =
        step.allocated_kb.zip(gpus).and_then(|(kb, gpus)| (kb / 1024).checked_div(gpus));
    let is_alone = own.text("SLURM_MEM_PER_CPU").or(own.text("SLURM_MEM_PER_NODE")).is_none();
    let given = [
        own.number("SLURM_MEM_PER_GPU")
            .map(|mb| MemoryOption::PerGpu(mb.max(per_gpu_now.filter(|_| is_alone).unwrap_or(0)))),
        own.number("SLURM_MEM_PER_CPU").map(MemoryOption::PerCpu),
        own.number("SLURM_MEM_PER_NODE").map(MemoryOption::PerNode),
    ];
    let cpus = own.text("SLURM_JOB_CPUS_PER_NODE");
    let explains = |option: &MemoryOption| {
        step.allocated_kb.is_none_or(|kb| explains(*option, kb / 1024, cpus.as_deref()))
    };
    let has_any = given.iter().any(Option::is_some);
    let fitting: Vec<_> = given.into_iter().flatten().filter(explains).collect();
    match fitting[..] {
        [only] => (Some(only), false),
        // Slurm gives a batch script one of the variables, unless the job has all of the node's memory.
        [] if !has_any && step.is_batch() && !has_gpus && cpus.is_some() => {
            (Some(MemoryOption::PerNode(0)), false)
        }
        [] => (None, has_any),
        [_, _, ..] => (None, true),
    }
}

/// `cpus` is a list such as `4(x2),8`.
fn explains(option: MemoryOption, allocated_mb: u64, cpus: Option<&str>) -> bool {
    match option {
        MemoryOption::PerNode(mb) => mb == allocated_mb || mb == 0,
        MemoryOption::PerGpu(mb) => mb > 0 && allocated_mb.is_multiple_of(mb),
        MemoryOption::PerCpu(mb) if mb > 0 && allocated_mb.is_multiple_of(mb) => {
            // With --threads-per-core, only the threads in use get memory.
            let has_so_many = |count: u64| {
                [1, 2, 4, 8].map(|threads| allocated_mb / mb * threads).contains(&count)
            };
            let count = |entry: &str| entry.split('(').next()?.parse().ok();
            cpus.is_none_or(|list| list.split(',').filter_map(count).any(has_so_many))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use MemoryOption::{PerCpu, PerGpu, PerNode};

    /// Job 12, with 400M. The variables lack their `SLURM_`.
    fn request(step: &str, variables: &str) -> Request {
        let step =
            Step { job: 12, name: step.into(), allocated_kb: Some(400 << 10), ..Step::default() };
        Request::new(&step, None, &|name| {
            let start = format!("{}=", name.strip_prefix("SLURM_")?);
            variables.split(' ').find_map(|it| it.strip_prefix(&start)).map(String::from)
        })
    }

    #[test]
    fn only_an_option_that_explains_the_jobs_memory_is_believed() {
        for (variables, expected) in [
            ("MEM_PER_CPU=100 JOB_CPUS_PER_NODE=8(x2),4", (Some(PerCpu(100)), false)),
            ("MEM_PER_GPU=200", (Some(PerGpu(200)), false)),
            ("MEM_PER_GPU=70 GPUS_ON_NODE=2", (Some(PerGpu(200)), false)),
            ("MEM_PER_CPU=50 MEM_PER_NODE=400 JOB_CPUS_PER_NODE=1", (Some(PerNode(400)), false)),
            ("MEM_PER_CPU=200 MEM_PER_NODE=90 JOB_CPUS_PER_NODE=2", (Some(PerCpu(200)), false)),
            ("MEM_PER_CPU=200 MEM_PER_NODE=400 JOB_CPUS_PER_NODE=2", (None, true)),
            ("MEM_PER_NODE=90", (None, true)),
            ("MEM_PER_CPU=0 MEM_PER_GPU=0", (None, true)),
            ("JOB_CPUS_PER_NODE=2", (Some(PerNode(0)), false)),
            ("JOB_CPUS_PER_NODE=2 JOB_GPUS=0", (None, false)),
        ] {
            let request = request("batch", variables);
            assert_eq!((request.option, request.option_is_unsure), expected, "{variables}");
        }
    }

    #[test]
    fn shards_and_mps_share_a_gpu() {
        for (name, shares) in [
            ("SLURM_SHARDS_ON_NODE", true),
            ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", true),
            ("SLURM_STEP_GPUS", false),
        ] {
            let get = |asked: &str| (asked == name).then(|| "1".into());
            assert_eq!(Request::new(&Step::default(), None, &get).shares_gpus, shares);
        }
    }

    #[test]
    fn a_component_has_its_own_variables() {
        for group in ["HET", "PACK"] {
            let variables =
                "MEM_PER_NODE=60 JOB_ID_G_GROUP_0=11 JOB_ID_G_GROUP_1=12 MEM_PER_CPU_G_GROUP_1=200";
            let request = request("0", &variables.replace("_G_", &format!("_{group}_")));
            assert_eq!((request.component, request.option), (Some(1), Some(PerCpu(200))));
        }
        assert_eq!(request("0", "JOB_ID_HET_GROUP_0=7").component, None);
    }
}
