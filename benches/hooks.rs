//! The plugin's cost under the stand-in host, beside an empty plugin and none.
//! `BASELINE` can name the folder of another release's build, to compare with.

#![allow(dead_code, reason = "the tests' helpers do more than this needs")]

#[path = "../tests/host/build.rs"]
mod build;
#[path = "../tests/host/node.rs"]
mod node;
#[path = "../tests/host/stepd.rs"]
mod stepd;

use build::built;
use node::{Node, pid};
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};
use stepd::{Stepd, threads};

const ARGUMENTS: &str = "do_syslog max_reports=1000";

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn command(plugin: &Path) -> Command {
    let mut command = Command::new(&built().host);
    command.arg(plugin);
    command
}

fn host<'a>(node: &'a Node, plugin: &Path) -> Stepd<'a> {
    Stepd::spawn(node, command(plugin), None)
}

/// One step in a fresh process: the time in init, that in exit, and that per task in the other hooks.
fn step(node: &Node, plugin: &Path, tasks: u32) -> [Duration; 3] {
    let mut stepd = host(node, plugin);
    stepd.order(&format!("set TASKS {tasks}"));
    let init = stepd.init(ARGUMENTS);
    let per_task =
        ((0..tasks).map(|task| stepd.fork(task)).sum::<Duration>() + stepd.reap_all()) / tasks;
    [init, stepd.order("exit"), per_task]
}

/// The sum of a number in one of each thread's files.
fn sum(pid: u32, file: &str, key: &str) -> u64 {
    let value = |line: &str| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok();
    threads(pid, file).iter().filter_map(|text| text.lines().find_map(value)).sum()
}

fn private_kb(pid: u32) -> u64 {
    sum(pid, "status", "RssAnon:") / threads(pid, "comm").len() as u64
}

/// A run finds the caches as the one before left them. So the last two swap places in every other round.
fn order(count: usize, round: usize) -> Vec<usize> {
    let mut order = Vec::from_iter(0..count);
    order[count.saturating_sub(2)..].rotate_left(round % count.min(2));
    order
}

fn hooks(plugins: &[(&str, &Path)]) {
    let node = Node::new();
    (0..640).for_each(|task| node.place(pid(task), &node.task_cgroup(task)));
    for (tasks, rounds) in [(64, 1000), (640, 100)] {
        let mut samples = vec![Vec::new(); plugins.len()];
        for round in 0..rounds {
            for index in order(plugins.len(), round) {
                samples[index].push(step(&node, plugins[index].1, tasks));
            }
        }
        for (all, (name, _)) in samples.iter().zip(plugins) {
            let [init, exit, per_task] =
                [0, 1, 2].map(|part| median(all.iter().map(|times| times[part]).collect()));
            println!(
                "{tasks} tasks, {name}: init {init:.1?}, exit {exit:.1?}, per task {per_task:.1?}"
            );
        }
    }
}

fn idleness() {
    let node = Node::new();
    node.hold(20, 100);
    let stepd = Stepd::start(&node, &format!("{ARGUMENTS} sample=0"));
    let monitor = stepd.await_monitor();
    sleep(Duration::from_millis(200));
    let before = sum(monitor, "status", "voluntary_ctxt_switches:");
    sleep(Duration::from_secs(5));
    println!(
        "wake-ups in 5 quiet seconds, with sample=0: {}",
        sum(monitor, "status", "voluntary_ctxt_switches:") - before
    );

    let (before, start) = (sum(monitor, "schedstat", ""), Instant::now());
    while start.elapsed() < Duration::from_secs(5) {
        node.log("eth0: link is not ready");
        // The stand-in log is a file, and never overwrites a record.
        sleep(Duration::from_micros(1));
    }
    let share = (sum(monitor, "schedstat", "") - before) as f64 / start.elapsed().as_nanos() as f64;
    println!("share of a core under an endless flood of the log: {:.1}%", share * 100.0);
}

