//! What users get on this node, if no check has failed.

use super::site::{Cgroups, Site};
use super::sources::Sources;
use oomwatch::config::{Config, MonitorChoice};
use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, Serialize)]
pub struct Promise {
    /// A report of a task's child too, and not only of the task's own process.
    children: bool,
    /// A child's task.
    task: bool,
    /// With the name and the sizes.
    pub pid: bool,
    /// With the advice.
    pub cause: bool,
    command: bool,
    /// Not only when a task exits.
    at_once: bool,
}

impl Promise {
    /// `None` if no kill would be reported.
    pub fn new(config: &Config, site: &Site, sources: &Sources) -> Option<Self> {
        let &Sources { has_log, has_counters, has_list, pids_match, paths_match } = sources;
        let by_path = has_log && site.cgroups() != Cgroups::None && (paths_match || has_counters);
        let by_pid = has_log && pids_match && !site.jobs_have_own_pids();
        let has_monitor = config.monitor != MonitorChoice::None;
        (by_path || by_pid || has_counters || has_list).then_some(Self {
            children: by_path || has_counters || has_list,
            task: (by_path || has_counters) && site.cgroups() == Cgroups::PerTask,
            pid: by_path || by_pid || has_list,
            cause: by_path || by_pid,
            command: by_path && by_pid && has_monitor && config.sample.is_some(),
            at_once: has_monitor && (by_path || has_counters),
        })
    }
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
