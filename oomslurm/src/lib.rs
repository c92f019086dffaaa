//! All knowledge of Slurm's text: its files, its ids and lists, and the output of its commands.
//!
//! The plugin does not link this. The crate is internal, and its API can change in any release.

#![deny(unsafe_code)]

pub mod accounting;
pub mod allowance;
mod client;
pub mod command;
pub mod conf;
mod id;
pub mod limits;
mod list;
pub mod note;
pub mod output;
pub mod plugstack;
pub mod queue;
mod table;

pub use client::{Client, Error, Programs, Release, User};
pub use id::{JobId, JobSelection};
pub use list::{HostList, Ranges, split_list};
