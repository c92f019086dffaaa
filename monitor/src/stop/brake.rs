//! Suspends the step, notes which victims nobody has yet missed, and kills it.
//!
//! It uses SIGSTOP and no freezer. A frozen cgroup would stay so if the monitor died, and would also hold
//! the task epilogs that Slurm puts there.

use super::dead_mans_switch::DeadMansSwitch;
use super::trigger::Trigger;
use crate::watchdog;
use nix::poll::PollFlags;
use nix::sys::signal::Signal;
use oomwatch::cgroups::{Headroom, Members};
use oomwatch::context::Context;
use oomwatch::priority::{self, Priority};
use oomwatch::protocol::Doorbell;
use oomwatch::sources::counters::Counters;
use oomwatch::timing::{LINE_PATIENCE, STOP_HEADROOM_LIMIT, SUSPENSION_LIMIT};
use oomwatch::{fault, namespaces, signals, wait};
use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::sync::OnceLock;
use std::sync::mpsc::Sender;
use std::time::Instant;

/// A process can fork while the others are being suspended. A step that keeps doing that never stands still.
const MAX_ROUNDS: usize = 16;
/// Each SIGSTOP makes the kernel go through all threads of the process. So one with more threads gets SIGKILL,
/// which reaches them all in one call.
const MAX_SUSPENDED_THREADS: usize = 128;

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

/// The threads that have got a signal. A process that was killed stands for its threads.
#[derive(Default)]
struct Halted {
    suspended: BTreeSet<u32>,
    killed: BTreeSet<u32>,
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
        // A cgroup can refuse real-time priority, and then the nice value counts. Both act on this thread alone.
        let _ = rustix::process::setpriority_process(None, -20);
        priority::set(0, Priority::Urgent);
        let mut trigger = counters
            .filter(|_| reads_log)
            .and_then(|it| Trigger::new(it, self.context.cgroups.as_ref()?));
        drop(ready);
        match &mut trigger {
            Some(trigger) => trigger.wait(&self.trigger),
            None => while !wait::until([(self.trigger.as_fd(), PollFlags::POLLIN)], None).any() {},
        }
        self.apply(trigger);
    }

    pub fn apply(&self, trigger: Option<Trigger>) {
        let watchdog = watchdog::die_after(SUSPENSION_LIMIT);
        let mut halted = Halted::default();
        let stands_still = self.switch.as_ref().is_some_and(DeadMansSwitch::arm)
            && (0..MAX_ROUNDS).any(|_| !self.halt_new_threads(&mut halted));
        let seen = trigger.filter(|_| stands_still).map(|it| catch_victims(it, &halted));
        let has_suspended = !halted.suspended.is_empty();
        let _ = self.standstill.set(Standstill { has_suspended, ..seen.unwrap_or_default() });
        fault::pause_if("suspended");
        // slurmstepd allocates when a task ends. If the victim's memory is not free by then, it can be the next.
        if has_suspended && halted.killed.is_empty() {
            wait::at_most(STOP_HEADROOM_LIMIT, || self.context.headroom() >= Headroom::Ample);
        }
        // Children first: the end of a parent can wake its suspended children.
        let order = signals::parents_first(self.context.users(Members::Processes));
        let suspended = order.iter().rev().filter(|it| halted.suspended.contains(it));
        suspended.for_each(|&pid| signals::send(pid, Signal::SIGKILL));
        signals::kill_parents_first(self.context.users(Members::Processes));
        drop(watchdog);
    }

    /// Returns whether there were any.
    fn halt_new_threads(&self, halted: &mut Halted) -> bool {
        let threads = if halted.killed.is_empty() {
            self.context.users(Members::Threads)
        } else {
            Vec::new()
        };
        if halted.killed.is_empty() && threads.len() <= MAX_SUSPENDED_THREADS {
            return self.suspend(threads, halted);
        }
        let mut processes = self.context.users(Members::Processes);
        processes.retain(|pid| !halted.killed.contains(pid));
        let (crowded, others): (Vec<u32>, Vec<u32>) =
            processes.iter().partition(|&&pid| thread_count(pid) > MAX_SUSPENDED_THREADS);
        let has_suspended = match crowded.is_empty() && halted.killed.is_empty() {
            true => self.suspend(threads, halted),
            false => {
                self.suspend(others.into_iter().flat_map(signals::threads_of).collect(), halted)
            }
        };
        crowded.iter().for_each(|&pid| signals::send(pid, Signal::SIGKILL));
        halted.killed.extend(&crowded);
        has_suspended || !crowded.is_empty()
    }

    /// Every thread by itself. Returns whether any was new.
    ///
    /// A shell with job control goes on when its child is suspended, so the tasks go first, and then the lowest pids.
    fn suspend(&self, mut threads: Vec<u32>, halted: &mut Halted) -> bool {
        threads.retain(|it| !halted.suspended.contains(it));
        threads.sort_unstable_by_key(|it| (!self.context.running_tasks.contains(it), *it));
        threads.iter().for_each(|&thread| suspend_thread(thread));
        halted.suspended.extend(&threads);
        !threads.is_empty()
    }
}

/// The folder has a link for each thread, besides its own two.
fn thread_count(pid: u32) -> usize {
    let links = std::fs::metadata(format!("/proc/{pid}/task")).map_or(0, |it| it.nlink());
    usize::try_from(links.saturating_sub(2)).unwrap_or(usize::MAX)
}

fn catch_victims(mut trigger: Trigger, halted: &Halted) -> Standstill {
    let mut seen = Standstill { kills: trigger.counters.total(), ..Standstill::default() };
    let (limit, mut lines) = (Instant::now() + LINE_PATIENCE, 0);
    while (seen.caught.len() as u64) < seen.kills
        && let Some(pid) = trigger.next_victim(limit, lines < seen.kills)
    {
        lines += 1;
        let is_ours =
            |thread: &u32| halted.suspended.contains(thread) || halted.killed.contains(&pid);
        if !seen.caught.contains(&pid)
            && signals::threads_of(pid).filter(is_ours).any(|it| has_open_files(pid, it))
        {
            seen.caught.push(pid);
        }
    }
    if namespaces::has_the_kernels_pids("self") { seen } else { Standstill::default() }
}

/// A process gives its memory back before it closes its files, which it does when its last thread lets go of them.
/// This list does not touch that memory.
fn has_open_files(pid: u32, thread: u32) -> bool {
    let files = std::fs::read_dir(format!("/proc/{pid}/task/{thread}/fd"));
    files.is_ok_and(|mut it| it.next().is_some_and(|it| it.is_ok()))
}

#[allow(unsafe_code)]
fn suspend_thread(thread: u32) {
    // SAFETY: the call takes two numbers.
    unsafe { libc::syscall(libc::SYS_tkill, thread, libc::SIGSTOP) };
}
