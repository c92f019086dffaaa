//! What `--oom-size` adds to a stand-in for sbatch, after 100,000 earlier runs.

#![allow(dead_code, reason = "the tests' helpers do more than this needs")]

#[path = "../tests/host/build.rs"]
mod build;

use oom_detect_monitor::sizing::{History, Key};
use oomreport::{HistoryRecord, PeakRecord, StoredEnd};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const RUNS: u32 = 100_000;
const ROUNDS: usize = 101;

/// Through the real writer. Most runs have one key, and a few of those need more than the request, which costs the rule most.
fn fill(folder: &Path) {
    for job in 0..RUNS {
        let key = if job % 5 == 0 { format!("other{}", job % 5000) } else { "busy".into() };
        let peak_kb = u64::from(if job % 61 == 0 { 900 } else { 100 + job % 50 }) << 10;
        let run = HistoryRecord {
            peak: PeakRecord {
                schema: 1,
                job,
                allocated_kb: Some(1 << 20),
                peak_kb,
                name: Some(key.clone()),
                ..PeakRecord::default()
            },
            id: History::new_id(),
            series: "--mem=800M".into(),
            end: StoredEnd::Succeeded,
            ..HistoryRecord::default()
        };
        History::new(&folder.join("oom-detect"), &Key::new(&key).unwrap()).add(&run).unwrap();
    }
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return println!("A benchmark, and no test: run `make bench`.");
    }
    let (built, state) =
        (build::built(), tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
    let sbatch = built.folder.join("sbatch");
    build::compile(&sbatch, &["-rdynamic", "sbatch.c", "-ldl"]);
    fill(state.path());
    let mut times = [Vec::new(), Vec::new()];
    for key in [None, Some("busy")].into_iter().cycle().take(2 * ROUNDS) {
        let start = Instant::now();
        let memory = build::output_of(
            Command::new(&sbatch).arg(&built.plugin).args(key).env("XDG_STATE_HOME", state.path()),
        );
        times[usize::from(key.is_some())].push(start.elapsed());
        assert_eq!(memory == "800M\n", key.is_none());
    }
    let [without, with] = times.map(|mut all| {
        all.sort();
        all[ROUNDS / 2]
    });
    let disk = build::output_of(Command::new("du").arg("-sh").arg(state.path()));
    println!(
        "after {RUNS} runs of 1,001 keys, --oom-size adds {:.1?} to the {without:.1?} of a submission; the history takes {}",
        with - without,
        disk.split('\t').next().unwrap()
    );
}
