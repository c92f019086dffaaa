//! A short-lived process that calls Slurm's commands for a stop or a retry.
//!
//! It runs outside the job's cgroups, since a requeue kills whatever is in them. It asks as root, from whom
//! nothing is hidden, and requeues and resizes as the job's user, to whom the site's rules apply.

mod admin_comment;
mod array;
mod kept_output;
mod resize;
mod retry;
mod session;
mod srun_step;

use crate::watchdog;
pub use session::Clock;

use oomslurm::{Client, Programs};
use oomwatch::config::MONITOR_NAME;
use oomwatch::context::Context;
use oomwatch::handoff::Handoff;
use oomwatch::log;
use oomwatch::protocol::{self, Channel, Duty, Order, Received, ToHook, relay_log, role};
use oomwatch::step::Step;
use oomwatch::timing::{COMMAND_LIMIT, HELPER_LIFE};
use session::Helper;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;

const MAX_ORDER_BYTES: usize = 128 << 10;

/// From the monitor, which is outside the job already. Its own file may have been replaced by an upgrade.
pub(crate) fn start(step: &Step, channel: OwnedFd) {
    let mut helper = protocol::command("/proc/self/exe".as_ref(), role::HELPER, step, channel);
    if let Err(error) = helper.process_group(0).spawn() {
        log::info(&format!("cannot start the helper: {error}"));
    }
}

/// For a duty that no hook waits for.
pub(crate) fn order(duty: Duty, context: &Context, handoff: Option<Handoff>) {
    let order = Order { duty, context: context.clone(), handoff };
    match Channel::pair().and_then(|(channel, its_end)| channel.send(&order, &[]).map(|()| its_end))
    {
        Ok(its_end) => start(&context.step, its_end),
        Err(error) => log::info(&format!("cannot start the helper: {error}")),
    }
}

pub fn run(channel: &Channel) -> io::Result<()> {
    let _watchdog = watchdog::die_after(HELPER_LIFE)?;
    let _ = nix::sys::prctl::set_name(c"oom-detect-help");
    let Received::Message(order, descriptors) =
        channel.receive::<Order>(&mut vec![0; MAX_ORDER_BYTES])
    else {
        return Err(io::Error::other(format!("{MONITOR_NAME} has got no order")));
    };
    let slurm =
        Programs::in_folder(order.context.step.slurm_commands_folder().as_deref(), COMMAND_LIMIT);
    let release = || {
        relay_log(channel);
        let _ = channel.send(&ToHook::Release, &[]);
    };
    obey(&order, descriptors, &slurm, &Clock::REAL, &release);
    Ok(())
}

/// `release` lets the step end.
pub fn obey(
    order: &Order,
    descriptors: Vec<OwnedFd>,
    slurm: &dyn Client,
    clock: &Clock,
    release: &dyn Fn(),
) {
    let Order { duty, context, handoff } = order;
    let helper = Helper::new(context, slurm, clock, release);
    match *duty {
        Duty::StopStep => srun_step::stop_on_other_nodes(&helper),
        Duty::TellBatchStep => {
            handoff.iter().for_each(|it| srun_step::tell_the_batch_step(&helper, it))
        }
        Duty::Retry { script_status } => {
            retry::run(&helper, handoff.clone(), script_status, descriptors)
        }
    }
    helper.release();
}
