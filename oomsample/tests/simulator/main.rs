//! The real sampler, warning and estimate, on a virtual clock, against jobs of the sizes that no guest can run.
//!
//! `SEED=N` shows one job, and `--nocapture` the figures that the manual gives.

mod guest_shapes;
mod job;
mod node;
mod run;
mod shapes;

use job::{Job, Process, Program};
use node::{Machine, command_line};
use oomreport::{Growth, Measurement, Victim};
use oomsample::AlertKind;
use run::{Run, report, simulate};
use shapes::{MIB, Shape, allocation, pieces};
use std::collections::BTreeMap;

const JOBS: u64 = 10_000;
/// A shorter job cannot spread the cost of reading each of its processes once.
const LONG_SECONDS: f64 = 600.0;

/// Each claim, with how often it was checked and the seeds for which it failed.
#[derive(Default)]
struct Claims {
    seed: u64,
    all: BTreeMap<&'static str, (u64, Vec<u64>)>,
}

impl Claims {
    fn check(&mut self, claim: &'static str, holds: bool) {
        let (count, failures) = self.all.entry(claim).or_default();
        *count += 1;
        failures.extend((!holds).then_some(self.seed));
    }

    fn of_the_warning(&mut self, job: &Job, run: &Run) {
        let mark_kb = job.warn_percent.map(|percent| job.limit_kb * f64::from(percent) / 100.0);
        for &(time, kind) in &run.alerts {
            let is_true = matches!(kind, AlertKind::NearLimit { held_kb, .. } if Some(held_kb as f64) >= mark_kb && held_kb as f64 <= job.held_kb(time));
            self.check("a warning is true, and the only one", is_true && run.alerts.len() == 1);
        }
        if let Some((marked, (killed, ..))) =
            mark_kb.and_then(|kb| job.reaches(kb)).zip(run.kill.as_ref())
            && killed - marked >= 1.0
        {
            self.check(
                "the warning comes first, given a second",
                run.alerts.iter().any(|(time, _)| time < killed),
            );
        }
    }

    fn of_the_command(
        &mut self,
        job: &Job,
        time: f64,
        process: Process,
        Victim { record, .. }: &Victim,
    ) {
        let (started, most_kb) =
            (job.programs[process.0].start_of(process.1), job.limit_kb.min(job.available_kb));
        let margin_kb = (job.limit_kb / 8.0)
            .min(256.0 * MIB)
            .max(4.0 * (job.held_kb(started + 5.0) - job.held_kb(started + 4.95)));
        if time - started >= 5.0
            && job.held_kb(started + 5.0) < most_kb - margin_kb
            && job.processes(time).count() <= 1024
        {
            self.check("the command is named, given 5 s and room", record.command.is_some());
        }
        if let Some((command, ms)) = record.command.as_ref().zip(record.run_time_ms) {
            self.check(
                "the command and its time are right",
                *command == command_line(job, process)
                    && (ms as f64 / 1000.0 - (time - started)).abs() < 0.01,
            );
        }
    }

    fn of_the_growth(
        &mut self,
        shape: Shape,
        job: &Job,
        time: f64,
        process: Process,
        growth: Growth,
    ) {
        let gained = |seconds: f64| job.limit_kb - job.held_kb(time - seconds).min(job.limit_kb);
        match growth {
            Growth::Allocation { kb } => self.check(
                "an allocation is real",
                job.filling(process, time).is_some_and(|(_, fill, _)| fill.kb as u64 == kb),
            ),
            Growth::Sudden { kb, ms } => self.check(
                "a sudden growth is real",
                gained((ms + 99) as f64 / 1000.0) >= kb as f64 * 0.95,
            ),
            Growth::Steady { kb, ms } => {
                let (kb, seconds) = (kb as f64, ms as f64 / 1000.0);
                // It can have ended a little before the kill, near the limit.
                let ended = job.reaches(job.limit_kb * 15.0 / 16.0).unwrap().min(time);
                let is_a_line = |end: f64| {
                    let start_kb = job.held_kb(end - seconds);
                    (0..=20).map(|it| f64::from(it) / 20.0).all(|part| {
                        (job.held_kb(end - seconds * (1.0 - part)) - start_kb - kb * part).abs()
                            <= kb / 3.0
                    })
                };
                self.check("a steady growth is real", is_a_line(time) || is_a_line(ended));
            }
            Growth::Workers { started, ms } => {
                let real = job.processes(time).count()
                    - job.processes(time - (ms + 1) as f64 / 1000.0).count();
                self.check(
                    "more and more workers are real",
                    shape == Shape::MoreWorkers && started as usize <= real,
                );
            }
        }
    }

    fn of_the_advice(&mut self, shape: Shape, job: &Job, time: f64, victim: &Victim) {
        let text = report(victim);
        if let Some(reservation) = victim.facts.reservation {
            let unfilled_kb: f64 =
                job.processes(time).map(|process| job.unfilled_kb(process, time)).sum();
            self.check(
                "what was reserved is real",
                reservation.unfilled_kb as f64 <= unfilled_kb * 1.05 + MIB,
            );
        }
        if text.contains("fewer workers") {
            self.check(
                "fewer workers would help",
                shape != Shape::Pools && job.processes(time).count() > 1,
            );
        }
        self.check(
            "no report contradicts itself",
            !(text.contains("one sudden allocation") && text.contains("nothing shows where")),
        );
        if let Some(kb) = victim.record.suggested_mem_kb {
            self.check(
                "the size is above the limit, and within 4 times the need",
                kb as f64 > job.limit_kb && kb as f64 <= 4.0 * job.need_kb(),
            );
        }
    }
}

