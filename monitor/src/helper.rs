//! A short-lived process that calls Slurm's commands for a stop or a retry, and writes the user's history.
//!
//! It runs as root, and outside the job's cgroups, since a requeue kills whatever is in them.

use crate::retry::{self, Hold, Pace, Session};
use crate::{stop, watchdog};
use oomslurm::conf::{self, Conf};
use oomslurm::{Client, Programs, User};
use oomwatch::config::MONITOR_NAME;
use oomwatch::context::Context;
use oomwatch::handoff::Handoff;
use oomwatch::log;
use oomwatch::protocol::{self, Channel, Duty, Order, Received, ToHook, relay_log, role};
use oomwatch::step::Step;
use oomwatch::timing::{COMMAND_LIMIT, HELPER_LIFE};
use std::cell::Cell;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};

const MAX_ORDER_BYTES: usize = 128 << 10;
/// The helper lets the step go so long before the hook would give up.
const HOLD_MARGIN: Duration = Duration::from_secs(1);
const NO_GROUP: u32 = 65_534;

/// From the monitor, which is outside the job already. Its own file may have been replaced by an upgrade.
pub(crate) fn start(step: &Step, channel: OwnedFd) {
    let mut helper = Command::new("/proc/self/exe");
    helper.args(protocol::arguments(role::HELPER, step)).process_group(0);
    if let Err(error) = helper.stdin(channel).stdout(Stdio::null()).stderr(Stdio::null()).spawn() {
        log::info(&format!("cannot start the helper: {error}"));
    }
}

/// For a duty that no hook waits for.
pub(crate) fn order(duty: Duty, context: &Context, handoff: Option<Handoff>) {
    let order =
        Order { duty, context: context.clone(), handoff, run: None, hold_ends: SystemTime::now() };
    match Channel::pair().and_then(|(channel, its_end)| channel.send(&order, &[]).map(|()| its_end))
    {
        Ok(its_end) => start(&context.step, its_end),
        Err(error) => log::info(&format!("cannot start the helper: {error}")),
    }
}

/// The hook at the other end of the channel.
struct WaitingHook<'a> {
    channel: &'a Channel,
    until: Cell<Instant>,
}

impl Hold for WaitingHook<'_> {
    fn is_on(&self) -> bool {
        Instant::now() < self.until.get() && !self.channel.is_closed()
    }

    fn release(&self) {
        self.until.set(Instant::now());
        relay_log(self.channel);
        let _ = self.channel.send(&ToHook::Release, &[]);
    }

    fn release_by(&self, time: Instant) {
        if time < self.until.get() {
            self.until.set(time);
            let left = time.saturating_duration_since(Instant::now());
            let _ = self.channel.send(&ToHook::ReleaseAt(SystemTime::now() + left), &[]);
        }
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
    let slurm = Programs::in_folder(order.context.step.commands_folder.as_deref(), COMMAND_LIMIT);
    let left = order.hold_ends.duration_since(SystemTime::now() + HOLD_MARGIN).unwrap_or_default();
    let hook = WaitingHook { channel, until: Cell::new(Instant::now() + left) };
    let read_conf = || Conf::read(&conf::usual_path()).unwrap_or_default();
    obey(&order, descriptors, &slurm, &read_conf, &hook, Pace::REAL);
    Ok(())
}

pub fn obey(
    order @ Order { duty, context, handoff, .. }: &Order,
    descriptors: Vec<OwnedFd>,
    slurm: &dyn Client,
    read_conf: &dyn Fn() -> Conf,
    hold: &dyn Hold,
    pace: Pace,
) {
    let Context { step, request, .. } = context;
    let owner = User { uid: step.uid, gid: request.groups.first().copied().unwrap_or(NO_GROUP) };
    let session = Session::new(slurm, read_conf, hold, pace, (step.job, &step.node), owner);
    match *duty {
        Duty::StopStep => stop::other_nodes::stop(&session, context),
        Duty::TellBatchStep => handoff
            .iter()
            .for_each(|it| retry::srun_step::tell_the_batch_step(&session, context, it)),
        Duty::EndSlowJob => {
            handoff.iter().for_each(|it| retry::srun_step::end_the_slow_job(&session, context, it))
        }
        Duty::Conclude { script_status } => {
            retry::batch_step::conclude(&session, order, script_status, descriptors)
        }
    }
    hold.release();
}
