//! Turns a kill into a verdict: the cause, what held the memory and what to change.
//!
//! The plugin and the command both word their reports here. Nothing in this crate does I/O.

#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod advice;
mod cause;
mod devices;
mod estimate;
mod facts;
mod flat_json;
mod growth;
mod held;
mod identity;
mod json;
mod narrator;
mod notice;
mod record;
mod reservation;
mod size;
mod span;
mod suggestion;
mod syslog;
mod tally;
mod timestamp;

pub use devices::DeviceUse;
pub use facts::{Consumer, Facts, Group, MemoryOption, Process, Victim};
pub use growth::Growth;
pub use held::Held;
pub use json::Json;
pub use narrator::{Line, Narrator};
pub use record::{Cause, Record, Role, Source};
pub use reservation::Reservation;
pub use size::Size;
pub use tally::Tally;
pub use timestamp::Timestamp;
