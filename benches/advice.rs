//! Follows the report's advice until each of some real programs succeeds.
//! It needs `CELL=24.11-programs`. An argument picks the programs whose name has it.

#![allow(dead_code, reason = "the tests' helpers do more than this needs")]

#[path = "../tests/cluster/guest.rs"]
mod guest;
#[path = "../tests/cluster/judge.rs"]
mod judge;

/// Each program's first request is its need, divided by the next of these.
const SHORTFALLS: [u64; 6] = [3, 4, 5, 6, 7, 8];
const MOST_TRIES: usize = 8;

const SOURCES: &str = r#"set -e; mkdir -p -m 777 /programs; cd /programs
    cat >pool.py <<'END'
import concurrent.futures, multiprocessing, numpy
barrier = multiprocessing.Barrier(4)
def work(_): array = numpy.ones(15_000_000); barrier.wait(); return array.sum()
list(concurrent.futures.ProcessPoolExecutor(4).map(work, range(4)))
END
    cat >ranks.py <<'END'
from mpi4py import MPI
import numpy
array = numpy.ones(20_000_000); MPI.COMM_WORLD.allreduce(array.sum())
END
    cat >grow.py <<'END'
import mmap, sys, threading, time
if 'threads' in sys.argv:
    for _ in range(32): threading.Thread(target=time.sleep, args=[999], daemon=True).start()
if 'sparse' in sys.argv: sparse = mmap.mmap(-1, 10 << 30, mmap.MAP_PRIVATE | 0x4000)
rows = [str(row) * 150 for row in range(400_000)]
END
    cat >Cache.java <<'END'
public class Cache { public static void main(String[] arguments) {
    var blocks = new java.util.ArrayList<byte[]>();
    while (blocks.size() < 40_000) blocks.add(new byte[10_000]);
} }
END
    javac Cache.java
    # With their files in the cache already, those are no part of a job's need.
    python3 -c 'import concurrent.futures.process, numpy'; Rscript -e 1; perl -e 1; awk 1 /dev/null
    mpirun --allow-run-as-root -n 1 python3 -c 'from mpi4py import MPI'"#;

const PROGRAMS: [(&str, &str); 16] = [
    ("a cache, Java", "java -Xmx700m Cache"),
    ("sort -S", "head -c 400M <(yes $(printf %0999d 0)) | sort -S 500M >/dev/null"),
    (
        "copies, numpy",
        "python3 -c 'import numpy; a = numpy.ones(17_000_000); b = a * 2; c = a + b'",
    ),
    ("copies, R", "Rscript -e 'a <- numeric(1.5e7); b <- a + 1; c <- a * b; d <- c - a'"),
    ("a list, Python", "python3 grow.py"),
    ("a hash table, Perl", "perl -e '$table{$_} = q(x) x 900 for 1..400_000'"),
    ("a table, awk", "awk 'BEGIN { while (n++ < 400000) table[n] = sprintf(\"%900s\", n) }'"),
    ("growth with 32 threads", "python3 grow.py threads"),
    ("growth beside a sparse array", "python3 grow.py sparse"),
    (
        "more and more workers",
        "for n in {1..12}; do worker 35 $((9 - n / 2)) & sleep 0.5; done; wait",
    ),
    ("a file in /dev/shm", "dd if=/dev/zero of=/dev/shm/data bs=8M count=50"),
    ("one array, Python", "python3 -c 'data = b\"x\" * (400 << 20)'"),
    ("one array, numpy", "python3 -c 'import numpy; numpy.ones(50_000_000).sum()'"),
    ("one array, R", "Rscript -e 'x <- numeric(6e7)'"),
    ("four workers", "python3 pool.py"),
    ("four ranks of Open MPI", "mpirun --oversubscribe --bind-to none -n 4 python3 ranks.py"),
];

struct Attempt {
    has_succeeded: bool,
    peak_mib: u64,
    report: String,
}

fn submit(command: &str, mib: u64) -> Attempt {
    let run = guest::run(
        &format!(
            "cat >job <<'END'\n#!/bin/bash\ncd /programs; set -o pipefail
             ({command}) >&2; echo $? $(cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/../../../memory.peak)\nEND
             batch -c4 --mem={mib} job"
        ),
        900,
    );
    let (status, peak) = run.stdout.trim().split_once(' ').unwrap_or(("", "0"));
    let report = run.stderr.lines().filter(|line| line.starts_with("oom-detect: "));
    Attempt {
        has_succeeded: status == "0" && run.victims.is_empty(),
        peak_mib: peak.parse::<u64>().unwrap() >> 20,
        report: report.collect::<Vec<_>>().join("\n"),
    }
}

fn advised_mib(report: &str) -> u64 {
    let (_, size) = report.split_once("--mem=").unwrap_or_else(|| panic!("no advice in: {report}"));
    let (number, unit) = size.split_at(size.find(['M', 'G']).unwrap());
    number.parse::<u64>().unwrap() * if unit.starts_with('G') { 1024 } else { 1 }
}

/// The requests up to the one that works.
fn follow(command: &str, mut mib: u64) -> Vec<u64> {
    let mut requests = Vec::new();
    while requests.len() < MOST_TRIES {
        requests.push(mib);
        let attempt = submit(command, mib);
        if attempt.has_succeeded {
            return requests;
        }
        println!("{}", attempt.report);
        mib = advised_mib(&attempt.report);
    }
    panic!("{command} never succeeds: {requests:?}");
}

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    if !arguments.iter().any(|argument| argument == "--bench") {
        return println!("A benchmark, and no test: run `make bench`.");
    }
    let filter = arguments.iter().find(|argument| !argument.starts_with('-'));
    guest::run(SOURCES, 600).succeeds();
    let (mut count, mut by_advice, mut by_doubling, mut most) = (0.0, 0, 0u32, 0.0f64);
    for ((name, command), shortfall) in PROGRAMS.into_iter().zip(SHORTFALLS.into_iter().cycle()) {
        if filter.is_some_and(|filter| !name.contains(filter)) {
            continue;
        }
        let free = submit(command, 2000);
        assert!(
            free.has_succeeded,
            "{name} fails with ample memory:\n{}",
            guest::take_transcript()
        );
        let need = free.peak_mib;
        let advised = follow(command, need / shortfall);
        assert!(advised.len() > 1, "{name} does not need {need}M");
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
}