#[test]
fn ten_thousand_jobs_are_told_the_truth_in_time_and_cheaply() {
    let only = std::env::var("SEED").ok().map(|seed| seed.parse().unwrap());
    let (mut claims, mut costliest, mut totals) = (Claims::default(), [0.0f64; 2], (0.0, 0.0));
    for seed in only.map_or(0..JOBS, |seed| seed..seed + 1) {
        let (shape, job, machine) = shapes::draw(seed);
        let run = simulate(&job, machine, seed);
        claims.seed = seed;
        claims.of_the_warning(&job, &run);
        claims.check("no victim is being read as it dies", run.harmful_reads == 0);
        if let Some((time, process, victim)) = &run.kill {
            claims.of_the_command(&job, *time, *process, victim);
            claims.of_the_advice(shape, &job, *time, victim);
            victim
                .facts
                .growth
                .into_iter()
                .for_each(|growth| claims.of_the_growth(shape, &job, *time, *process, growth));
        }
        if let Some(Measurement { peak, files_kb, .. }) = run.peak {
            claims.check("a file that is read once is not in use", files_kb == 0);
            let need_kb = job.need_kb() as u64;
            claims.check(
                "the peak is within its bounds",
                peak.least_kb <= need_kb + 1 && need_kb <= peak.most_kb + 1024,
            );
            claims.check(
                "the peak is no more than a fifth too high",
                peak.most_kb <= need_kb + need_kb / 5,
            );
        }
        let (share, has_warning) = (run.cpu_seconds / run.seconds, job.warn_percent.is_some());
        if run.seconds >= LONG_SECONDS {
            claims.check(
                "sampling stays under 0.1% of a core, and 0.33% with a warning",
                share < if has_warning { 0.0033 } else { 0.001 },
            );
            costliest[usize::from(has_warning)] = costliest[usize::from(has_warning)].max(share);
        }
        totals = (totals.0 + run.cpu_seconds, totals.1 + run.seconds);
        if only.is_some() {
            let kill = run.kill.as_ref().map(|(time, process, victim)| {
                format!("{process:?} at {time}: {:?}\n{}", victim.facts.growth, report(victim))
            });
            println!(
                "{shape:?} {job:?} {machine:?}\n{:?} {:?}, {share} of a core\n{}",
                run.alerts,
                run.peak,
                kill.unwrap_or_default()
            );
        }
    }
    for (claim, (count, failures)) in &claims.all {
        println!(
            "{claim}: {} of {count} {:?}",
            count - failures.len() as u64,
            &failures[..failures.len().min(8)]
        );
    }
    let percent = [totals.0 / totals.1, costliest[0], costliest[1]].map(|share| share * 100.0);
    println!(
        "% of a core: {:.3} in all; at most {:.3}, and {:.3} with a warning",
        percent[0], percent[1], percent[2]
    );
    assert!(
        claims
            .all
            .values()
            .all(|(count, failures)| failures.is_empty() && (*count >= 100 || only.is_some()))
    );
}

/// The scene `advice::the_simulators_shapes` runs the same jobs.
#[test]
fn the_guests_jobs_get_the_reports_that_the_guest_gives() {
    let emulated = Machine {
        cores: 2,
        slowness: 40.0,
        lateness: 0.02,
        has_stale_statistics: false,
        forks_per_second: 1.0,
    };
    let python = |count, then| {
        Program::new("python3", count, vec![pieces(0.0, 7.0 * MIB, 10.0 * MIB), then])
    };
    for shape in guest_shapes::GUEST_SHAPES {
        let program = match shape.name {
            "leak" => {
                Program { idle_kb: 600.0 * MIB, ..python(1, pieces(3.0, 900.0 * MIB, 20.0 * MIB)) }
            }
            "array" => python(1, allocation(3.0, 400.0 * MIB, 20.0 * MIB)),
            "ranks" => python(3, allocation(3.0, 150.0 * MIB, 20.0 * MIB)),
            _ => Program {
                batch: 1,
                between_batches: 0.5,
                ..Program::new("worker", 14, vec![allocation(0.0, 8.0 * MIB, 100.0 * MIB)])
            },
        };
        let job = Job {
            limit_kb: 100.0 * MIB,
            available_kb: 800.0 * MIB,
            programs: vec![program],
            read_kb_per_second: 0.0,
            end: 60.0,
            warn_percent: None,
        };
        let (.., victim) = simulate(&job, emulated, 0).kill.unwrap();
        let mib = victim.record.suggested_mem_kb.unwrap() >> 10;
        assert!(
            report(&victim).contains(shape.says) && shape.suggested_mib.contains(&mib),
            "{}",
            report(&victim)
        );
    }
}
