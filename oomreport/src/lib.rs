//! What a job held, the estimate and the wording, for the plugin and the command alike.
//!
//! Nothing in this crate does I/O. It is internal, and its API can change in any release.

#![forbid(unsafe_code)]

mod advice;
mod cause;
mod devices;
mod estimate;
mod facts;
mod from_log;
mod growth;
mod held;
mod identity;
mod json;
mod line;
mod memory;
mod narrator;
mod notice;
mod peak;
mod record;
mod retry;
mod size;
mod span;
mod suggestion;
mod syslog;
mod tally;

pub use devices::DeviceUse;
pub use facts::{Consumer, Facts, Group, MemoryOption, Process, Reservation, Victim};
pub use growth::Growth;
pub use held::Held;
pub use identity::IF_IT_HANGS;
pub use line::Line;
pub use memory::Memory;
pub use narrator::Narrator;
pub use peak::{Doubt, Peak, PeakRecord};
pub use record::{Cause, Record, Role, Source};
pub use retry::{Outcome, kept_output};
pub use size::Size;
pub use tally::Tally;
