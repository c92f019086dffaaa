//! Suspends the step, notes which victims nobody has yet missed, and kills it.
//!
//! It uses SIGSTOP and no freezer. A frozen cgroup would stay so if the monitor died, and would also hold
//! the task epilogs that Slurm puts there.

use super::dead_mans_switch::DeadMansSwitch;
use super::trigger::Trigger;
use crate::watchdog;
use nix::poll::PollFlags;
use nix::sys::signal::Signal;
use oomwatch::cgroups::Headroom;
use oomwatch::context::Context;
use oomwatch::protocol::Doorbell;
use oomwatch::sources::counters::Counters;
use oomwatch::timing::{LINE_PATIENCE, STOP_HEADROOM_LIMIT, SUSPENSION_LIMIT};
use oomwatch::{fault, namespaces, signals, wait};
use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::sync::mpsc::Sender;
use std::time::Instant;

/// A process can fork while the others are being suspended. A step that keeps doing that never stands still.
const MAX_ROUNDS: usize = 16;

/// What was seen once the step was suspended.
#[derive(Debug, Default)]
pub struct Standstill {
    /// Whether any process was left to suspend.
    pub has_suspended: bool,
    /// How many kills it had had by then. 0 if that is not known.
    pub kills: u64,
    /// The victims that still had their files open. No parent had reaped them, and no reader had seen a pipe end.
    pub caught: Vec<u32>,
}

pub struct Brake {
    context: Context,
    /// Without it, nothing is suspended.
    switch: Option<DeadMansSwitch>,
    pub trigger: Doorbell,
    pub standstill: OnceLock<Standstill>,
}

impl Brake {
    pub fn new(context: Context) -> std::io::Result<Self> {
        let tasks = context.running_tasks.iter().copied().filter(|&pid| context.owns(pid));
        let switch = DeadMansSwitch::new(tasks).ok();
        Ok(Self { context, switch, trigger: Doorbell::create()?, standstill: OnceLock::new() })
    }

    /// The stop's own thread. It drops `ready` when it watches.
    pub fn apply_at_a_kill(&self, counters: Option<Counters>, reads_log: bool, ready: Sender<()>) {
        take_priority();
        let mut trigger = counters.filter(|_| reads_log).and_then(Trigger::new);
        drop(ready);
        match &mut trigger {
            Some(trigger) => trigger.wait(&self.trigger),
            None => while !wait::until([(self.trigger.as_fd(), PollFlags::POLLIN)], None).any() {},
        }
        self.apply(trigger);
    }

    pub fn apply(&self, trigger: Option<Trigger>) {
        let watchdog = watchdog::die_after(SUSPENSION_LIMIT);
        let mut suspended = BTreeSet::new();
        let stands_still =
            self.switch.as_ref().is_some_and(DeadMansSwitch::arm) && self.suspend(&mut suspended);
        let seen = trigger.filter(|_| stands_still).map(|it| self.catch_victims(it));
        let _ = self
            .standstill
            .set(Standstill { has_suspended: !suspended.is_empty(), ..seen.unwrap_or_default() });
        fault::pause_if("suspended");
        // slurmstepd allocates when a task ends. If the victim's memory is not free by then, it can be the next.
        if !suspended.is_empty() {
            wait::at_most(STOP_HEADROOM_LIMIT, || self.context.headroom() >= Headroom::Ample);
        }
        // Children first: the end of a parent can wake its suspended children.
        signals::parents_first(self.context.users_threads())
            .iter()
            .rev()
            .filter(|it| suspended.contains(it))
            .for_each(|&it| send(it, Signal::SIGKILL));
        signals::kill_parents_first(self.context.users_threads());
        drop(watchdog);
    }

    /// Every thread by itself. Returns whether none can run on.
    ///
    /// A shell with job control goes on when its child is suspended, so the tasks go first, and then the lowest pids.
    fn suspend(&self, suspended: &mut BTreeSet<u32>) -> bool {
        (0..MAX_ROUNDS).any(|_| {
            let new = &BTreeSet::from_iter(self.context.users_threads()) - suspended;
            let (tasks, others): (Vec<u32>, Vec<u32>) =
                new.iter().partition(|it| self.context.running_tasks.contains(it));
            tasks.into_iter().chain(others).for_each(|thread| send(thread, Signal::SIGSTOP));
            suspended.extend(&new);
            new.is_empty()
        })
    }

    fn catch_victims(&self, mut trigger: Trigger) -> Standstill {
        let mut seen = Standstill { kills: trigger.counters.total(), ..Standstill::default() };
        let limit = Instant::now() + LINE_PATIENCE;
        // A process gives its memory back before it closes its files. This list does not touch that memory.
        let has_open_files = |pid: u32| {
            std::fs::read_dir(format!("/proc/{pid}/fd"))
                .is_ok_and(|mut it| it.next().is_some_and(|it| it.is_ok()))
        };
        while (seen.caught.len() as u64) < seen.kills
            && let Some(pid) = trigger.next_victim(limit)
        {
            if has_open_files(pid) && !self.is_a_strangers(pid) {
                seen.caught.push(pid);
            }
        }
        if namespaces::has_the_kernels_pids("self") { seen } else { Standstill::default() }
    }

    /// v1 shows any process that is ending in the root cgroup.
    fn is_a_strangers(&self, pid: u32) -> bool {
        !self.context.owns(pid)
            && oomwatch::cgroups::of_process(pid).is_ok_and(|(_, path)| path != b"/")
    }
}

#[allow(unsafe_code)]
fn send(thread: u32, signal: Signal) {
    // SAFETY: the call takes two numbers.
    unsafe { libc::syscall(libc::SYS_tkill, thread, signal as libc::c_int) };
}

/// Both act on this thread alone. A cgroup can refuse real-time priority, and then the other counts.
#[allow(unsafe_code)]
fn take_priority() {
    let _ = rustix::process::setpriority_process(None, -20);
    // SAFETY: the parameter outlives the call.
    unsafe {
        libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: 1 })
    };
}
