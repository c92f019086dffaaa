//! Watches the memory of a cgroup: what it holds over time, which processes hold it, when to warn, and its peak.
//!
//! It knows nothing of Slurm or the hooks, and needs no root. The plugin's monitor and `oom-detect run` are its front ends.
//! The crate is internal, and its API can change in any release.

#![forbid(unsafe_code)]

mod alerts;
pub mod cgroups;
mod cmdline;
mod evidence;
mod files;
mod filling;
mod gauge;
mod handlers;
mod history;
mod linux;
mod measurement;
mod node;
mod pace;
mod peak;
mod peak_counter;
mod pid_counter;
mod procfs;
mod sampler;
mod scan;
mod scan_thread;
mod table;
mod witness;
mod workload;

pub use alerts::{Alert, AlertKind, Marks, Told};
pub use cmdline::Command;
pub use gauge::Gauge;
pub use linux::{LinuxNode, Scope};
pub use node::{Activity, DataFile, Limits, Locking, Mapping, Node, Sizes, Stat, Stats, Transfers};
pub use pid_counter::PidCounter;
pub use procfs::ProcFolder;
pub use sampler::{Sampler, Settings};
pub use table::{Process, Remembered};
pub use workload::Workload;
