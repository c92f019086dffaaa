//! What users get on this node, if no check has failed.

use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, Serialize)]
pub struct Promise {
    /// A report of a task's child too, and not only of the task's own process.
    pub children: bool,
    /// A child's task.
    pub task: bool,
    /// With the name and the sizes.
    pub pid: bool,
    /// With the advice.
    pub cause: bool,
    pub command: bool,
    /// Not only when a task exits.
    pub at_once: bool,
}

impl fmt::Display for Promise {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let when = if self.at_once { "at once" } else { "when a task exits" };
        let which =
            if self.children { "each kill" } else { "a task's own death, but not its children's," };
        write!(out, "Users hear of {which} {when}.")?;
        let parts = [
            (self.pid, "the victim's pid, name and sizes"),
            (self.task, "the task of a child"),
            (self.command, "the command line"),
            (self.cause, "the cause and advice"),
        ];
        for (start, is_given) in [("They get", true), ("They do not get", false)] {
            let list = Vec::from_iter(parts.iter().filter(|it| it.0 == is_given).map(|it| it.1));
            if !list.is_empty() {
                write!(out, "\n{start}: {}.", list.join("; "))?;
            }
        }
        Ok(())
    }
}
