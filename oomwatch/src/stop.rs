//! Ends the step after a proven kill, where the user or the site has asked for that.

use crate::cgroups::Headroom;
use crate::context::Context;
use crate::options::Action;
use crate::{log, signals, wait};
use nix::sys::signal::Signal;
use oomreport::Line;
use std::process::Child;
use std::time::{Duration, Instant};

/// A job can stay full, as with files in tmpfs.
const HEADROOM_PATIENCE: Duration = Duration::from_millis(300);
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stop {
    #[default]
    NotBegun,
    /// The tasks on this node have been killed.
    Here,
    Everywhere,
}

impl Stop {
    pub fn is_wanted(context: &Context) -> bool {
        let Context { request, site, running_tasks, .. } = context;
        let is_running = !running_tasks.is_empty() || request.has_other_nodes;
        is_running && request.options.action(site.action) == Action::Stop
    }

    pub fn line(context: &Context) -> Line {
        let options = &context.request.options;
        let reason = match (options.action, options.retries) {
            (Some(_), _) => "--oom-action=stop",
            (None, 1..) => "--oom-retry",
            (None, 0) => "this site's default. --oom-action=continue lets it go on",
        };
        let what = if context.step.is_batch() { "job" } else { "step" };
        Line::note(format!("The {what} is stopped now, because of {reason}."))
    }

    /// It does not wait for the report, or a task could end with 0 meanwhile. Slurm keeps the user's
    /// stderr open until the report is out, and then kills what the tasks leave behind.
    pub fn kill_the_tasks(&mut self, context: &Context) {
        if *self == Self::NotBegun {
            *self = if context.request.has_other_nodes { Self::Here } else { Self::Everywhere };
            signal_the_tasks(Signal::SIGKILL, context);
        }
    }

    /// slurmstepd allocates when a task ends. If the victim's memory is not free by then, the kernel can
    /// kill slurmstepd. So this suspends the tasks and waits. Call `kill_the_tasks` right after it.
    pub fn wait_for_headroom(self, context: &Context) {
        let is_full = || context.headroom() < Headroom::Ample;
        if self == Self::NotBegun && !context.running_tasks.is_empty() && is_full() {
            signal_the_tasks(Signal::SIGSTOP, context);
            let limit = Instant::now() + HEADROOM_PATIENCE;
            while is_full() && Instant::now() < limit {
                wait::until([], Some(Instant::now() + PAUSE));
            }
        }
    }

    /// Returns the command that does it, which may outlive the caller.
    pub fn reach_the_other_nodes(&mut self, context: &Context) -> Option<Child> {
        if *self != Self::Here {
            return None;
        }
        *self = Self::Everywhere;
        let step = format!("{}.{}", context.step.job, context.step.name);
        let mut scancel = context.step.slurm_command("scancel");
        let started = scancel.args(["--signal=KILL", &step]).spawn();
        started.map_err(|error| log::info(&format!("cannot run scancel: {error}"))).ok()
    }
}

fn signal_the_tasks(signal: Signal, context: &Context) {
    context.running_tasks.iter().for_each(|&pid| signals::send(pid, signal, context));
}
