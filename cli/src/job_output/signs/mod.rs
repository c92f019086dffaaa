//! The table of lines that say why a job ended. A new one is a row here, and a file in `cli/tests/outputs`.
//!
//! A pattern can name these parts: `job`, `node`, `command`, `rank`, `local` for a rank on its node, `task`, `pid`, `count`,
//! `asked` for one allocation, and `used` with `limit`. It can use a name only once, so `pid_again` stands for `pid`.

mod allocations;
mod kills;
mod own_limits;
mod schedulers;

use std::sync::LazyLock;

/// The strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// Slurm says that it was a kill for memory.
    SlurmsKill,
    /// Another batch system says so.
    OthersKill,
    /// Slurm did not accept the request, so nothing has run.
    Refused,
    /// A program could not get memory, or has met a limit of its own.
    Failure,
    /// The job was ended for another reason, and that explains a SIGKILL.
    OtherEnd,
    /// A SIGKILL, which does not show its sender.
    Unproven,
    /// Not even the signal is known.
    LostWorker,
    /// It only looks like a failure.
    Harmless,
}

pub struct Sign {
    /// For `failure` in `oom-detect job --json`, and the name of its file in the tests.
    pub word: &'static str,
    pub kind: Kind,
    /// Each line that the pattern is meant for has one of them.
    pub marks: &'static [&'static str],
    pub pattern: &'static str,
    /// It follows "The file shows that".
    pub shows: &'static str,
    /// `{size}` stands for an estimate from `used`, in a sentence that is left out if there is none.
    pub cure: &'static str,
    pub more_memory_helps: Option<bool>,
}

/// The first row that matches a line counts.
pub static SIGNS: LazyLock<Vec<&Sign>> = LazyLock::new(|| {
    [schedulers::SIGNS, own_limits::SIGNS, allocations::SIGNS, kills::SIGNS]
        .into_iter()
        .flatten()
        .collect()
});
