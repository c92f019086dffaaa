//! Which memory cgroups are the step's, and what its steps leave on them.

mod marks;
mod step;

pub use marks::{Attributes, Mark};
pub use oomsample::cgroups::*;
pub use step::{CgroupId, Counter, Headroom, StepCgroups};
