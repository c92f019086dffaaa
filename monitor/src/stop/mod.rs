//! Ends the step after a proven kill, where the user or the site has asked for that.
//!
//! A victim's parent runs its next line as soon as it sees the victim's end. On cgroup v2 the kernel kills the
//! victim's whole task. Besides, the step is suspended by a thread that waits for nothing else. What is left
//! of it is killed when the job has headroom again.

mod brake;
mod dead_mans_switch;
pub mod other_nodes;
mod trigger;

use brake::{Brake, Standstill};
use oomreport::{Role, Victim};
use oomwatch::context::Context;
use oomwatch::scanner::Scanner;
use oomwatch::sources::counters::Counters;
use oomwatch::threads::{WithoutThread, Worker};
use std::sync::Arc;
use std::sync::mpsc::channel;

/// More kills than this before a stop cannot all have been caught in time.
const MAX_VICTIMS: usize = 1024;

pub struct Stop {
    brake: Arc<Brake>,
    worker: Worker<()>,
    /// The step's victims in order, each with its pid if its end could let another process go on.
    victims: Vec<Option<u32>>,
    has_an_unknown_victim: bool,
}

impl Stop {
    /// Call it when all tasks have started. It returns when the thread is ready.
    pub fn arm(
        context: &Context,
        counters: Option<Counters>,
        reads_log: bool,
    ) -> std::io::Result<Self> {
        let brake = Arc::new(Brake::new(context.clone())?);
        let (mut worker, its_brake, (ready, is_ready)) =
            (Worker::new("oom-stop"), brake.clone(), channel::<()>());
        worker.start(
            move || its_brake.apply_at_a_kill(counters, reads_log, ready),
            WithoutThread::GiveUp,
        );
        let _ = is_ready.recv();
        Ok(Self { brake, worker, victims: Vec::new(), has_an_unknown_victim: false })
    }

    /// The thread has usually seen the kill first. If not, this starts the stop.
    pub fn add_victim(&mut self, Victim { record, facts }: &Victim) {
        self.has_an_unknown_victim |= record.pid.is_none() || self.victims.len() == MAX_VICTIMS;
        if self.victims.len() < MAX_VICTIMS {
            let is_harmless = record.role == Some(Role::Task) || facts.group.is_some();
            self.victims.push(record.pid.filter(|_| !is_harmless));
        }
        self.worker.take_result();
        if self.worker.is_busy() {
            self.brake.trigger.ring();
        } else if self.is_pending() {
            self.brake.apply(None);
        }
    }

    /// Whether the step has a victim, and does not yet stand still.
    pub fn is_pending(&self) -> bool {
        !self.victims.is_empty() && self.brake.standstill.get().is_none()
    }

    pub fn has_suspended_the_step(&self) -> bool {
        self.brake.standstill.get().is_some_and(|it| it.has_suspended)
    }

    /// Whether the step was stopped before any process could notice a victim's end. Ask when all kills are in.
    pub fn was_in_time(&self, scanner: &Scanner, context: &Context) -> bool {
        let standstill = self.brake.standstill.get().filter(|it| it.kills > 0);
        // If the victim was gone while the kernel was still at work, the reader of its pipe may have run on.
        let was_overtaken = standstill
            .zip(scanner.counters.clone())
            .is_some_and(|(it, mut now)| now.total() > it.kills);
        standstill.is_some_and(|it| self.has_caught_all(it))
            || (scanner.group_kill.was_in_time(context) && !was_overtaken)
    }

    fn has_caught_all(&self, Standstill { kills, caught, .. }: &Standstill) -> bool {
        let kills = usize::try_from(*kills).unwrap_or(usize::MAX);
        let mut before_it = self.victims.iter().take(kills).flatten();
        // In a storm, the reports may lack pids that the brake has seen.
        caught.len() >= kills
            || (!self.has_an_unknown_victim && before_it.all(|pid| caught.contains(pid)))
    }
}
