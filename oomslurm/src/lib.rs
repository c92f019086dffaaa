//! All knowledge of Slurm's text: its files, its ids and lists, and its commands with their output.
//!
//! The plugin does not link this. The crate is internal, and its API can change in any release.

#![deny(unsafe_code)]

pub mod accounting;
pub mod allowance;
mod client;
pub mod command;
pub mod conf;
pub mod control;
mod id;
pub mod limits;
mod list;
pub mod note;
pub mod output;
pub mod plugstack;
pub mod queue;
mod state;
mod table;

pub use client::{Client, Error, Programs, Release, User};
pub use id::{JobId, JobSelection};
pub use list::{HostList, Ranges, split_list};
pub use state::State;
