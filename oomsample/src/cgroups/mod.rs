//! The files of the memory cgroups, on v1 and v2.

mod files;
mod hierarchy;
mod host;

pub use files::{ReadError, ancestors, ends, of_process};
pub use hierarchy::{Hierarchy, Limit, Members};
pub use host::{HostMemory, meminfo_kb};
