//! All that runs outside the job's cgroups: a step's monitor, and the helper that calls Slurm's commands.
//!
//! `docs/architecture.md` shows how they work with the plugin. `oom-detect run` uses `retry`, `sizing` and `own_output` too.

#![deny(unsafe_code)]

mod as_user;
mod devices;
pub mod helper;
pub mod launch;
mod notifier;
mod outbox;
pub mod own_output;
mod peak_report;
mod prefix;
pub mod retry;
mod sampling;
pub mod serve;
mod site;
pub mod sizing;
mod step_notes;
mod stop;
mod sync;
mod wakeups;
mod warning_signal;
mod watch;
mod watchdog;
mod writer;
