//! What the hooks, the monitor and the helper say to each other.

mod channel;
mod doorbell;

pub use channel::{Channel, Received};
pub use doorbell::Doorbell;

use crate::context::{Context, Event};
use crate::handoff::Handoff;
use crate::log::{self, LogEntry};
use crate::scanner::Reason;
use crate::sizing::{Answer, MeasuredRun};
use crate::step::Step;
use serde::{Deserialize, Serialize};
use std::time::SystemTime;

/// A monitor serves only a plugin that passes it this same text.
/// Raise the last number with every change to a message or to the checkpoint.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+protocol9");

/// What the monitor's program is to do, as its first argument.
pub mod role {
    /// Leave the job's cgroups, and start the next there.
    pub const LAUNCH_MONITOR: &str = "launch";
    pub const MONITOR: &str = "watch";
    pub const LAUNCH_HELPER: &str = "launch-helper";
    pub const HELPER: &str = "help";
    /// Answer the `Question` of `sbatch --oom-size`.
    pub const SIZE: &str = "size";
}

/// The channel is the program's standard input. The step's id is only there for `ps`.
pub fn arguments(role: &str, step: &Step) -> [String; 3] {
    // `doctor` looks for the version in the library's file, so it must not be compiled into instructions.
    [role.into(), std::hint::black_box(VERSION).into(), format!("{}.{}", step.job, step.name)]
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToMonitor {
    /// The first message. It carries the descriptors of the checkpoint, the doorbell and the kernel's log.
    Start {
        arguments: Vec<Vec<u8>>,
        step: Step,
        slurm_version: u32,
    },
    /// Carries the user's stderr.
    Stderr,
    Event(Event),
    /// A hook waits until this is answered. Answering one answers all before it.
    Sync {
        number: u64,
        kind: SyncKind,
    },
    /// Carries the helper's end of its channel. From the monitor, its start costs the job no memory.
    StartHelper,
}

/// What a sync request asks for. Each kind includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SyncKind {
    /// Be ready to stop the step, since its tasks are about to run.
    Launch,
    /// One scan of every source.
    Scan,
    /// Everything decided and written, since the user's stderr is about to close.
    Flush,
    /// The sinks closed, since the step is over.
    Exit,
}

impl From<SyncKind> for Reason {
    fn from(kind: SyncKind) -> Self {
        if kind <= SyncKind::Scan { Self::TaskExit } else { Self::Routine }
    }
}

/// From the monitor or the helper.
#[derive(Debug, Serialize, Deserialize)]
pub enum ToHook {
    /// Its form never changes, so that a monitor of another version can say so.
    Log(LogEntry),
    Synced {
        number: u64,
        handoff: Option<Handoff>,
        run: Option<Box<MeasuredRun>>,
    },
    /// From the helper: the step may end.
    Release,
    /// From the helper: the step may end then, if it has not been released before.
    ReleaseAt(SystemTime),
    /// From a first stage: it has left the job's cgroups, and started this process.
    Launched {
        pid: u32,
    },
    /// For `sbatch`.
    Size(Box<Answer>),
}

/// The helper's one message.
#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub duty: Duty,
    pub context: Context,
    pub handoff: Option<Handoff>,
    pub run: Option<Box<MeasuredRun>>,
    /// When the hook stops waiting. On a busy node, the helper can start much later than the hook's wait.
    pub hold_ends: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Duty {
    /// Ends the step on its other nodes.
    StopStep,
    /// Gets an `srun` step's handoff to the batch step. After a kill it also ends the script.
    TellBatchStep,
    /// Ends the script of a job that `--oom-size` has slowed down, so that it runs again.
    EndSlowJob,
    /// Decides whether the job runs again, and adds it to the user's history. The script has ended with this wait status.
    /// The message carries the step's stderr, and the channel with the script's own descriptors.
    Conclude { script_status: i32 },
}

/// Sends what waits for slurmd's log. Returns false if some is left: the socket fills up while no hook reads it.
pub fn relay_log(channel: &Channel) -> bool {
    log::deliver(|entry| channel.send(&ToHook::Log(entry.clone()), &[]).is_ok())
}
