//! The ledger against a simulated kernel: seeded storms of several jobs, looked at at random moments.

#[allow(dead_code, reason = "the rest of it serves the other sources")]
#[path = "../src/ledger/mod.rs"]
mod ledger;

use ledger::{Evidence, Finding, Ledger, Place, Sighting};
use oomreport::{Record, Victim};
use std::collections::HashMap;
use std::time::{Duration, Instant};

const TASKS: usize = 3;

struct World {
    random: u64,
    now: Instant,
    rises: Vec<u64>,
    /// A kill that is counted, whose line is not printed yet. The kernel makes one at a time.
    in_flight: Option<Sighting>,
    log: Vec<Sighting>,
    gap: bool,
    /// The task of each of our victims.
    truth: HashMap<u32, u32>,
    next_pid: u32,
    has_strangers: bool,
}

impl World {
    fn below(&mut self, limit: u64) -> u64 {
        self.random = self
            .random
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        (self.random >> 33) % limit
    }

    fn advance(&mut self) {
        if let Some(line) = self.in_flight.take() {
            match self.has_strangers && self.below(20) == 0 {
                true => self.gap = true,
                false => self.log.push(line),
            }
        } else if self.below(4) == 0 {
            let pause = self.below(120);
            self.now += Duration::from_millis(pause);
        } else {
            self.next_pid += 1;
            let (pid, unit) = (self.next_pid, self.below(TASKS as u64) as usize + 1);
            let mut place = Place::Unknown;
            if !self.has_strangers || self.below(3) > 0 {
                self.rises[unit] += 1;
                self.truth.insert(pid, unit as u32 - 1);
                place = [Place::Logged(unit), Place::Observed(unit), place, place]
                    [self.below(4) as usize];
            }
            let mut victim = Victim::default();
            (victim.record.pid, victim.record.uid) = (Some(pid), Some(1000));
            self.in_flight = Some(Sighting { victim, pid, tgid: None, place, repeated: false });
        }
    }

    /// The kernel goes on between the reading of the log and that of the counters.
    fn look(&mut self, busy: bool) -> Evidence {
        let (began, logged, gap) =
            (self.now, std::mem::take(&mut self.log), std::mem::take(&mut self.gap));
        (0..self.below(4) * u64::from(busy)).for_each(|_| self.advance());
        let (rises, ended) = (self.rises.clone(), self.now);
        Evidence {
            began,
            logged,
            gap,
            caught_up: true,
            listed: Vec::new(),
            rises,
            ended,
            details_may_come: true,
            grouped: false,
            last: false,
        }
    }
}

fn simulate(seed: u64, has_strangers: bool) -> (HashMap<u32, u32>, Vec<Record>) {
    let (rises, now) = (vec![0; TASKS + 1], Instant::now());
    let mut world = World {
        random: seed,
        now,
        rises,
        in_flight: None,
        log: Vec::new(),
        gap: false,
        truth: HashMap::new(),
        next_pid: 5000,
        has_strangers,
    };
    let (mut ledger, mut told) = (Ledger::new(1000, true, false), Vec::new());
    (0..TASKS)
        .for_each(|task| ledger.task_started(task as u32, 100 + task as u32, Some(task + 1), true));
    let mut note = |finding| {
        if let Finding::Victim(victim) = finding {
            told.push(victim.record);
        }
    };
    for _ in 0..30 {
        (0..world.below(6)).for_each(|_| world.advance());
        ledger.weigh(world.look(true), &mut note);
    }
    world.log.extend(world.in_flight.take());
    ledger.weigh(world.look(false), &mut note);
    while let Some(deadline) = ledger.deadline() {
        world.now = world.now.max(deadline);
        ledger.weigh(world.look(false), &mut note);
    }
    (world.truth, told)
}

#[test]
fn none_is_missed_invented_told_twice_or_misplaced() {
    let (mut named, mut all) = (0, 0);
    for seed in 0..4000 {
        let (mut truth, told) = simulate(seed, seed % 2 == 0);
        assert_eq!(told.len(), truth.len(), "seed {seed}");
        for record in told.iter().filter(|record| record.pid.is_some()) {
            let task = truth
                .remove(&record.pid.unwrap())
                .unwrap_or_else(|| panic!("seed {seed}: {record:?}"));
            assert!(record.task.is_none_or(|told| told == task), "seed {seed}: {record:?}");
            named += 1;
        }
        for task in 0..TASKS as u32 {
            let nameless =
                told.iter().filter(|record| record.pid.is_none() && record.task == Some(task));
            assert!(
                nameless.count() <= truth.values().filter(|&&left| left == task).count(),
                "seed {seed}"
            );
        }
        all += told.len();
    }
    assert!(named > all * 3 / 4, "only {named} of {all} have their pid");
}
