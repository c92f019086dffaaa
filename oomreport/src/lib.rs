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
mod history_record;
mod identity;
mod job_memory;
mod json;
pub mod learning;
mod line;
mod memory;
mod narrator;
mod need;
mod notice;
mod peak;
mod peak_record;
mod reader;
mod record;
mod retry;
mod seen_kill;
mod size;
mod span;
mod suggestion;
mod syslog;
mod tally;
mod tunables;

pub use devices::DeviceUse;
pub use facts::{Consumer, Facts, Group, MemoryOption, Process, Reservation, Victim};
pub use growth::Growth;
pub use held::Held;
pub use history_record::{HistoryRecord, StoredEnd};
pub use job_memory::{JobMemory, Jvms};
pub use line::Line;
pub use memory::Memory;
pub use narrator::Narrator;
pub use need::{Advice, Cure, Evidence, MemoryRequest, Need, Usage};
pub use peak::{Blur, Coverage, EarlierRun, EndedRun, Ending, Measurement, Peak, Spare};
pub use peak_record::PeakRecord;
pub use reader::{Report, Shortage};
pub use record::{Cause, Record, Role, Source};
pub use retry::{Outcome, kept_output};
pub use seen_kill::{Certainty, SeenKill, SeenVictim, Whose};
pub use size::Size;
pub use tally::Tally;
pub use tunables::tunables;
