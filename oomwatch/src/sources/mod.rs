//! The evidence. Each source gives observations, and works when the others are absent.

mod clock;
pub(crate) mod counters;
pub mod kmsg;
pub(crate) mod location;
pub(crate) mod oomkilled;