/// A job that stands still, over 30 s after its first 3.
fn sampling(processes: u32, free_mib: u64) {
    let node = Node::new();
    let command = format!("python3 fit.py {}", "--an-option=value ".repeat(20));
    (0..processes).for_each(|index| node.run(index % 64, 5000 + index, &command));
    node.hold(700, 700 + free_mib);
    let stepd = Stepd::new(&node).launch(ARGUMENTS, 64);
    let monitor = stepd.await_monitor();
    sleep(Duration::from_secs(3));
    let read =
        || [sum(monitor, "schedstat", ""), sum(monitor, "status", "voluntary_ctxt_switches:")];
    let before = read();
    sleep(Duration::from_secs(30));
    let after = read();
    println!(
        "sampling {processes} steady processes with {free_mib}M free: {:.4}% of a core, {} wake-ups in 30 s, {} KiB",
        (after[0] - before[0]) as f64 / 30e7,
        after[1] - before[1],
        private_kb(monitor)
    );
}

fn memory(empty: &Path) {
    let node = Node::new();
    let baseline = private_kb(host(&node, empty).launch(ARGUMENTS, 64).process.id());
    let stepd = Stepd::new(&node).launch(ARGUMENTS, 64);
    let (host, monitor) = (stepd.process.id(), stepd.await_monitor());
    sleep(Duration::from_millis(200));
    let quiet = private_kb(monitor);
    node.log("memory: usage 102400kB, limit 102400kB, failcnt 9");
    node.log("[  pid  ]   uid  tgid total_vm      rss pgtables_bytes swapents oom_score_adj name");
    (1..=10_000)
        .for_each(|row| node.log(&format!("[{row}] 1000 {row} 102400 {row} 0 0 0 worker{row}")));
    node.raise(&node.task_cgroup(0), 1);
    node.log_verdict(10_000, &node.task_cgroup(0));
    stepd::wait_until("the record", || !node.read("record").is_empty());
    // The allocator gives nothing this small back, so what is there now was the peak.
    println!(
        "private memory of the host, over the empty plugin's: {} KiB",
        private_kb(host) - baseline
    );
    println!(
        "private memory of the monitor: {quiet} KiB, and {} KiB after a report with 10,000 rows",
        private_kb(monitor)
    );
    println!("size of the library: {} KiB", built().plugin.metadata().unwrap().len() / 1024);
}

fn time_to_report(plugin: &Path) -> Duration {
    let (node, (reader, writer)) = (Node::new(), std::io::pipe().unwrap());
    let stepd = Stepd::spawn(&node, command(plugin), Some(writer.into())).launch(ARGUMENTS, 64);
    stepd.await_monitor();
    node.raise(&node.task_cgroup(0), 1);
    let start = Instant::now();
    node.log_report(71, &node.task_cgroup(0));
    BufReader::new(reader).lines().find(|line| line.as_ref().unwrap().contains("Ask for more"));
    start.elapsed()
}

fn latency(plugins: &[(&str, &Path)]) {
    let mut samples = vec![Vec::new(); plugins.len()];
    for round in 0..200 {
        for index in order(plugins.len(), round) {
            samples[index].push(time_to_report(plugins[index].1));
        }
    }
    for (mut times, (name, _)) in samples.into_iter().zip(plugins) {
        times.sort();
        println!(
            "{name}, from the kernel's lines to the whole report: median {:.2?}, slowest of 200 {:.2?}",
            times[100], times[199]
        );
    }
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return println!("A benchmark, and no test: run `make bench`.");
    }
    let [empty, hookless] = ["empty.so", "empty/libjob.so"].map(|name| built().folder.join(name));
    build::compile(&empty, &["-shared", "-fPIC", "empty-plugin.c"]);
    let baseline = std::env::var_os("BASELINE").map(|it| Path::new(&it).join("liboom_detect.so"));
    let mut plugins =
        vec![("no hooks", &*hookless), ("empty plugin", &empty), ("oom-detect", &built().plugin)];
    plugins.extend(baseline.as_deref().map(|it| ("baseline", it)));
    hooks(&plugins);
    idleness();
    for (processes, free_mib) in [(64, 128), (640, 128), (64, 32 << 10)] {
        sampling(processes, free_mib);
    }
    memory(&empty);
    latency(&plugins[2..]);
}
