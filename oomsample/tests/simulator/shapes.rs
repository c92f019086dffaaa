//! Draws a job and its machine from a seed.

use crate::job::{Fill, Job, Program};
use crate::node::Machine;
use fastrand::Rng;

pub const MIB: f64 = 1024.0;
const GIB: f64 = 1024.0 * MIB;
const DAY: f64 = 86_400.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Steady,
    Streaming,
    Leaking,
    Stepwise,
    /// A program that starts late, and fills one allocation.
    Sudden,
    Ranks,
    MoreWorkers,
    /// A parent that leaks, with a new pool in each round.
    Pools,
}

const SHAPES: [Shape; 8] = [
    Shape::Steady,
    Shape::Streaming,
    Shape::Leaking,
    Shape::Stepwise,
    Shape::Sudden,
    Shape::Ranks,
    Shape::MoreWorkers,
    Shape::Pools,
];

/// Each power of ten is as likely as another.
fn between(rng: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(rng.f64())
}

pub fn allocation(after: f64, kb: f64, kb_per_second: f64) -> Fill {
    Fill { after, kb, kb_per_second, is_one_allocation: true }
}

pub fn pieces(after: f64, kb: f64, kb_per_second: f64) -> Fill {
    Fill { after, kb, kb_per_second, is_one_allocation: false }
}

pub fn draw(seed: u64) -> (Shape, Job, Machine) {
    let rng = &mut Rng::with_seed(seed);
    let machine = Machine {
        cores: between(rng, 1.0, 257.0) as u32,
        slowness: between(rng, 0.5, 2.0),
        lateness: between(rng, 0.0001, 0.5),
        has_stale_statistics: rng.bool(),
        forks_per_second: between(rng, 0.001, 100.0),
    };
    let (shape, limit_kb) =
        (SHAPES[seed as usize % SHAPES.len()], between(rng, 200.0, 4.0 * GIB).round() * MIB);
    // The time of its trouble. Long jobs take the simulation's time too, so there are few.
    let time = if seed.is_multiple_of(401) {
        between(rng, DAY, 14.0 * DAY)
    } else {
        between(rng, 10.0, 3600.0)
    };
    let count = between(rng, 1.0, (limit_kb / (20.0 * MIB)).min(10_000.0)) as u32;
    // One thread fills 1.4 GiB a second, and 18 with huge pages. A whole node manages about 200.
    let thread_rate = if rng.u8(..4) == 0 { 18.0 * GIB } else { 1.4 * GIB };
    let rate = |processes: u32| {
        (thread_rate * f64::from(machine.cores.min(processes))).min(200.0 * GIB)
            / f64::from(processes)
    };
    let (base_kb, excess) = (limit_kb * between(rng, 0.05, 0.7), between(rng, 1.05, 4.0));
    let (rest_kb, each) = ((limit_kb - base_kb) * excess, f64::from(count));
    let base = |processes: u32| pieces(0.0, base_kb / f64::from(processes), rate(processes));
    let loaded = base_kb / rate(1);
    let mut programs = match shape {
        Shape::Steady | Shape::Streaming => vec![Program::new("solver", count, vec![base(count)])],
        Shape::Leaking => vec![Program::new(
            "server",
            count,
            vec![base(count), pieces(loaded, rest_kb / each, rest_kb / each / (time * excess))],
        )],
        Shape::Stepwise => {
            let steps = rng.u32(2..12);
            let pause = (time * excess).max(rest_kb / rate(1) * 2.0) / f64::from(steps);
            let fills = (1..=steps).map(|step| {
                allocation(loaded + pause * f64::from(step), rest_kb / f64::from(steps), rate(1))
            });
            vec![Program::new("stages", 1, [base(1)].into_iter().chain(fills).collect())]
        }
        Shape::Sudden => {
            let fill = allocation(between(rng, 0.1, 60.0), rest_kb, rate(1));
            vec![
                Program::new("helper", count, vec![base(count)]),
                Program { start: loaded + time, ..Program::new("sort", 1, vec![fill]) },
            ]
        }
        Shape::Ranks => vec![Program::new(
            "rank",
            count,
            vec![base(count), allocation(loaded + time, rest_kb / each, rate(count))],
        )],
        Shape::MoreWorkers => {
            let count = count.max(8);
            let fill = pieces(0.0, limit_kb * excess / f64::from(count), rate(count));
            vec![Program {
                batch: 1,
                between_batches: time * excess / f64::from(count),
                ..Program::new("worker", count, vec![fill])
            }]
        }
        Shape::Pools => {
            let parent = Program::new(
                "pool",
                1,
                vec![base(1), pieces(loaded, rest_kb, rest_kb / (time * excess))],
            );
            let between_batches = time / between(rng, 5.0, 500.0).min(time);
            let workers = Program::new("pool", 999_996, vec![pieces(-1.0, 2.0 * MIB, GIB)]);
            vec![
                parent,
                Program { batch: 4, start: 0.1, between_batches, is_a_pool: true, ..workers },
            ]
        }
    };
    // Threads and CUDA take address space that is never filled.
    let idle_kb = between(rng, 10.0 * MIB, 25.0 * GIB);
    programs.iter_mut().for_each(|program| program.idle_kb = idle_kb);
    let is_killed = !matches!(shape, Shape::Steady | Shape::Streaming);
    let job = Job {
        limit_kb,
        available_kb: if is_killed && rng.u8(..10) == 0 {
            f64::midpoint(base_kb, limit_kb)
        } else {
            limit_kb * 1.5 + 4.0 * GIB
        },
        programs,
        read_kb_per_second: if shape == Shape::Streaming || rng.u8(..4) == 0 {
            between(rng, 10.0 * MIB, 2.0 * GIB)
        } else {
            0.0
        },
        end: if is_killed {
            100.0 + 6.0 * (time + limit_kb * excess / rate(1))
        } else {
            loaded + time
        },
        warn_percent: rng.bool().then(|| rng.u8(50..=95)),
    };
    (shape, job, machine)
}
