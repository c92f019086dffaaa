//! The attribution as a seeded state machine, against a simulated kernel.
//!
//! Each seed picks a node and its faults, and then a random order of kills, groups, task exits, lost
//! lines, failed reads, scans and handovers.

mod world;

use oomwatch::attribution::*;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use world::{Faults, TASKS, UID, World, task_pid};

const SEEDS: u64 = 20_000;
const IDENTITY: Identity = Identity { uid: UID, stepd_pid: 99, pids_match: true };

/// The attribution, and what its owner keeps for a handover.
struct Reporter {
    attribution: Attribution<()>,
    exits: Vec<(u32, bool)>,
    kills: Vec<Kill<()>>,
}

impl Reporter {
    fn new() -> Self {
        let mut attribution = Attribution::new(IDENTITY, false);
        for task in 0..TASKS {
            attribution.task_started(task, task_pid(task), Some(world::cgroup(task)), true);
        }
        Self { attribution, exits: Vec::new(), kills: Vec::new() }
    }

    fn scan(&mut self, world: &mut World, is_busy: bool) {
        for (task, by_sigkill) in world.take_exits() {
            self.attribution.task_ended(task, task_pid(task), by_sigkill, world.now);
            self.exits.push((task, by_sigkill));
        }
        self.attribution.weigh(world.observe(is_busy), &mut |finding| {
            if let Finding::Kill(kill) = finding {
                self.kills.push(kill);
            }
        });
    }

    fn hand_over(&mut self, now: Instant) {
        let progress =
            postcard::from_bytes(&postcard::to_allocvec(&self.attribution.progress()).unwrap())
                .unwrap();
        self.attribution = Self::new().attribution;
        for &(task, by_sigkill) in &self.exits {
            self.attribution.task_ended(task, task_pid(task), by_sigkill, now);
        }
        self.attribution.resume(progress, now);
    }
}

fn simulate(seed: u64, faults: Faults) -> (World, Vec<Kill<()>>) {
    let (mut world, mut reporter) = (World::new(seed, faults), Reporter::new());
    for _ in 0..30 {
        (0..world.below(6)).for_each(|_| world.advance());
        reporter.scan(&mut world, true);
        if faults.handovers && world.below(15) == 0 {
            reporter.hand_over(world.now);
        }
    }
    world.come_to_rest();
    reporter.scan(&mut world, false);
    for _ in 0..10 {
        let Some(deadline) = reporter.attribution.deadline() else {
            return (world, reporter.kills);
        };
        world.now = world.now.max(deadline);
        reporter.scan(&mut world, false);
    }
    panic!("seed {seed} is never decided");
}

/// Checks each report against the truth. Returns how many have their pid, and how many there are.
fn check(seed: u64, faults: Faults) -> (usize, usize) {
    let (world, kills) = simulate(seed, faults);
    let context = format!("seed {seed}, {faults:?}");
    let mut unreported = world.victims.clone();
    for (kill, pid) in kills.iter().filter_map(|kill| Some((kill, kill.pid?))) {
        let Some(task) = unreported.remove(&pid) else {
            panic!("{context}: invented or reported twice: {kill:?}");
        };
        assert!(kill.relation.task().is_none_or(|id| id == task), "{context}: misplaced: {kill:?}");
        let is_task = pid == task_pid(task);
        match kill.relation {
            Relation::Task { .. } => assert!(is_task, "{context}: no task: {kill:?}"),
            Relation::Child { .. } => assert!(!is_task, "{context}: no child: {kill:?}"),
            _ => {}
        }
    }
    // A group's first victim is counted twice. With its second line lost, nothing tells which count it is.
    let nameless: Vec<_> = kills.iter().filter(|kill| kill.pid.is_none()).collect();
    let is_marked =
        |kill: &&Kill<()>| matches!(kill.proof, Proof::CounterAlone { may_be_group: true, .. });
    if world.has_had_a_group && (nameless.iter().any(is_marked) || !unreported.is_empty()) {
        let tasks: BTreeSet<_> = world.victims.values().collect();
        let is_true = |kill: &&Kill<()>| kill.relation.task().is_none_or(|id| tasks.contains(&id));
        assert!(nameless.iter().all(is_true), "{context}: a task that lost nothing: {nameless:?}");
        assert!(nameless.len() <= unreported.len() + 1, "{context}: invented: {nameless:?}");
        assert!(nameless.len() + TASKS as usize >= unreported.len(), "{context}: missed");
    } else {
        assert_eq!(nameless.len(), unreported.len(), "{context}: {nameless:?} for {unreported:?}");
        for task in 0..TASKS {
            let told = nameless.iter().filter(|kill| kill.relation.task() == Some(task)).count();
            let lost = unreported.values().filter(|&&owner| owner == task).count();
            assert!(told <= lost, "{context}: task {task} lost {lost}, not {told}");
        }
    }
    (kills.len() - nameless.len(), kills.len())
}

#[test]
fn without_faults_every_victim_has_its_pid() {
    for seed in 0..SEEDS {
        let (named, all) = check(seed, Faults { groups: seed % 2 == 0, ..Faults::default() });
        assert_eq!(named, all, "seed {seed}");
    }
}

#[test]
fn under_any_faults_none_is_missed_invented_reported_twice_or_misplaced() {
    for seed in 0..SEEDS {
        let has = |bit: u32| seed >> bit & 1 == 1;
        let faults = Faults {
            strangers: has(0),
            lost_lines: has(1),
            failed_reads: has(2),
            groups: has(3),
            handovers: has(4),
        };
        check(seed, faults);
    }
}

#[test]
fn most_keep_their_pid_if_half_of_the_nodes_have_strangers_and_lose_lines() {
    let (mut named, mut all) = (0, 0);
    for seed in 0..SEEDS {
        let is_hard = seed % 2 == 0;
        let counts =
            check(seed, Faults { strangers: is_hard, lost_lines: is_hard, ..Faults::default() });
        named += counts.0;
        all += counts.1;
    }
    assert!(named > all * 3 / 4, "only {named} of {all} have their pid");
}

#[test]
fn what_is_kept_to_pair_the_log_with_the_list_stays_small() {
    let mut attribution = Attribution::new(IDENTITY, true);
    let (mut now, mut reported) = (Instant::now(), 0);
    for pid in 1000..21_000 {
        now += Duration::from_millis(100);
        let mut observations = world::nothing(now);
        observations.logged.push(world::line(
            pid,
            Location::Logged(CgroupId::STEP),
            GroupRole::First,
            now,
        ));
        // The list misses every other kill.
        observations.listed.extend((pid % 2 == 0).then_some(OomKilledEntry { pid, details: () }));
        attribution.weigh(observations, &mut |_| reported += 1);
    }
    assert_eq!(reported, 20_000);
    assert!(postcard::to_allocvec(&attribution.progress()).unwrap().len() < 1000);
}
