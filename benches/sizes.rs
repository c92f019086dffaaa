//! Runs real programs with ample memory, and then with the size that `--oom-peak` told them, from a cold cache.
//! Arguments pick the programs whose names have them. Only `CELL=24.11-programs` has all of them.

#![allow(dead_code, reason = "the tests' helpers do more than this needs")]

#[path = "../tests/cluster/guest.rs"]
mod guest;
#[path = "../tests/cluster/judge.rs"]
mod judge;
mod programs;

use programs::{PROGRAMS, SOURCES, preparation};

const MOST_TIME: f64 = 1.25;
const MOST_SIZE: f64 = 1.5;
/// Each script in `guest/jobs`, with its input.
const FILE_JOBS: [(&str, &str); 5] =
    [("memmap", "big.bin"), ("lmdb", "lmdb"), ("sqlite", "table.db"), ("h5py", ""), ("dask", "")];

/// Each line of its output is a pair: the two times, then the peak, the files and the size in MiB.
const PAIRS: &str = r#"timed() {
        submit -c4 --mem=$1 --oom-peak -o out -e err job; await has_left $job
        read -r status time <out; ((status == 0)) || { cat err >&2; exit 1; }
    }
    cold() { sync; echo 1 >/proc/sys/vm/drop_caches; }
    for pair in 1 2 3; do
        cold; timed 2000; ample=$time
        [[ -z $warm ]] || { cold; eval "$warm"; timed 2000; }
        sizes=($(lookup --json $job 2>&- | jq '.peak_mem_mb, .files_mem_mb, .enough_mem_mb'))
        cold; timed ${sizes[2]}; echo $ample $time ${sizes[@]}
    done"#;

/// Returns whether it meets both targets. With `warm`, the size comes from a run whose files that command has cached.
fn measure(name: &str, preparation: &str, warm: &str, command: &str) -> bool {
    let run = guest::run(
        &format!(
            "{preparation}\nwarm=\"{warm}\"\ncat >job <<'END'\n#!/bin/bash\nstart=${{EPOCHREALTIME/./}}
             ({command}) >&2; echo $? $((${{EPOCHREALTIME/./}} - start))\nEND\n{PAIRS}"
        ),
        900,
    );
    assert!(run.status == 0 && run.victims.is_empty(), "{name}: {}", guest::take_transcript());
    let pair = |line: &str| Vec::from_iter(line.split(' ').map(|it| it.parse::<f64>().unwrap()));
    let pairs = Vec::from_iter(run.stdout.lines().map(pair));
    let median = |of: fn(&Vec<f64>) -> f64| {
        let mut values = Vec::from_iter(pairs.iter().map(of));
        values.sort_by(f64::total_cmp);
        values[1]
    };
    let (time, size) = (median(|it| it[1] / it[0]), median(|it| it[4] / (it[2] + it[3])));
    let [peak, files, told] = [median(|it| it[2]), median(|it| it[3]), median(|it| it[4])];
    println!(
        "{name}: peak {peak}M, files {files}M, told {told}M ({size:.2} times both); {time:.2} times as long"
    );
    time <= MOST_TIME && size <= MOST_SIZE
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if !arguments.iter().any(|argument| argument == "--bench") {
        return println!("A benchmark, and no test: run `make bench`.");
    }
    let filters = Vec::from_iter(arguments.iter().filter(|argument| !argument.starts_with('-')));
    let is_wanted = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(*it));
    let mut misses = Vec::new();
    let mut measure = |name: &str, preparation: &str, warm: &str, command: &str| {
        if is_wanted(name) && !measure(name, preparation, warm, command) {
            misses.push(name.to_owned());
        }
    };
    for (name, input) in FILE_JOBS {
        let (data, job) =
            (format!("/opt/guest/jobs/make-data {input}"), format!("/opt/guest/jobs/{name}"));
        measure(name, &data, "", &job);
        if matches!(name, "memmap" | "lmdb") {
            let by_another_job = format!(
                "as bob srun --mem=2000 find /opt/data/{input} -type f -exec cp {{}} /dev/null ';'"
            );
            measure(&format!("{name}, cached by an earlier job"), &data, &by_another_job, &job);
        }
    }
    if PROGRAMS.iter().any(|(name, _)| is_wanted(name)) {
        assert_eq!(guest::run(SOURCES, 900).status, 0, "{}", guest::take_transcript());
    }
    for (name, command) in PROGRAMS {
        measure(name, preparation(name), "", &format!("cd /programs; {command}"));
    }
    println!("Above {MOST_TIME} times the time, or {MOST_SIZE} times the size: {misses:?}");
}
