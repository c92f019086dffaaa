//! What every part of a retry works with: Slurm's commands, the job, and the time that is left.

use oomslurm::conf::Conf;
use oomslurm::queue::Job;
use oomslurm::{Client, User};
use oomwatch::log;
use oomwatch::timing::{ALL_TURNS, FOLLOW_LIMIT};
use std::cell::OnceCell;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

/// Whatever keeps the step from ending, so that Slurm counts the job as running.
pub trait Hold {
    fn is_on(&self) -> bool;
    fn release(&self);
    /// Lets go by then, whatever we are waiting for.
    fn release_by(&self, _: Instant) {}
    /// Whether we can still watch the job. A process inside the job ends with its hold.
    fn can_follow(&self) -> bool {
        true
    }
}

/// The tests have a quicker one.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Between two questions to the controller.
    pub pause: Duration,
    /// The last question comes so long after the start.
    pub patience: Duration,
}

impl Pace {
    pub const REAL: Self = Self { pause: Duration::from_millis(750), patience: FOLLOW_LIMIT };
}

pub struct Session<'a> {
    pub slurm: &'a dyn Client,
    pub hold: &'a dyn Hold,
    pub raw_id: u32,
    pub node: &'a str,
    pub owner: User,
    read_conf: &'a dyn Fn() -> Conf,
    conf: OnceCell<Conf>,
    pause: Duration,
    ends: Instant,
}

impl<'a> Session<'a> {
    pub fn new(
        slurm: &'a dyn Client,
        read_conf: &'a dyn Fn() -> Conf,
        hold: &'a dyn Hold,
        Pace { pause, patience }: Pace,
        (raw_id, node): (u32, &'a str),
        owner: User,
    ) -> Self {
        let (conf, ends) = (OnceCell::new(), Instant::now() + patience);
        Self { slurm, hold, raw_id, node, owner, read_conf, conf, pause, ends }
    }

    pub fn conf(&self) -> &Conf {
        self.conf.get_or_init(self.read_conf)
    }

    pub fn has_time(&self) -> bool {
        Instant::now() < self.ends && self.hold.can_follow()
    }

    pub fn sleep(&self, pauses: f64) {
        std::thread::sleep(self.pause.mul_f64(pauses));
    }

    pub fn ask(&self) -> Option<Job> {
        logged(Job::one(self.slurm, self.raw_id))
    }

    /// Asks again for as long as the step is held, since the controller may be restarting.
    pub fn ask_while_held(&self) -> Option<Job> {
        loop {
            let job = self.ask();
            if job.is_some() || !self.hold.is_on() || !self.has_time() {
                return job;
            }
            self.sleep(2.0);
        }
    }

    /// Many of a job's nodes can have a kill at once. Twice as many of them begin with each pause, so
    /// few call the controller before the first has done the work.
    pub fn wait_for_our_turn(&self, node_count: Option<u32>, first_turn: f64) {
        let mut hasher = DefaultHasher::new();
        (self.node, self.raw_id).hash(&mut hasher);
        let place = hasher.finish() % u64::from(node_count.unwrap_or(1).max(1));
        std::thread::sleep(
            self.pause.mul_f64(first_turn + (place as f64 + 1.0).log2()).min(ALL_TURNS),
        );
    }
}

/// Logs a failure, and goes on without the value.
pub fn logged<T>(result: Result<T, impl Into<String>>) -> Option<T> {
    result.map_err(|error| log::info(&error.into())).ok()
}
