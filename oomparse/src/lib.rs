#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod assembler;
pub mod cgroup;
mod kill;
mod kmsg;
mod log;
pub mod message;
mod name;
mod node;
mod oomkilled;
mod scan;
mod slurm;
mod stats;
mod table;
mod time;

pub use assembler::Assembler;
pub use kill::{Group, Kill, Scope, Sizes};
pub use kmsg::KmsgRecord;
pub use log::{Event, MAX_LINE, Panic, Reader, Searched};
pub use message::Message;
pub use name::{Name, Printable};
pub use node::NodeMemory;
pub use oomkilled::OomKilled;
pub use slurm::{Level, SlurmPath};
pub use stats::Stats;
pub use table::{Program, Row, Table};
pub use time::{Civil, Stamp, Time, Zone};
