//! From the kernel's evidence to a report: what both the monitor and the hooks need.
//!
//! A kill goes one way: `sources`, `attribution`, `enrich`, `sinks`. The `scanner` takes it through the
//! first three, and returns victims. The crate is internal, and its API can change in any release.

#![deny(unsafe_code)]

pub mod attribution;
pub mod cgroups;
pub mod checkpoint;
pub mod config;
pub mod context;
pub mod enrich;
pub mod fault;
pub mod handoff;
pub mod lock;
pub mod log;
pub mod namespaces;
pub mod options;
pub mod priority;
pub mod protocol;
pub mod request;
pub mod scanner;
pub mod signals;
pub mod sinks;
pub mod sizing;
pub mod sources;
pub mod step;
pub mod threads;
pub mod timing;
pub mod wait;
