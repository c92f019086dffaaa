//! `--oom-retry`: a job is requeued with more memory while Slurm still counts it as running.
//!
//! So no dependency, mail or poller sees the run as failed. The job is never held: if this is cut off,
//! the job fails, or at worst runs again with its old size.
//!
//! `attempt`, `resize`, `array` and `kept_output` need no root, and know nothing of the hooks.
//! The other modules are the plugin's front end to them.

mod admin_comment;
mod array;
mod attempt;
pub(crate) mod batch_step;
mod kept_output;
pub(crate) mod notice;
mod resize;
mod session;
pub(crate) mod srun_step;

pub use array::{ArrayShape, Unstarted, learn as let_the_array_learn};
pub use attempt::{Attempt, Tried, Wish};
pub use kept_output::Outputs;
pub use resize::{Resize, can_get_more};
pub use session::{Hold, Pace, Session, logged};
