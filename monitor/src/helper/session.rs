//! What each of the helper's duties works with.

use oomslurm::{Client, User};
use oomwatch::context::Context;
use oomwatch::log;
use oomwatch::timing::HOLD_LIMIT;
use std::cell::Cell;
use std::time::{Duration, Instant};

const NO_GROUP: u32 = 65_534;

/// The helper's waits. The tests have shorter ones.
pub struct Clock {
    pub hold: Duration,
    /// Between two questions to the controller.
    pub pause: Duration,
}

impl Clock {
    /// The hook began to wait a moment before the helper started.
    pub const REAL: Self = Self {
        hold: HOLD_LIMIT.saturating_sub(Duration::from_secs(1)),
        pause: Duration::from_millis(750),
    };
}

pub struct Helper<'a> {
    pub context: &'a Context,
    pub slurm: &'a dyn Client,
    pause: Duration,
    hold_ends: Cell<Instant>,
    release: &'a dyn Fn(),
}

impl<'a> Helper<'a> {
    pub fn new(
        context: &'a Context,
        slurm: &'a dyn Client,
        clock: &Clock,
        release: &'a dyn Fn(),
    ) -> Self {
        Self {
            context,
            slurm,
            pause: clock.pause,
            hold_ends: Cell::new(Instant::now() + clock.hold),
            release,
        }
    }

    /// Whether the hook still waits.
    pub fn holds(&self) -> bool {
        Instant::now() < self.hold_ends.get()
    }

    pub fn release(&self) {
        self.hold_ends.set(Instant::now());
        (self.release)();
    }

    pub fn sleep(&self, pauses: f64) {
        self.sleep_at_most(pauses, Duration::MAX);
    }

    pub fn sleep_at_most(&self, pauses: f64, limit: Duration) {
        std::thread::sleep(self.pause.mul_f64(pauses).min(limit));
    }

    pub fn user(&self) -> Option<User> {
        let Context { step, request, .. } = self.context;
        Some(User { uid: step.uid, gid: request.groups.first().copied().unwrap_or(NO_GROUP) })
    }
}

/// Logs a failure, and goes on without the value.
pub fn logged<T>(result: Result<T, impl Into<String>>) -> Option<T> {
    result.map_err(|error| log::info(&error.into())).ok()
}
