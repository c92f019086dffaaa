//! Follows the report's advice until each of some real programs succeeds, and holds `--oom-peak` against their needs.
//! It needs `CELL=24.11-programs`. Arguments pick the programs whose names have them.

#![allow(dead_code, reason = "the tests' helpers do more than this needs")]

#[path = "../tests/cluster/guest.rs"]
mod guest;
#[path = "../tests/cluster/judge.rs"]
mod judge;
#[path = "../tests/cluster/peak_jobs.rs"]
mod peak_jobs;
mod programs;

use programs::{PROGRAMS, SOURCES, preparation};

/// Each program's first request is its need, divided by the next of these.
const SHORTFALLS: [u64; 6] = [3, 4, 5, 6, 7, 8];
const MOST_TRIES: usize = 8;

struct Attempt {
    has_succeeded: bool,
    /// The kernel's own peak, with the cache.
    usage_mib: u64,
    max_rss_mib: u64,
    /// At its first kill.
    held_mib: Option<u64>,
    report: String,
}

fn submit(preparation: &str, command: &str, mib: u64) -> Attempt {
    let run = guest::run(
        &format!(
            "{preparation}\ncat >job <<'END'\n#!/bin/bash\nset -o pipefail
             ({command}) >&2; echo $? $(cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../../../memory.peak)\nEND
             submit -c4 --mem={mib} --oom-peak -o out -e err job; drain_queue; cat err >&2; cat out
             sacct -nP --noconvert -j $job -o MaxRSS | sort -n | tail -n1"
        ),
        900,
    );
    let numbers =
        Vec::from_iter(run.stdout.split_whitespace().map(|it| it.parse::<u64>().unwrap()));
    let [status, usage, max_rss] = numbers.try_into().unwrap_or([1, 0, 0]);
    let report = run.stderr.lines().filter(|line| line.starts_with("oom-detect: "));
    let kb = |value: &serde_json::Value| value.as_u64().unwrap_or(0);
    Attempt {
        has_succeeded: status == 0 && run.victims.is_empty(),
        usage_mib: usage >> 20,
        max_rss_mib: max_rss >> 20,
        held_mib: (run.records.first())
            .map(|it| (kb(&it["limit_kb"]) + kb(&it["facts"]["swap_kb"])) >> 10),
        report: report.collect::<Vec<_>>().join("\n"),
    }
}

fn mib_after(start: &str, report: &str) -> u64 {
    let (_, size) = report.split_once(start).unwrap_or_else(|| panic!("no {start} in: {report}"));
    let (number, unit) = size.split_at(size.find(['M', 'G']).unwrap());
    number.parse::<u64>().unwrap() * if unit.starts_with('G') { 1024 } else { 1 }
}

/// The requests up to the one that works, and what the job held at its first kill.
fn follow(submit: impl Fn(u64) -> Attempt, mut mib: u64) -> (Vec<u64>, Option<u64>) {
    let (mut requests, mut first_held) = (Vec::new(), None);
    while requests.len() < MOST_TRIES {
        requests.push(mib);
        let attempt = submit(mib);
        if attempt.has_succeeded {
            return (requests, first_held);
        }
        println!("{}", attempt.report);
        (mib, first_held) = (mib_after("--mem=", &attempt.report), first_held.or(attempt.held_mib));
    }
    panic!("it never succeeds: {requests:?}");
}

/// Runs the job again with the size that it was told. Returns what is wrong with that size.
fn judge_the_peak(
    name: &str,
    need: u64,
    free: &Attempt,
    submit: impl Fn(u64) -> Attempt,
) -> Option<String> {
    let [peak, told] = ["at most ", "--mem="].map(|start| mib_after(start, &free.report));
    let is_exact = !free.report.contains("at least");
    println!(
        "{name}: needs {need}M; peak {peak}M{}, told {told}M; MaxRSS {}M",
        if is_exact { "" } else { " or less" },
        free.max_rss_mib
    );
    // The kernel charges in batches, so its own peak is a little above what the job held.
    let is_right = peak + 2 >= need
        && told >= need
        && (told <= need * 3 / 2 || !is_exact)
        && submit(told).has_succeeded;
    (!is_right).then(|| format!("{name}: the size from its peak"))
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if !arguments.iter().any(|argument| argument == "--bench") {
        return println!("A benchmark, and no test: run `make bench`.");
    }
    let filters = Vec::from_iter(arguments.iter().filter(|argument| !argument.starts_with('-')));
    let is_wanted = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(*it));
    assert_eq!(
        guest::run(&format!("accounting; {SOURCES}"), 900).status,
        0,
        "{}",
        guest::take_transcript()
    );
    let mut misses = Vec::new();
    for (name, need, _, command) in peak_jobs::JOBS.into_iter().filter(|job| is_wanted(job.0)) {
        let submit = |mib| submit(&format!("{}; forget", peak_jobs::BIG_FILE), command, mib);
        misses.extend(judge_the_peak(name, need, &submit(300), submit));
    }
    let (mut count, mut by_advice, mut by_doubling, mut most) = (0.0, 0, 0u32, 0.0f64);
    let programs = PROGRAMS.into_iter().zip(SHORTFALLS.into_iter().cycle());
    for ((name, command), shortfall) in programs.filter(|((name, _), _)| is_wanted(name)) {
        let submit = |mib| submit(preparation(name), &format!("cd /programs; {command}"), mib);
        let free = submit(2000);
        assert!(
            free.has_succeeded,
            "{name} fails with ample memory:\n{}",
            guest::take_transcript()
        );
        let need = free.usage_mib;
        misses.extend(judge_the_peak(name, need, &free, submit));
        let (advised, held) = follow(submit, need / shortfall);
        assert!(advised.len() > 1, "{name} does not need {need}M");
        if !(held.unwrap()..=4 * need).contains(&advised[1]) {
            misses.push(format!("{name}: the first suggestion"));
        }
        let excess = advised[advised.len() - 1] as f64 / need as f64;
        println!("{name}: needs {need}M; by advice {advised:?}, {excess:.2} times that\n");
        count += 1.0;
        by_advice += advised.len() - 1;
        by_doubling += shortfall.next_power_of_two().ilog2();
        most = most.max(excess);
    }
    println!(
        "{count} programs: {:.2} resubmissions by advice, and at least {:.2} by doubling; at most {most:.2} times the need",
        by_advice as f64 / count,
        f64::from(by_doubling) / count
    );
    assert!(misses.is_empty(), "out of bounds: {misses:#?}");
}
