//! The SPANK plugin: the symbols that Slurm looks for, and nothing else.
//!
//! `docs/architecture.md` shows how the modules fit together.

#![deny(unsafe_code)]

#[cfg(panic = "abort")]
compile_error!("a panic must unwind: an abort would kill slurmstepd, and the job with it");

mod circumstances;
mod engine;
mod fault;
mod hooks;
mod inbox;
mod ledger;
#[allow(unsafe_code)]
mod libjob;
mod output;
mod room;
mod settings;
mod sleep;
#[allow(unsafe_code)]
mod slurm;
mod sources;
mod step;
mod threads;
mod watcher;
