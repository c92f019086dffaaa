//! Who gets the signal of `--oom-warn`.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use oomsample::{LinuxNode, Process, Remembered, Sampler};
use oomwatch::context::Context;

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
    // srun would pass it on to tasks that get it from their own monitor.
    let handlers =
        remembered.as_ref().map_or(Vec::new(), |it| it.topmost_handlers(signal, tasks, "srun"));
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
