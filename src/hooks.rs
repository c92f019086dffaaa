//! What each hook does.
//!
//! Under `contain_spank` the task hooks run in a short-lived process that shares our memory but not
//! our descriptors. So they keep no descriptor and start no thread.

use crate::engine::Engine;
use crate::fault;
use crate::inbox::{Event, Inbox, Wish};
use crate::settings::Settings;
use crate::slurm::{Spank, log};
use crate::sources::cgroup::{self, Tree};
use crate::sources::counters::Counter;
use crate::sources::oomkilled::OomKilledFile;
use crate::step::{Request, Step};
use crate::threads::lock;
use crate::watcher::{self, Shared, Watcher};
use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// The longest that a hook waits. After one such wait has run out, none waits again.
const WAIT_LIMIT: Duration = Duration::from_millis(900);

static SESSION: Mutex<Option<Session>> = Mutex::new(None);

/// The hooks' own state, from init to exit. The watcher never takes its lock.
struct Session {
    step: Step,
    shared: Arc<Shared>,
    watcher: Option<Watcher>,
    has_run_out: bool,
    tree: Option<Tree>,
    /// The running tasks by pid, each with its counter.
    running: BTreeMap<u32, Option<Counter>>,
    has_asked_request: bool,
    /// A reader of our own, to tell whether the watcher's will find something.
    oomkilled: Option<OomKilledFile>,
}

pub fn init<'a>(spank: &Spank, arguments: impl Iterator<Item = &'a [u8]>) {
    fault::panic_if("init");
    let mut session = lock(&SESSION);
    if session.is_some() {
        return log::error("listed twice in plugstack.conf; only the first line counts");
    }
    let Some(step) = Step::ask(spank) else {
        return log::error("Slurm does not say which step this is; no kill will be reported");
    };
    let (settings, complaints) = Settings::parse(arguments, &step.node);
    complaints.iter().for_each(|complaint| log::error(complaint));

    let oomkilled = settings.sources.oomkilled.then(|| OomKilledFile::open(&settings.oomkilled));
    let oomkilled = oomkilled.and_then(|opened| {
        let path = settings.oomkilled.display();
        opened.map_err(|reason| log::verbose(&format!("not using {path}: {reason}"))).ok()
    });
    let engine = Engine::new(&settings, step.clone(), oomkilled.clone());
    let shared = Arc::new(Shared { inbox: Inbox::default(), engine: Mutex::new(engine) });
    let watcher = Watcher::start(shared.clone()).map_err(|error| {
        log::info(&format!("cannot start a thread ({error}); kills are reported when tasks exit"));
        shared.inbox.close();
    });
    *session = Some(Session {
        step,
        shared,
        watcher: watcher.ok(),
        has_run_out: false,
        tree: None,
        running: BTreeMap::new(),
        has_asked_request: false,
        oomkilled,
    });
}

pub fn task_post_fork(spank: &Spank) {
    fault::panic_if("task_post_fork");
    let mut session = lock(&SESSION);
    let Some(session) = session.as_mut() else { return };
    session.ask_request(spank);
    let had_cgroups = session.tree.is_some();
    if let Some((id, pid)) = task(spank).filter(|_| !session.step.is_extern()) {
        let counter = session.counter_of(pid);
        session.running.insert(pid, counter.clone());
        session.shared.inbox.post(Event::TaskStarted { id, pid, counter });
    } else {
        session.counter_of("self");
    }
    // The watcher opens what it needs of them now, while the job still has memory to spare.
    if !had_cgroups
        && session.tree.is_some()
        && let Some(watcher) = &session.watcher
    {
        watcher.wake();
    }
}

pub fn task_exit(spank: &Spank) {
    fault::panic_if("task_exit");
    let mut session = lock(&SESSION);
    let Some(session) = session.as_mut() else { return };
    let Some((id, pid)) = task(spank) else { return };
    session.ask_request(spank);
    let is_sigkill = |status| libc::WIFSIGNALED(status) && libc::WTERMSIG(status) == libc::SIGKILL;
    let by_sigkill = spank.task_exit_status().is_none_or(is_sigkill);
    let mut is_listed = false;
    if let Some(file) = &mut session.oomkilled {
        file.read(|_| is_listed = true);
    }
    session.shared.inbox.post(Event::TaskEnded {
        id,
        pid,
        by_sigkill,
        is_listed,
        at: Instant::now(),
    });

    let counter = session.running.remove(&pid).flatten().zip(session.tree.as_ref());
    let has_risen = counter.and_then(|(it, tree)| Some(tree.kills(&it.cgroup)? > it.start));
    if has_risen == Some(true) {
        session.shared.inbox.post(Event::Risen);
    }
    if session.running.is_empty() {
        session.wish(Wish::Flush);
        return;
    }
    let is_new = is_listed || has_risen.unwrap_or(by_sigkill);
    if is_new || (by_sigkill && session.shared.inbox.is_closed()) {
        session.wish(Wish::Look);
    } else if by_sigkill && let Some(watcher) = &session.watcher {
        // Until the log has been read once more, this pid counts as the task's.
        watcher.wake();
    }
}

pub fn exit() {
    fault::panic_if("exit");
    let Some(mut session) = lock(&SESSION).take() else { return };
    // A thread that is stuck stays behind. The library is never unmapped, so that is safe.
    if session.wish(Wish::Stop)
        && let Some(watcher) = session.watcher
    {
        watcher.join();
    }
}

fn task(spank: &Spank) -> Option<(u32, u32)> {
    Some((spank.task_global_id()?, spank.task_pid()?.try_into().ok()?))
}

impl Session {
    fn ask_request(&mut self, spank: &Spank) {
        if !std::mem::replace(&mut self.has_asked_request, true) {
            self.shared.inbox.post(Event::Request(Request::ask(spank, &self.step)));
        }
    }

    /// A process's counter, if it is in this step's cgroup. Any other can hold other jobs too.
    fn counter_of(&mut self, process: impl Display) -> Option<Counter> {
        let (version, leaf) = cgroup::of_process(process)?;
        let step = self.step.cgroup_in(&leaf)?;
        let counter = |tree: &Tree, path: &[u8]| Counter {
            cgroup: path.into(),
            start: tree.kills(path).unwrap_or(0),
        };
        let tree = self.tree.get_or_insert_with(|| {
            let tree = Tree::find(version, step);
            let (step, leaf) = (counter(&tree, step), leaf.clone());
            self.shared.inbox.post(Event::Cgroups { tree: tree.clone(), step, leaf });
            tree
        });
        Some(counter(tree, &leaf))
    }

    /// Returns whether it came true.
    fn wish(&mut self, wish: Wish) -> bool {
        let inbox = &self.shared.inbox;
        if let Some((number, watcher)) = inbox.wish(wish).zip(self.watcher.as_ref()) {
            watcher.wake();
            if inbox.wait(number, if self.has_run_out { Duration::ZERO } else { WAIT_LIMIT }) {
                return true;
            }
        }
        if !inbox.is_closed() {
            self.has_run_out = true;
            return false;
        }
        lock(&self.shared.engine).outputs.work_in_hooks();
        watcher::fulfil(&self.shared, wish);
        true
    }
}
