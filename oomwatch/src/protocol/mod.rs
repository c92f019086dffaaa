//! What the hooks and the monitor say to each other.

mod channel;
mod doorbell;
mod wire;

pub use channel::{Channel, Received};
pub use doorbell::Doorbell;
pub use wire::Wire;
pub(crate) use wire::{wire_enum, wire_struct};

use crate::log;
use crate::step::{Event, Step};

/// A monitor serves only a plugin that passes it this same text.
/// Raise the last number with every change to a message or to the checkpoint.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), "+protocol6");

/// The monitor's file, which the plugin looks for beside its own.
pub const MONITOR_NAME: &str = "oom-detect-monitor";

#[derive(Debug)]
pub enum ToMonitor {
    /// The first message. It carries the descriptors of the checkpoint, the doorbell and the kernel's log.
    Start {
        arguments: Vec<Vec<u8>>,
        step: Step,
        slurm_version: u32,
    },
    /// Carries the user's stderr.
    Stderr {},
    Event {
        event: Event,
    },
    /// A hook waits until this is answered. Answering one answers all before it.
    Sync {
        number: u64,
        kind: SyncKind,
    },
}
wire_enum!(ToMonitor {
    0 => Start { arguments, step, slurm_version },
    1 => Stderr {},
    2 => Event { event },
    3 => Sync { number, kind }
});

/// What a sync request asks for. Each kind includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SyncKind {
    /// One scan of every source.
    Scan,
    /// Everything decided and written, since the user's stderr is about to close.
    Flush,
    /// The sinks closed, since the step is over.
    Stop,
}
wire_enum!(SyncKind { 0 => Scan {}, 1 => Flush {}, 2 => Stop {} });

#[derive(Debug)]
pub enum FromMonitor {
    /// Its form never changes, so that a monitor of another version can say so.
    Log {
        entry: log::Entry,
    },
    Synced {
        number: u64,
    },
}
wire_enum!(FromMonitor { 0 => Log { entry }, 1 => Synced { number } });
