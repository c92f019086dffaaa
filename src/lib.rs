//! The SPANK plugin: the symbols that Slurm looks for, and thin hooks behind them.
//!
//! `docs/architecture.md` shows how it works with the monitor.

#![deny(unsafe_code)]

#[cfg(panic = "abort")]
compile_error!("a panic must unwind: an abort would kill slurmstepd, and the job with it");

#[allow(unsafe_code)]
mod entry;
mod items;
#[allow(unsafe_code)]
mod libjob;
#[allow(unsafe_code)]
mod options;
mod retried_job;
mod session;
#[allow(unsafe_code)]
mod sized_job;
#[allow(unsafe_code)]
mod slurm;
