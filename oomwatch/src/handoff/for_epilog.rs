//! What a step with a kill leaves for `oom-detect epilog`: a small file of root's.

use super::{Handoff, Script};
use crate::context::Context;
use crate::{log, wait};
use nix::fcntl::{Flock, FlockArg};
use serde::{Deserialize, Serialize};
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

const FOLDER: &str = "/run/oom-detect-jobs";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ForEpilog {
    pub handoff: Handoff,
    pub node_count: Option<u32>,
    /// The folder of Slurm's commands. An Epilog has no `PATH`.
    pub commands: Option<PathBuf>,
    /// The note's word for what came of `--oom-retry`, as far as the helper got.
    pub retry: Option<String>,
    /// How often the job had been requeued before this run.
    pub restarts: Option<u32>,
}

/// While it exists, the epilog waits for the helper's last word.
pub struct EpilogHold(Flock<File>);

/// Several slurmds can share a machine.
fn folder(node: &str, job: u32) -> PathBuf {
    Path::new(FOLDER).join(format!("{job}.{}", node.replace('/', "_")))
}

fn make_folder(Context { step, .. }: &Context) -> io::Result<PathBuf> {
    let folder = folder(&step.node, step.job);
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).map(|()| folder)
}

fn lock(folder: &Path) -> Option<Flock<File>> {
    Flock::lock(File::open(folder).ok()?, FlockArg::LockExclusiveNonblock).ok()
}

impl EpilogHold {
    /// `None` at a site without the epilog.
    pub fn new(context: &Context) -> Option<Self> {
        lock(&context.site.has_epilog.then(|| make_folder(context))?.ok()?).map(Self)
    }

    /// Once the epilog has stopped waiting, a new file would be taken for one of the job's next run.
    pub fn is_in_force(&self) -> bool {
        self.0.metadata().is_ok_and(|it| it.nlink() > 0)
    }
}

impl ForEpilog {
    pub fn new(handoff: &Handoff, context: &Context) -> Self {
        Self {
            handoff: handoff.clone(),
            node_count: context.request.node_count,
            commands: context.step.commands_folder.clone(),
            ..Self::default()
        }
    }

    pub fn leave(&self, context: &Context) {
        let write = || -> io::Result<()> {
            let (folder, name) = (make_folder(context)?, &context.step.name);
            let draft = folder.join(format!("{name}.new"));
            fs::write(&draft, serde_json::to_vec(self)?)?;
            fs::rename(draft, folder.join(name))
        };
        if context.site.has_epilog
            && self.handoff.is_kill()
            && let Err(error) = write()
        {
            log::info(&format!("cannot leave a file for the epilog: {error}"));
        }
    }

    /// Removes the job's files, and returns the one that speaks for the job. It waits so long for the helper.
    pub fn take(node: &str, job: u32, patience: Duration) -> Option<Self> {
        let folder = Some(folder(node, job)).filter(|it| it.exists())?;
        wait::at_most(patience, || lock(&folder).is_some());
        let files =
            fs::read_dir(&folder).ok()?.flatten().filter_map(|entry| fs::read(entry.path()).ok());
        let all = files.filter_map(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let best = all.max_by_key(|it| {
            (it.retry.is_some(), Handoff { script: Script::WentOn, ..it.handoff.clone() }.rank())
        });
        let _ = fs::remove_dir_all(folder);
        best
    }
}
