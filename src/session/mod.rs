//! What each hook does, from init to exit.
//!
//! Under `contain_spank` the task hooks run in a short-lived process that shares our memory but not
//! our descriptors. So whatever stays open is opened in init.

mod helper_link;
mod monitor_link;
mod patience;
mod reporter;
mod standalone;

use crate::slurm::{self, Spank, allocator, log};
use crate::{items, libjob, options, retried_job};
use oomparse::SlurmPath;
use oomwatch::cgroups::{self, Attributes, Counter, Hierarchy, Mark, ancestors};
use oomwatch::config::{Config, DEFAULT_OOMKILLED};
use oomwatch::context::Event;
use oomwatch::fault;
use oomwatch::lock::try_lock;
use oomwatch::protocol::SyncKind;
use oomwatch::request::{Array, PluginPresence};
use reporter::Reporter;
use std::ffi::CString;
use std::fmt::Display;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Mutex;

/// From so many tasks on, one look at the mount options costs less than a read of each task's counter.
const MANY_TASKS: u32 = 16;

/// Hooks run one at a time. If one finds this locked, another was killed, and the monitor goes on alone.
static SESSION: Mutex<Option<Session>> = Mutex::new(None);

struct Session {
    reporter: Reporter,
    /// Where the batch script's stdout and stderr wait, at a site with retries.
    output_channel: Option<OwnedFd>,
    /// The step's counter has shown that none of its cgroups had a kill before the launch.
    counters_start_at_zero: bool,
    /// A stop begins with the kernel's own group kill.
    stops_as_a_group: bool,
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
    // Before Slurm 22.05, sacctmgr cannot store the note, and the hooks are not told the node's name.
    let is_too_new = |it: &mut Vec<u8>| {
        slurm::is_before(22, 5) && (it == b"epilog" || it.starts_with(b"max_retries="))
    };
    for argument in arguments.extract_if(.., is_too_new) {
        log::error(&format!(
            "bad argument \"{}\": it needs Slurm 22.05 or later",
            argument.escape_ascii()
        ));
    }
    options::take_from_the_environment(spank);
    let (config, complaints) = Config::parse(arguments.iter().map(Vec::as_slice), &step.node);
    complaints.iter().for_each(|complaint| log::error(complaint));
    if config.sources.oomkilled {
        step.container = job_container(&config.oomkilled);
    }
    let presence = PluginPresence { tells_peak: config.site.tells_peak }.text(&step);
    if let (Ok(name), Ok(value)) = (CString::new(PluginPresence::VARIABLE), CString::new(presence))
    {
        spank.set_job_variable(&name, &value);
    }
    let may_be_retried = step.is_batch() && config.site.max_retries() > 0;
    let reporter = Reporter::start(config, arguments, step);
    *session = Some(Session {
        output_channel: may_be_retried
            .then(|| retried_job::open_channels(reporter.channel_to_the_monitor()))
            .flatten(),
        reporter,
        stops_as_a_group: false,
        counters_start_at_zero: false,
        has_seen_a_task: false,
    });
}

pub fn task_post_fork(spank: &Spank) {
    fault::panic_if("task_post_fork");
    let Some(mut session) = try_lock(&SESSION) else { return };
    let Some(session) = session.as_mut() else { return };
    let step = &session.reporter.context.step;
    let is_contained = std::process::id() != step.stepd_pid;
    if is_contained {
        allocator::keep_mapping_stacks();
    }
    if step.is_extern() {
        session.counter_of("self");
        // The job's other steps start when this returns, and the monitor should be watching by then.
        return session.reporter.sync(SyncKind::Scan);
    }
    if let Some(items::Task { id, pid }) = items::task(spank) {
        session.at_the_first_task(spank, pid);
        let counter = session.counter_of(pid);

        session.reporter.post(Event::TaskStarted { id, pid, counter });
        let context = &session.reporter.context;
        if context.running_tasks.len() == context.step.task_count as usize {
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
    let status = items::wait_status(spank);
    session.reporter.task_ended(id, pid, status);
    // After the last task, Slurm closes the user's stderr.
    if session.reporter.context.running_tasks.is_empty() {
        session.reporter.sync(SyncKind::Flush);
        session.reporter.hold_for_a_retry(status, session.output_channel.as_ref());
    }
}

pub fn exit() {
    fault::panic_if("exit");
    if let Some(mut session) = try_lock(&SESSION).and_then(|mut session| session.take()) {
        session.reporter.sync(SyncKind::Exit);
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
            let step = &self.reporter.context.step;
            let has_cgroup =
                cgroups::of_process(pid).is_ok_and(|(_, leaf)| step.cgroup_in(&leaf).is_some());
            let request = Box::new(items::request(spank, step, has_cgroup));
            self.reporter.hand_over_stderr();
            self.reporter.post(Event::Request(request));
            self.reporter.write_early_lines();
        }
    }

    /// A process's counter, if it is in this step's cgroup. Any other can hold other jobs too.
    fn counter_of(&mut self, process: impl Display) -> Option<Counter> {
        let (version, leaf) = cgroups::of_process(process).ok()?;
        let step = self.reporter.context.step.cgroup_in(&leaf)?;
        if self.reporter.context.cgroups.is_none() {
            self.meet_the_cgroups(Hierarchy::find(version, step), step, &leaf);
        }
        let hierarchy = &self.reporter.context.cgroups.as_ref()?.hierarchy;
        let start =
            if self.counters_start_at_zero { 0 } else { hierarchy.kills(&leaf).unwrap_or(0) };
        let is_a_tasks = SlurmPath::parse(&leaf).is_some_and(|it| it.task.is_some());
        let is_stopped_as_a_group =
            self.stops_as_a_group && is_a_tasks && hierarchy.let_die_as_a_group(&leaf);
        Some(Counter { cgroup: leaf, start, is_stopped_as_a_group })
    }

    fn meet_the_cgroups(&mut self, hierarchy: Hierarchy, step: &[u8], leaf: &[u8]) {
        let (context, job) = (&self.reporter.context, ancestors(step).nth(1).unwrap_or(step));
        let kills = hierarchy.kills(step).ok();
        self.counters_start_at_zero = kills == Some(0)
            && context.step.task_count >= MANY_TASKS
            && hierarchy.counts_descendants(step);
        if context.step.is_batch() && context.request.array == Array::Inherited {
            hierarchy.claim(job, Mark::NoArrayElement);
        }
        let job_limit_kb = hierarchy.limit(job).ok().and_then(|limit| limit.kb());
        let step = Counter {
            cgroup: step.into(),
            start: kills.unwrap_or(0),
            is_stopped_as_a_group: false,
        };
        self.reporter.post(Event::Cgroups { hierarchy, step, leaf: leaf.into(), job_limit_kb });
        // The user's own `--oom-kill-step` takes all of the step along already.
        let context = &self.reporter.context;
        self.stops_as_a_group =
            context.stops() && context.cgroups.as_ref().is_some_and(|it| !it.dies_as_a_whole());
    }
}
