//! What each hook does, from init to exit.
//!
//! Under `contain_spank` the task hooks run in a short-lived process that shares our memory but not
//! our descriptors. So whatever stays open is opened in init.

mod monitor;
mod reporter;
mod standalone;

use crate::slurm::{SLURM_VERSION, Spank, allocator, log};
use crate::{items, libjob};
use oomwatch::cgroups::{self, Hierarchy};
use oomwatch::config::{Config, DEFAULT_OOMKILLED};
use oomwatch::fault;
use oomwatch::protocol::SyncKind;
use oomwatch::step::{Counter, Event, Step};
use oomwatch::threads::try_lock;
use reporter::Reporter;
use std::collections::BTreeSet;
use std::fmt::Display;
use std::path::Path;
use std::sync::Mutex;

/// Before it, sacctmgr cannot store the note, and the hooks are not told the node's name.
const EPILOG_FROM: u32 = 22 << 16 | 5 << 8;
/// From so many tasks on, one look at the mount options costs less than a read of each task's counter.
const MANY_TASKS: u32 = 16;

/// Hooks run one at a time. If one finds this locked, another was killed, and the monitor goes on alone.
static SESSION: Mutex<Option<Session>> = Mutex::new(None);

struct Session {
    step: Step,
    reporter: Reporter,
    hierarchy: Option<Hierarchy>,
    /// The step's counter has shown that none of its cgroups had a kill before the launch.
    counters_start_at_zero: bool,
    running_pids: BTreeSet<u32>,
    has_seen_a_task: bool,
}

pub fn init(spank: &Spank, mut arguments: Vec<Vec<u8>>) {
    fault::panic_if("init");
    let Some(mut session) = try_lock(&SESSION) else { return };
    if session.is_some() {
        return log::error("listed twice in plugstack.conf; only the first line counts");
    }
    let Some(mut step) = items::step(spank) else {
        return log::error("Slurm does not say which step this is; no kill will be reported");
    };
    if SLURM_VERSION < EPILOG_FROM && arguments.iter().any(|it| it == b"epilog") {
        arguments.retain(|it| it != b"epilog");
        log::error("bad argument \"epilog\": it needs Slurm 22.05 or later");
    }
    let (config, complaints) = Config::parse(arguments.iter().map(Vec::as_slice), &step.node);
    complaints.iter().for_each(|complaint| log::error(complaint));
    if config.sources.oomkilled {
        step.container = job_container(&config.oomkilled);
    }
    *session = Some(Session {
        reporter: Reporter::start(config, arguments, &step),
        step,
        hierarchy: None,
        counters_start_at_zero: false,
        running_pids: BTreeSet::new(),
        has_seen_a_task: false,
    });
}

pub fn task_post_fork(spank: &Spank) {
    fault::panic_if("task_post_fork");
    let Some(mut session) = try_lock(&SESSION) else { return };
    let Some(session) = session.as_mut() else { return };
    let is_contained = std::process::id() != session.step.stepd_pid;
    if is_contained {
        allocator::keep_mapping_stacks();
    }
    if session.step.is_extern() {
        session.counter_of("self");
        // This step's slurmstepd reaps no child but its own, and the answer lets us reap ours.
        return session.reporter.sync(SyncKind::Scan);
    }
    if let Some(items::Task { id, pid }) = items::task(spank) {
        session.at_the_first_task(spank, pid);
        let counter = session.counter_of(pid);
        session.running_pids.insert(pid);
        session.reporter.post(Event::TaskStarted { id, pid, counter });
        if session.running_pids.len() == session.step.task_count as usize {
            session.reporter.after_the_launch();
        }
    }
}

pub fn task_exit(spank: &Spank) {
    fault::panic_if("task_exit");
    let Some(mut session) = try_lock(&SESSION) else { return };
    let Some(session) = session.as_mut() else { return };
    let Some(items::Task { id, pid }) = items::task(spank) else { return };
    session.at_the_first_task(spank, pid);
    session.running_pids.remove(&pid);
    if let Some(count) = items::restarts(spank, &session.step) {
        session.reporter.post(Event::Restarts { count });
    }
    session.reporter.task_ended(id, pid, items::may_have_died_of_sigkill(spank));
    // After the last task, Slurm closes the user's stderr.
    if session.running_pids.is_empty() {
        session.reporter.sync(SyncKind::Flush);
    }
}

pub fn exit() {
    fault::panic_if("exit");
    if let Some(mut session) = try_lock(&SESSION).and_then(|mut session| session.take()) {
        session.reporter.sync(SyncKind::Stop);
    }
}

/// A monitor that has not heard of a task can misjudge a line. The hooks judge it after its exit.
pub fn recover_from_a_lost_call() {
    if let Some(session) = try_lock(&SESSION).as_deref_mut().and_then(Option::as_mut) {
        session.reporter.dismiss_monitor();
    }
}

fn job_container(list: &Path) -> Option<u64> {
    // Most nodes lack the file, and they are spared the search for the library.
    let container = if list == Path::new(DEFAULT_OOMKILLED) && !list.exists() {
        Err("this kernel has none")
    } else {
        libjob::own_container()
    };
    let explain =
        |reason| oomwatch::log::verbose(&format!("not using {}: {reason}", list.display()));
    container.map_err(explain).ok()
}

impl Session {
    /// By now the job's environment is complete, and descriptor 2 is the user's stderr.
    fn at_the_first_task(&mut self, spank: &Spank, pid: u32) {
        if !self.has_seen_a_task {
            self.has_seen_a_task = true;
            let has_cgroup = cgroups::of_process(pid)
                .is_ok_and(|(_, leaf)| self.step.cgroup_in(&leaf).is_some());
            self.reporter.hand_over_stderr();
            self.reporter
                .post(Event::Request { request: items::request(spank, &self.step, has_cgroup) });
            self.reporter.write_early_lines();
        }
    }

    /// A process's counter, if it is in this step's cgroup. Any other can hold other jobs too.
    fn counter_of(&mut self, process: impl Display) -> Option<Counter> {
        let (version, leaf) = cgroups::of_process(process).ok()?;
        let step = self.step.cgroup_in(&leaf)?;
        if self.hierarchy.is_none() {
            let hierarchy = Hierarchy::find(version, step);
            let kills = hierarchy.kills(step).ok();
            self.counters_start_at_zero = kills == Some(0)
                && self.step.task_count >= MANY_TASKS
                && hierarchy.counts_descendants(step);
            let step = Counter { cgroup: step.into(), start: kills.unwrap_or(0) };
            self.hierarchy = Some(hierarchy.clone());
            self.reporter.post(Event::Cgroups { hierarchy, step, leaf: leaf.clone() });
        }
        let hierarchy = self.hierarchy.as_ref()?;
        let start =
            if self.counters_start_at_zero { 0 } else { hierarchy.kills(&leaf).unwrap_or(0) };
        Some(Counter { cgroup: leaf, start })
    }
}
