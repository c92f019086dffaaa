//! The memory cgroups: their files, and which of them are the step's.

mod files;
mod hierarchy;
mod host;
mod marks;
mod step;

pub use files::{ReadError, ancestors, ends, of_process};
pub use hierarchy::{Hierarchy, Limit, Members};
pub use host::{HostMemory, meminfo_kb};
pub use marks::Mark;
pub use step::{CgroupId, Counter, Headroom, StepCgroups};
