//! Turns a kill into a verdict: the cause, what held the memory and what to change.
//!
//! The plugin and the command both word their reports here. Nothing in this crate does I/O.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod advice;
mod cause;
mod devices;
mod facts;
mod held;
mod json;
mod narrator;
mod record;
mod size;
mod syslog;
mod tally;
mod timestamp;

pub use devices::DeviceUse;
pub use facts::{Consumer, Facts, Group, MemoryOption, Victim};
pub use narrator::{Line, Narrator};
pub use record::{Cause, Record, Role, Source};
pub use size::Size;
pub use tally::Tally;
pub use timestamp::Timestamp;
