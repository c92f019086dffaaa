//! The plugin's cost under real Slurm, in the virtual cluster. `ROUNDS` sets the number of paired runs.

#![allow(dead_code, reason = "the tests' helpers do more than this needs")]

#[path = "../tests/cluster/guest.rs"]
mod guest;
#[path = "../tests/cluster/judge.rs"]
mod judge;

/// Each round runs all three, in an order that turns.
const LAUNCH: &str = "use() { case $1 in 0) no_plugin;; 1) echo required /opt/guest/lib/empty.so >/etc/slurm/plugstack.conf;; 2) plugin;; esac; }
    for ((round = 0; round < ROUNDS; round++)); do
        for turn in 0 1 2; do
            which=$(((round + turn) % 3)); use $which; idle
            start=${EPOCHREALTIME/./}; srun -n64 --mem=500 true; took[which]=$((${EPOCHREALTIME/./} - start))
        done
        echo ${took[@]}
    done";

const IDLENESS: &str = r#"watcher() { dirname $(grep -lx oom-detect /proc/$(pgrep -f '^slurmstepd: \[[0-9s]')/task/*/comm); }
    during() {
        srun --mem=50 sh -c "touch up; until [ -e over ]; do $2; done" & await test -e up; sleep 2
        read -r ran _ woke <$(watcher)/schedstat; sleep 10; read -r ran2 _ woke2 <$(watcher)/schedstat
        echo "$1: $((woke2 - woke)) wake-ups and $(((ran2 - ran) / 1000000)) ms in 10 s"
        touch over; wait; rm up over; idle
    }
    head -c 200M /dev/urandom >big; sync; echo 3 >/proc/sys/vm/drop_caches
    during 'a quiet node' 'sleep 1'
    during 'page cache churning at the limit' 'cat big >/dev/null'
    plugin sources=counters; during 'a quiet node, counters alone' 'sleep 1'
    churn() { srun() { salloc -Q --mem=200 srun "$@"; }; echo 3 >/proc/sys/vm/drop_caches; during "$@"; }
    churn 'page cache churning at the limit, counters alone' 'cat big >/dev/null'"#;

const MEMORY: &str = r#"for setup in no_plugin plugin; do
        $setup; srun --mem=60 sh -c 'hog 400; sleep 1; touch up; until [ -e over ]; do sleep 0.3; done' 2>/dev/null &
        await test -e up; echo slurmstepd after a kill, $setup: $(grep RssAnon /proc/$(pgrep -f '^slurmstepd: \[[0-9s]')/status)
        touch over; wait; rm up over; idle
    done"#;

/// The reader writes to the kernel's log too, so that both ends are on one clock.
const LATENCY: &str = r#"for n in {1..21}; do
        srun --mem=60 hog 400 2>&1 | while read -r line; do [[ $line != *'terminated by'* ]] || echo told >/dev/kmsg; done
    done
    awk -F, '/Killed process/ { killed = $3 } /;told$/ { print ($3 - killed) / 1000 }' /scene/kmsg | sort -n | sed -n '11p;$p' |
        xargs printf 'from the kernel to the output of srun: median %s ms, slowest of 21 %s ms\n'"#;

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return println!("A benchmark, and no test: run `make bench`.");
    }
    let rounds = std::env::var("ROUNDS").unwrap_or("60".into());
    let times = guest::run(&LAUNCH.replace("ROUNDS", &rounds), 7200).stdout;
    let mut report = String::new();
    let rows: Vec<Vec<f64>> =
        times.lines().map(|line| line.split(' ').map(|us| us.parse().unwrap()).collect()).collect();
    let count = rows.len() as f64;
    report += &format!(
        "srun -n64 true, no plugin: {:.2} s\n",
        rows.iter().map(|row| row[0]).sum::<f64>() / count / 1e6
    );
    for (column, name) in [(1, "empty plugin"), (2, "oom-detect")] {
        let logs: Vec<_> = rows.iter().map(|row| (row[column] / row[0]).ln()).collect();
        let mean = logs.iter().sum::<f64>() / count;
        let error =
            (logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0) / count)
                .sqrt();
        let [low, ratio, high] = [-2.0, 0.0, 2.0].map(|errors| (mean + errors * error).exp());
        report +=
            &format!("{name}: {ratio:.3} times that (95%: {low:.3} to {high:.3}, {count} pairs)\n");
    }
    for script in [IDLENESS, MEMORY, LATENCY] {
        report += &guest::run(script, 600).stdout;
    }
    println!("=== Results\n{report}");
}
