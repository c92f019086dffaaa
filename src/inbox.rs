//! What the hooks tell the watcher, and how they wait for it.

use crate::sources::cgroup::Tree;
use crate::sources::counters::Counter;
use crate::step::Request;
use crate::threads::lock;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

#[derive(Debug)]
pub enum Event {
    Request(Request),
    /// The step's cgroups exist. `leaf` is that of its first process.
    Cgroups {
        tree: Tree,
        step: Counter,
        leaf: Vec<u8>,
    },
    TaskStarted {
        id: u32,
        pid: u32,
        counter: Option<Counter>,
    },
    /// A hook has seen a task's counter rise.
    Risen,
    TaskEnded {
        id: u32,
        pid: u32,
        by_sigkill: bool,
        /// `/proc/oomkilled` has something new, which may be this task.
        is_listed: bool,
        at: Instant,
    },
}

/// What a hook waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wish {
    /// One look at every source.
    Look,
    /// Everything decided and told, since the user's stderr is about to close.
    Flush,
    /// That, and the end of the thread.
    Stop,
}

/// A wish, with its number.
pub type Ticket = (u64, Wish);

#[derive(Debug, Default)]
struct State {
    events: Vec<Event>,
    wanted: Option<Ticket>,
    issued: u64,
    granted: u64,
    closed: bool,
}

/// Its lock is never held across a call that can block.
#[derive(Debug, Default)]
pub struct Inbox {
    state: Mutex<State>,
    changed: Condvar,
}

impl Inbox {
    pub fn post(&self, event: Event) {
        lock(&self.state).events.push(event);
    }

    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut lock(&self.state).events)
    }

    /// `None` if there is no watcher to grant it.
    pub fn wish(&self, wish: Wish) -> Option<u64> {
        let mut state = lock(&self.state);
        state.issued += 1;
        state.wanted =
            Some((state.issued, state.wanted.map_or(wish, |(_, older)| older.max(wish))));
        (!state.closed).then_some(state.issued)
    }

    /// Whether a hook is waiting.
    pub fn is_awaited(&self) -> bool {
        let state = lock(&self.state);
        state.granted < state.issued
    }

    pub fn take_wish(&self) -> Option<Ticket> {
        lock(&self.state).wanted.take()
    }

    pub fn grant(&self, number: u64) {
        lock(&self.state).granted = number;
        self.changed.notify_all();
    }

    /// The watcher has ended, or has never started.
    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.changed.notify_all();
    }

    pub fn is_closed(&self) -> bool {
        lock(&self.state).closed
    }

    /// Returns whether the wish was granted.
    pub fn wait(&self, number: u64, limit: Duration) -> bool {
        let is_open = |state: &mut State| state.granted < number && !state.closed;
        let outcome = self.changed.wait_timeout_while(lock(&self.state), limit, is_open);
        outcome.is_ok_and(|(state, _)| state.granted >= number)
    }
}
