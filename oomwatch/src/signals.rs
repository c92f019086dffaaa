//! Sends the signals that the user or the site has asked for.

use crate::cgroups;
use crate::context::Context;
use crate::sampler::{Process, Remembered, Sampler};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getsid};
use std::collections::BTreeSet;

/// Sends it only to a process that is still the step's. A pid that has been reaped may be anyone's.
pub fn send(pid: u32, signal: Signal, context: &Context) {
    let process = |pid: u32| Pid::from_raw(pid.cast_signed());
    let is_the_steps = match &context.cgroups {
        Some(step) => cgroups::of_process(pid).is_ok_and(|(_, path)| step.id_of(&path).is_some()),
        // Each slurmstepd has a session of its own.
        None => getsid(Some(process(pid)))
            .is_ok_and(|session| getsid(Some(process(context.step.stepd_pid))) == Ok(session)),
    };
    if is_the_steps {
        let _ = kill(process(pid), signal);
    }
}

/// For `--oom-warn`. Returns whether any of the job's processes gets it, from this monitor or another step's.
pub fn warn(signal: Signal, context: &Context) -> bool {
    let Some(cgroups) = &context.cgroups else { return false };
    let has_srun_steps = context.step.is_srun() || cgroups.job_has_srun_steps();
    let pids = receivers(signal, context, has_srun_steps);
    pids.iter().for_each(|&pid| send(pid, signal, context));
    has_srun_steps || !pids.is_empty()
}

/// The step's tasks. A shell script is the exception: the signal would end one that has no trap for
/// it, and the job with it. So it goes to the script's programs that have a handler.
fn receivers(signal: Signal, context: &Context, has_srun_steps: bool) -> Vec<u32> {
    let Context { step, running_tasks: tasks, sampler, .. } = context;
    let all_tasks = Vec::from_iter(tasks.iter().copied());
    if step.is_srun() {
        return all_tasks;
    }
    let remembered = sampler.as_ref().and_then(Sampler::remembered);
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
    remembered: &Remembered<'_>,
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
