//! The thread that reports at the moment of a kill. While the node is quiet it never wakes.

use crate::engine::{Engine, Reason};
use crate::inbox::{Inbox, Wish};
use crate::room::Room;
use crate::slurm::log;
use crate::sources::bell::Bell;
use crate::threads::{self, lock};
use crate::{fault, sleep};
use nix::poll::PollFlags;
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

/// How long a flush waits for lines that are on their way, and for a full stderr.
const FLUSH_LIMIT: Duration = Duration::from_millis(300);
/// After the bell has rung, the counters are read at this pace for a while. That bounds the work
/// when a job churns its page cache, and on v1 it finds the kill that comes after the bell.
const BELL_PACE: Duration = Duration::from_millis(100);
const BELL_ECHOES: u32 = 10;

/// What the hooks and the thread share.
#[derive(Debug)]
pub struct Shared {
    pub inbox: Inbox,
    pub engine: Mutex<Engine>,
}

#[derive(Debug)]
pub struct Watcher {
    wake: Arc<EventFd>,
    thread: JoinHandle<()>,
}

impl Watcher {
    pub fn start(shared: Arc<Shared>) -> std::io::Result<Self> {
        let wake = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let woken = wake.clone();
        let thread = threads::spawn("oom-detect", move || {
            threads::survive(|| watch(&shared, &woken));
            shared.inbox.close();
        })?;
        Ok(Self { wake, thread })
    }

    pub fn wake(&self) {
        // It fails only when the count is full, and then the thread is awake.
        let _ = self.wake.write(1);
    }

    /// Only for a thread that has granted a stop or closed the inbox.
    pub fn join(self) {
        let _ = self.thread.join();
    }
}

fn watch(shared: &Shared, wake: &EventFd) {
    let (mut bell, mut has_tried_bell, mut has_room) = (None::<Bell>, false, false);
    let (mut echoes, mut next_echo) = (0, Instant::now());
    loop {
        let mut engine = lock(&shared.engine);
        let mut reason = Reason::Woken;
        if !has_room && let Some(places) = &engine.places {
            (engine.room, has_room) = (Room::open(places), true);
        }
        if engine.kmsg.is_none()
            && engine.counters.is_some()
            && !has_tried_bell
            && let Some(places) = &engine.places
        {
            let hung = Bell::hang(&places.tree, &places.step);
            bell = hung
                .map_err(|error| log::verbose(&format!("cannot watch the counters: {error}")))
                .ok();
            (has_tried_bell, echoes) = (true, 1);
        }
        let log = engine.kmsg.as_ref().map(|kmsg| kmsg.interest(Instant::now()));
        let device = engine.outputs.device_socket();
        let deadlines = [
            engine.undecided_until(),
            engine.outputs.deadline(),
            log.as_ref().and_then(|log| log.as_ref().err().copied()),
            (echoes > 0).then_some(next_echo),
        ];
        drop(engine);

        let ringing = bell.as_ref().filter(|_| echoes == 0).map(Bell::interest);
        let log = log.and_then(Result::ok);
        let readable =
            [Some(wake.as_fd()), log.as_ref().map(AsFd::as_fd), device.as_ref().map(AsFd::as_fd)];
        let interests = ringing
            .into_iter()
            .chain(readable.into_iter().flatten().map(|fd| (fd, PollFlags::POLLIN)));
        if sleep::until(interests, deadlines.into_iter().flatten().min()) && ringing.is_some() {
            (echoes, next_echo) = (BELL_ECHOES, Instant::now());
        }
        if echoes > 0 && next_echo <= Instant::now() {
            (reason, echoes, next_echo) = (Reason::Bell, echoes - 1, Instant::now() + BELL_PACE);
            bell = bell.filter(|bell| bell.silence().is_ok());
        }
        let _ = wake.read();
        fault::panic_if("watcher");

        let Some((number, wish)) = shared.inbox.take_wish() else {
            lock(&shared.engine).look(&shared.inbox, reason);
            continue;
        };
        fulfil(shared, wish);
        shared.inbox.grant(number);
        if wish == Wish::Stop {
            return;
        }
    }
}

/// Does what a hook wishes: in the thread, or in the hook itself if there is no thread.
pub fn fulfil(shared: &Shared, wish: Wish) {
    let (inbox, mut engine) = (&shared.inbox, lock(&shared.engine));
    let limit = Instant::now() + FLUSH_LIMIT;
    engine.look(inbox, Reason::Hook);
    // Without a thread, nobody would come back for what is undecided.
    if wish == Wish::Look && !inbox.is_closed() {
        return;
    }
    while engine.undecided_until().is_some() || engine.is_behind() {
        if Instant::now() >= limit {
            engine.look(inbox, Reason::Last);
            break;
        }
        let next = engine.undecided_until().filter(|_| !engine.is_behind());
        sleep::until([], next.map_or(Instant::now(), |next| next.min(limit)).into());
        engine.look(inbox, Reason::Hook);
    }
    if wish >= Wish::Flush {
        engine.outputs.flush(limit);
    }
    if wish == Wish::Stop {
        engine.outputs.close();
    }
}
