//! The evidence. Each source gives observations, and works when the others are absent.

mod clock;
pub mod counters;
pub(crate) mod details;
pub mod group_kill;
pub mod kmsg;
pub(crate) mod location;
pub(crate) mod oomkilled;
