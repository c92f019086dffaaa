//! Replays traces of tasks through the rule of `--oom-size`, and prints the waste and the share killed.
//!
//! `cargo bench --bench replay -- TRACE.csv...`. `docs/benchmarks.md` has the format and the method.

use oomreport::learning::{Learner, PastRun, RunEnd};
use serde::Deserialize;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::path::Path;
use std::process::ExitCode;

const IN_FLIGHT: usize = 20;
/// About as many as a history keeps.
const KEPT_RUNS: usize = 200;
const KB_PER_MB: f64 = 1e6 / 1024.0;

#[derive(Deserialize)]
struct Task {
    key: String,
    peak_mb: f64,
    run_s: f64,
    request_mb: Option<f64>,
    input_mb: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// The users' own requests, doubled after a kill.
    Requests,
    ByKey,
    WithInput,
}

#[derive(Clone, Copy, Default)]
struct Score {
    gb_hours: f64,
    tasks: usize,
    killed: usize,
}

fn kb(mb: f64) -> u64 {
    (mb * KB_PER_MB).ceil() as u64
}

/// A killed run is taken to die at its very end, and all of its memory is waste.
fn replay(tasks: &[Task], rule: Rule) -> Score {
    let largest_mb = tasks.iter().map(|it| it.peak_mb).fold(1.0, f64::max);
    let request_kb = |task: &Task| {
        kb(task.request_mb.filter(|&mb| mb > 0.0).unwrap_or(largest_mb.log2().ceil().exp2()))
    };
    let input_kb = |task: &Task| task.input_mb.filter(|_| rule == Rule::WithInput).map(kb);
    let mut histories = HashMap::<(&str, u64), Vec<PastRun>>::new();
    let (mut score, mut running, mut now_ms) =
        (Score { tasks: tasks.len(), ..Score::default() }, BinaryHeap::new(), 0);
    let mut waiting = tasks.iter().enumerate();
    // With what the task had, and its retries so far, this gives a retry's size.
    let size = |runs: &[PastRun], task: &Task, before: Option<(u64, u32)>| {
        let runs = &runs[runs.len().saturating_sub(KEPT_RUNS)..];
        let learner = Learner { runs, request_kb: request_kb(task), input_kb: input_kb(task) };
        match (rule, before) {
            (Rule::Requests, _) => before.map_or(learner.request_kb, |(had_kb, _)| had_kb * 2),
            (_, None) => learner.size().kb,
            (_, Some((had_kb, retries))) => learner.retry_size(had_kb, retries),
        }
    };
    loop {
        for (job, task) in waiting.by_ref().take(IN_FLIGHT - running.len()) {
            let had_kb =
                size(histories.entry((&task.key, request_kb(task))).or_default(), task, None);
            running.push(Reverse((now_ms + (task.run_s * 1e3) as u64, job, had_kb, 0)));
        }
        let Some(Reverse((end_ms, job, had_kb, restarts))) = running.pop() else { return score };
        let (task, used_kb) = (&tasks[job], kb(tasks[job].peak_mb));
        let runs = histories.entry((&task.key, request_kb(task))).or_default();
        now_ms = end_ms;
        score.gb_hours +=
            had_kb.checked_sub(used_kb).unwrap_or(had_kb) as f64 / KB_PER_MB * task.run_s / 3.6e6;
        let next_kb = (had_kb < used_kb).then(|| size(runs, task, Some((had_kb, restarts))));
        if let Some(next_kb) = next_kb {
            score.killed += usize::from(restarts == 0);
            running.push(Reverse((now_ms + (task.run_s * 1e3) as u64, job, next_kb, restarts + 1)));
        }
        runs.push(PastRun {
            job: job as u32,
            restarts,
            had_kb,
            used_kb: used_kb.min(had_kb),
            seconds: task.run_s as u64,
            input_kb: input_kb(task),
            end: next_kb.map_or(RunEnd::Succeeded, |next_kb| RunEnd::Requeued { next_kb }),
            was_lowered: had_kb < request_kb(task),
        });
    }
}

fn print(name: &str, scores: [Score; 3]) {
    let cells = scores.map(|it| {
        format!("{:12.0} {:6.1}%", it.gb_hours, 100.0 * it.killed as f64 / it.tasks.max(1) as f64)
    });
    println!("{name:24}{}", cells.concat());
}

fn main() -> ExitCode {
    let paths = Vec::from_iter(std::env::args().skip(1).filter(|it| it != "--bench"));
    if paths.is_empty() {
        eprintln!("NOT RUN: name the traces, as in `cargo bench --bench replay -- /data/*.csv`");
        return ExitCode::from(2);
    }
    println!(
        "{:24}{:>20}{:>20}{:>20}",
        "GB-hours wasted, killed", "the requests", "by key", "with the input"
    );
    let mut sums = [Score::default(); 3];
    for path in &paths {
        // Cargo starts a benchmark in its own package's folder.
        let path = Path::new(&std::env::var_os("PWD").unwrap_or_default()).join(path);
        let reader = csv::ReaderBuilder::new().trim(csv::Trim::All).from_path(&path);
        let tasks: Vec<Task> = match reader.and_then(|mut it| it.deserialize().collect()) {
            Ok(tasks) => tasks,
            Err(error) => {
                eprintln!("cannot read {}: {error}", path.display());
                return ExitCode::FAILURE;
            }
        };
        let scores =
            [Rule::Requests, Rule::ByKey, Rule::WithInput].map(|rule| replay(&tasks, rule));
        print(&path.file_stem().unwrap_or_default().to_string_lossy(), scores);
        for (sum, it) in sums.iter_mut().zip(scores) {
            *sum = Score {
                gb_hours: sum.gb_hours + it.gb_hours,
                tasks: sum.tasks + it.tasks,
                killed: sum.killed + it.killed,
            };
        }
    }
    print("all", sums);
    ExitCode::SUCCESS
}
