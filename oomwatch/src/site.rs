//! What the site allows and offers, for the advice and the actions.

use crate::config::Config;
use crate::options::Action;
use crate::slurm_conf::Allowance;
use crate::threads::{WithoutThread, Worker};
use crate::wait;
use nix::poll::PollFlags;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// For a kill in the step's first moments, and only once.
const CONF_PATIENCE: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub struct Site {
    max_mem_kb: Option<u64>,
    pub help: Option<String>,
    pub action: Action,
    pub has_epilog: bool,
    pub allowance: Allowance,
    /// Reads slurm.conf, which may be on a disk that never answers.
    reader: Option<Worker<Allowance>>,
    patience: Duration,
}

impl Site {
    pub fn new(config: &Config) -> Self {
        Self {
            max_mem_kb: config.max_mem_kb,
            help: config.help.clone(),
            action: config.action,
            has_epilog: config.epilog,
            allowance: Allowance::default(),
            reader: None,
            patience: CONF_PATIENCE,
        }
    }

    /// Starts a thread, so it is not for the hooks. slurmd sets the variable.
    pub fn read_slurm_conf(&mut self, node: String, partition: Option<String>) {
        let Some(path) = std::env::var_os("SLURM_CONF").map(PathBuf::from) else { return };
        let read = move || Allowance::read(&path, &node, partition.as_deref());
        self.reader.insert(Worker::new("oom-conf")).start(read, WithoutThread::GiveUp);
    }

    /// Takes in what has been read.
    pub fn update(&mut self) {
        let Some(reader) = &mut self.reader else { return };
        if let Some(signal) = reader.busy_signal() {
            let limit = Instant::now() + std::mem::take(&mut self.patience);
            wait::until([(signal, PollFlags::POLLIN)], Some(limit));
        }
        self.allowance = reader.take_result().unwrap_or(self.allowance);
    }

    pub fn ceiling_kb(&self) -> Option<u64> {
        self.max_mem_kb.into_iter().chain(self.allowance.per_node_kb).min()
    }
}
