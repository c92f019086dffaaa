//! Who gets the signal of `--oom-warn`.

use crate::sampler::{LinuxNode, Process, Remembered, Sampler};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use oomwatch::context::Context;
use std::collections::BTreeSet;

/// Returns whether any of the job's processes gets it, from this monitor or another step's.
pub fn send(signal: Signal, context: &Context, sampler: &Sampler<LinuxNode>) -> bool {
    let Some(cgroups) = &context.cgroups else { return false };
    let has_srun_steps = context.step.is_srun() || cgroups.job_has_srun_steps();
    let pids = receivers(signal, context, sampler.remembered(), has_srun_steps);
    for &pid in pids.iter().filter(|&&pid| context.owns(pid)) {
        let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
    }
    has_srun_steps || !pids.is_empty()
}

/// The step's tasks. A shell script is the exception: the signal would end one that has no trap for
/// it, and the job with it. So it goes to the script's programs that have a handler.
fn receivers(
    signal: Signal,
    context: &Context,
    remembered: Option<Remembered<'_, LinuxNode>>,
    has_srun_steps: bool,
) -> Vec<u32> {
    let Context { step, running_tasks: tasks, .. } = context;
    let all_tasks = Vec::from_iter(tasks.iter().copied());
    if step.is_srun() {
        return all_tasks;
    }
    let handlers = remembered.as_ref().map_or(Vec::new(), |it| topmost_handlers(signal, tasks, it));
    let is_a_program = |(pid, process): (u32, &Process)| {
        tasks.contains(&pid) && process.command.as_ref().is_some_and(|command| !command.is_shell)
    };
    let is_meant = matches!(signal, Signal::SIGTERM | Signal::SIGKILL)
        || remembered.is_some_and(|it| it.all().any(is_a_program));
    if handlers.is_empty() && is_meant && step.is_batch() && !has_srun_steps {
        all_tasks
    } else {
        handlers
    }
}

fn topmost_handlers(
    signal: Signal,
    tasks: &BTreeSet<u32>,
    remembered: &Remembered<'_, LinuxNode>,
) -> Vec<u32> {
    let (mut handlers, mut parents) = (Vec::new(), BTreeSet::new());
    let mut seen = tasks.clone();
    let mut generation: Vec<_> = remembered.all().filter(|(pid, _)| tasks.contains(pid)).collect();
    while !generation.is_empty() {
        parents.clear();
        for (pid, process) in generation {
            // srun would pass it on to tasks that get it from their own monitor.
            let name = process.stat.name.to_string();
            if name == "srun" || remembered.get(pid, &name, tasks.contains(&pid)).is_none() {
                continue;
            }
            if handles(process, signal) {
                handlers.push(pid);
            } else {
                parents.insert(pid);
            }
        }
        let children = remembered.all().filter(|(_, it)| parents.contains(&it.stat.parent));
        generation = children.filter(|&(pid, _)| seen.insert(pid)).collect();
    }
    handlers
}

fn handles(process: &Process, signal: Signal) -> bool {
    let catches = |signal: Signal| process.stat.caught >> (signal as u32 - 1) & 1 == 1;
    // With a trap on EXIT, bash catches every fatal signal, only to run that trap and die.
    let is_shell = process.command.as_ref().is_some_and(|command| command.is_shell);
    catches(signal) && !(is_shell && catches(Signal::SIGVTALRM))
}
