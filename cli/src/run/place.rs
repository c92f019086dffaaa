//! Where this process runs: its cgroups, and its place in a Slurm job.

use oomparse::SlurmPath;
use oomreport::{Coverage, JobMemory, MemoryOption, MemoryRequest};
use oomsample::cgroups::{self, Hierarchy, HostMemory, ancestors};
use oomwatch::cgroups::Counter;
use oomwatch::config::Site;
use oomwatch::context::{Context, Event};
use oomwatch::enrich::Enricher;
use oomwatch::request::{PeakScope, PluginPresence, Request, restart_count};
use oomwatch::step::Step;

/// A cgroup that holds more before the command starts is shared with other work.
const MOST_OF_OTHERS_KB: u64 = 64 << 10;

pub struct Place {
    pub hierarchy: Hierarchy,
    pub leaf: Vec<u8>,
    /// Slurm's cgroup for the job. Elsewhere the one with the lowest limit, or else the leaf.
    pub job: Vec<u8>,
    /// That cgroup's peak is not the command's.
    pub is_shared: bool,
    pub node: String,
    pub slurm: Option<Context>,
    pub coverage: Coverage,
    pub plugin: Option<PluginPresence>,
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

pub fn number(name: &str) -> Option<u32> {
    variable(name)?.parse().ok()
}

impl Place {
    /// An error ends a sentence.
    pub fn find() -> Result<Self, &'static str> {
        let (version, mut leaf) =
            cgroups::of_process("self").map_err(|_| "it has no memory cgroup")?;
        leaf.pop_if(|last| *last == b'/');
        let hierarchy = Hierarchy::find(version, &leaf);
        // The controller may be switched on only further up. In a container, the root has the limit.
        let upwards = || ancestors(&leaf).chain([&b""[..]]);
        let leaf = upwards().find(|it| hierarchy.kills(it).is_ok());
        let leaf = leaf.ok_or("no memory cgroup with a count of kills can be read")?.to_vec();
        let node = variable("SLURMD_NODENAME")
            .or_else(|| nix::unistd::gethostname().ok()?.into_string().ok())
            .map_or("this node".into(), crate::terminal::shown);
        let slurm = slurms_step(&hierarchy, &leaf, &node);
        let (job, is_shared) = match slurm.as_ref().and_then(|it| it.cgroups.as_ref()) {
            Some(cgroups) => (cgroups.job().to_vec(), false),
            None => outside_slurm(&hierarchy, &leaf),
        };
        let is_the_task = number("SLURM_TASK_PID") == Some(std::process::id());
        let coverage = match slurm.as_ref().filter(|_| is_the_task) {
            Some(context) if context.step.is_batch() => Coverage::WholeJob,
            Some(_) => Coverage::OneStep,
            None => Coverage::OneCommand,
        };
        let presence = variable(PluginPresence::VARIABLE);
        let plugin = slurm
            .as_ref()
            .zip(presence)
            .and_then(|(it, text)| PluginPresence::parse(&text, &it.step));
        Ok(Self { hierarchy, leaf, job, is_shared, node, slurm, coverage, plugin })
    }

    /// The plugin's monitor tells the peak of this step already.
    pub fn plugin_tells_the_peak(&self) -> bool {
        let (Some(plugin), Some(Context { step, request, .. })) = (self.plugin, &self.slurm) else {
            return false;
        };
        match request.peak_scope {
            Some(scope) => (scope == PeakScope::Script) == step.is_batch(),
            None => plugin.tells_peak && step.is_batch(),
        }
    }

    /// `limit_kb` is that of `cgroup`.
    pub fn job_memory(&self, cgroup: &[u8], limit_kb: Option<u64>) -> JobMemory {
        match &self.slurm {
            Some(context) => Enricher::new(context).job_memory(cgroup, limit_kb),
            None => JobMemory {
                node: Some(self.node.clone()),
                limit_kb,
                request: MemoryRequest {
                    limit_kb,
                    node_kb: HostMemory::read().map(|it| it.total_kb),
                    ..MemoryRequest::default()
                },
                is_outside_slurm: true,
                ..JobMemory::default()
            },
        }
    }
}

fn outside_slurm(hierarchy: &Hierarchy, leaf: &[u8]) -> (Vec<u8>, bool) {
    let limit = |cgroup| Some((hierarchy.limit(cgroup).ok()?.kb()?, cgroup));
    match ancestors(leaf).chain([&b""[..]]).filter_map(limit).min_by_key(|&(kb, _)| kb) {
        Some((_, cgroup)) => {
            let is_quiet =
                hierarchy.memory(cgroup).is_ok_and(|it| it.held_kb() <= MOST_OF_OTHERS_KB);
            (cgroup.into(), !is_quiet)
        }
        None => (leaf.into(), true),
    }
}

/// What the hooks would learn from Slurm, as far as the cgroups and the environment show it.
fn slurms_step(hierarchy: &Hierarchy, leaf: &[u8], node: &str) -> Option<Context> {
    let path = SlurmPath::parse(leaf)?;
    let job_limit_kb = hierarchy.limit(path.job_cgroup).ok().and_then(|it| it.kb());
    let mut step = Step {
        job: path.job.or_else(|| number("SLURM_JOB_ID"))?,
        name: path.step?.split('+').next()?.into(),
        uid: nix::unistd::getuid().as_raw(),
        node: node.into(),
        allocated_kb: job_limit_kb,
        ..Step::default()
    };
    let element = number("SLURM_ARRAY_JOB_ID").zip(number("SLURM_ARRAY_TASK_ID"));
    let mut request = Request::new(&step, element, &variable);
    // With `AllowedRAMSpace`, or with no limit, only the script's variables show what the job has.
    if request.option.is_none() && step.is_batch() {
        step.allocated_kb = None;
        request = Request::new(&step, element, &variable);
        let mb = match request.option {
            Some(MemoryOption::PerNode(mb)) => Some(mb),
            Some(MemoryOption::PerCpu(mb)) => {
                number("SLURM_CPUS_ON_NODE").map(|it| mb.saturating_mul(it.into()))
            }
            _ => None,
        };
        step.allocated_kb =
            mb.filter(|&mb| mb > 0).map(|mb| mb.saturating_mul(1024)).or(job_limit_kb);
    }
    request.restarts = Some(restart_count(&variable));
    let cgroup = path.step_cgroup?.into();
    let mut context = Context::new(Site::default(), step);
    context.learn(&Event::Request(request.into()));
    context.learn(&Event::Cgroups {
        hierarchy: hierarchy.clone(),
        step: Counter { cgroup, start: 0, is_stopped_as_a_group: false },
        leaf: leaf.into(),
        job_limit_kb,
    });
    Some(context)
}
