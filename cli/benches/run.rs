//! What `oom-detect run` adds to a command on this machine, beside `/usr/bin/time -v`.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const ROUNDS: usize = 300;
const WAYS: [&[&str]; 3] =
    [&[], &["/usr/bin/time", "-v"], &[env!("CARGO_BIN_EXE_oom-detect"), "run"]];

fn command(way: &[&str], words: &[&str]) -> Command {
    let words = [way, words].concat();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).stderr(Stdio::null());
    command
}

/// Of all of a process's threads.
fn processor_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let stats =
        threads.map(|it| std::fs::read_to_string(it.unwrap().path().join("schedstat")).unwrap());
    stats.map(|it| it.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return println!("A benchmark, and no test: run `make bench`.");
    }
    let said = command(WAYS[2], &["true"]).stderr(Stdio::piped()).output().unwrap().stderr;
    if !said.starts_with(b"oom-detect: Peak") {
        return println!(
            "NOT MEASURED, since run cannot watch here: {}",
            String::from_utf8_lossy(&said)
        );
    }
    let mut times = [const { Vec::new() }; 3];
    for round in 0..ROUNDS * WAYS.len() {
        let start = Instant::now();
        assert!(command(WAYS[round % 3], &["/bin/true"]).status().unwrap().success());
        times[round % 3].push(start.elapsed());
    }
    let [alone, time, run] = times.map(|mut all| {
        all.sort();
        all[ROUNDS / 2].as_secs_f64() * 1e3
    });
    println!(
        "true takes {alone:.2} ms; time -v adds {:.2} ms, and run {:.2} ms",
        time - alone,
        run - alone
    );

    let mut child = command(WAYS[2], &["sleep", "42"]).spawn().unwrap();
    std::thread::sleep(Duration::from_secs(20));
    let before = processor_seconds(child.id());
    std::thread::sleep(Duration::from_secs(20));
    println!(
        "beside a steady command, run takes {:.3}% of a core",
        (processor_seconds(child.id()) - before) * 5.0
    );
    child.wait().unwrap();
}
