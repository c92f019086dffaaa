//! Follows the report's advice until each of some real programs succeeds, and holds `--oom-peak` against their needs.
//! It needs `CELL=24.11-programs`. Arguments pick the programs whose names have them.

#![allow(dead_code, reason = "the tests' helpers do more than this needs")]

#[path = "../tests/cluster/guest.rs"]
mod guest;
#[path = "../tests/cluster/judge.rs"]
mod judge;
#[path = "../tests/cluster/peak_jobs.rs"]
mod peak_jobs;

/// Each program's first request is its need, divided by the next of these.
const SHORTFALLS: [u64; 6] = [3, 4, 5, 6, 7, 8];
const MOST_TRIES: usize = 8;

const SOURCES: &str = r#"accounting; set -e; mkdir -p -m 777 /programs; cd /programs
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
    cat >idle.py <<'END'
import mmap, numpy, sys, threading, time
if 'mapping' in sys.argv: idle = mmap.mmap(-1, 1500 << 20, mmap.MAP_PRIVATE | 0x4000)
for _ in range(200 if 'threads' in sys.argv else 0): threading.Thread(target=time.sleep, args=[999], daemon=True).start()
numpy.ones(50_000_000).sum()
END
    cat >rounds.py <<'END'
import multiprocessing, time
kept = []
for _ in range(25):
    kept.append(b"x" * (16 << 20))
    with multiprocessing.get_context("fork").Pool(4) as pool: pool.map(time.sleep, [0.3] * 4)
END
    cat >lock.py <<'END'
import ctypes, os
libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p; file = os.open("model", 0)
for piece in range(100): assert libc.mlock(ctypes.c_void_p(libc.mmap(None, 4 << 20, 1, 1, file, ctypes.c_long(piece << 22))), 4 << 20) == 0
END
    head -c 400M /dev/zero >model
    cat >Cache.java <<'END'
public class Cache { public static void main(String[] arguments) {
    var blocks = new java.util.ArrayList<byte[]>();
    while (blocks.size() < 40_000) blocks.add(new byte[10_000]);
} }
END
    # Java's JIT patches code that is running, and the emulator can then run stale code: SIGILL.
    javac -J-Xint Cache.java
    # With their files in the cache already, those are no part of a job's need.
    python3 -c 'import concurrent.futures.process, ctypes, multiprocessing.pool, numpy'; Rscript -e 1; perl -e 1; awk 1 /dev/null
    mpirun --allow-run-as-root -n 1 python3 -c 'from mpi4py import MPI'"#;

const PROGRAMS: [(&str, &str); 21] = [
    ("a cache, Java", "java -Xint -Xmx700m Cache"),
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
    ("an array beside an idle mapping", "python3 idle.py mapping"),
    ("an array beside 200 threads", "python3 idle.py threads"),
    ("a parent that leaks between pools", "python3 rounds.py"),
    ("a locked file", "python3 lock.py"),
    ("a list, with swap", "python3 grow.py"),
];

/// What the node needs for a program, apart from the usual.
fn preparation(name: &str) -> &'static str {
    match name {
        "a locked file" => {
            "sync; dd if=/programs/model iflag=nocache count=0 status=none
             SLURMD_OPTIONS='-p LimitMEMLOCK=infinity' reconfigure PropagateResourceLimits=NONE"
        }
        "a list, with swap" => {
            "fallocate -l 150M swap; chmod 600 swap; mkswap swap >/dev/null; swapon swap; undo swapoff $PWD/swap
             reconfigure cgroup:ConstrainSwapSpace=no"
        }
        _ => ":",
    }
}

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
    assert_eq!(guest::run(SOURCES, 900).status, 0, "{}", guest::take_transcript());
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
