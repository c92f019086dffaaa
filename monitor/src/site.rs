//! Reads what slurm.conf says about a job. That file may be on a disk that never answers, so a thread does that.

use nix::poll::PollFlags;
use oomslurm::allowance::Allowance;
use oomslurm::conf::Conf;
use oomwatch::config::Site;
use oomwatch::context::Context;
use oomwatch::threads::{WithoutThread, Worker};
use oomwatch::wait;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// For a kill in the step's first moments, and only once.
const PATIENCE: Duration = Duration::from_millis(50);

pub struct SiteReader {
    worker: Worker<Option<(Allowance, bool)>>,
    patience: Duration,
}

impl SiteReader {
    pub fn new() -> Self {
        Self { worker: Worker::new("oom-conf"), patience: PATIENCE }
    }

    /// slurmd sets the variable.
    pub fn start(&mut self, Context { step, request, .. }: &Context) {
        let Some(path) = std::env::var_os("SLURM_CONF").map(PathBuf::from) else { return };
        let (node, partition) = (step.node.clone(), request.partition.clone());
        let read = move || {
            let conf = Conf::read(&path).ok()?;
            let tracks_by_cgroup = conf.get("ProctrackType").is_none_or(|it| it.contains("cgroup"));
            Some((Allowance::new(&conf, &node, partition.as_deref()), tracks_by_cgroup))
        };
        self.worker.start(read, WithoutThread::GiveUp);
    }

    /// Takes in what has been read.
    pub fn update(&mut self, site: &mut Site) {
        if let Some(signal) = self.worker.completion_fd() {
            wait::until(
                [(signal, PollFlags::POLLIN)],
                Some(Instant::now() + std::mem::take(&mut self.patience)),
            );
        }
        if let Some((allowance, tracks_by_cgroup)) = self.worker.take_result().flatten() {
            (site.allowed_kb, site.allowed_per_cpu_kb) =
                (allowance.per_node_kb, allowance.per_cpu_kb);
            site.tracks_by_cgroup = tracks_by_cgroup;
        }
    }
}
