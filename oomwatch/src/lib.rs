//! From the kernel's evidence to a report. The monitor runs this, and the plugin when it has no monitor.
//!
//! A kill goes one way: `sources`, `attribution`, `enrich`, `sinks`. `pipeline` takes it along.
//! The crate is internal, and its API can change in any release.

#![deny(unsafe_code)]

mod alerts;
pub mod attribution;
pub mod cgroups;
pub mod checkpoint;
pub mod config;
mod context;
mod enrich;
pub mod fault;
pub mod handoff;
pub mod log;
pub mod namespaces;
pub mod options;
pub mod pipeline;
pub mod protocol;
pub mod request;
mod sampler;
mod signals;
pub mod sinks;
mod site;
pub mod slurm_conf;
pub mod sources;
pub mod step;
mod stop;
pub mod threads;
pub mod wait;
