//! The plugin's cost under real Slurm, in the virtual cluster. `ROUNDS` sets the number of paired runs.
//! To run some parts only, name them: `cargo bench --bench steps -- memory launch`.
//! `BASELINE` can name the folder of another release's build, to compare with.

#![allow(dead_code, reason = "the tests' helpers do more than this needs")]

#[path = "../tests/cluster/guest.rs"]
mod guest;
#[path = "../tests/cluster/judge.rs"]
mod judge;

/// Steps of one allocation, so that no wait for the scheduler is timed. The order turns each round.
const LAUNCH: &str = r#"salloc -Q --no-shell -n64 --mem=500; job=$(squeue -h -o %i); ways=(no_plugin plugin)
    for ((round = -1; round < ROUNDS; round++)); do
        for turn in 0 1; do
            which=$(((round + turn) & 1)); ${ways[which]}
            start=${EPOCHREALTIME/./}; srun --jobid=$job -n64 true; took[which]=$((${EPOCHREALTIME/./} - start))
            pidwait -f '^slurmstepd: \[[0-9s]'
        done
        ((round < 0)) || echo ${took[@]}
    done; scancel $job"#;

const IDLENESS: &str = r#"during() {
        srun --mem=50 sh -c "touch up; until [ -e over ]; do $2; done" & await test -e up; sleep 2
        stats=/proc/$(monitors)/schedstat
        read -r ran _ woke <$stats; sleep 10; read -r ran2 _ woke2 <$stats
        echo "$1: $((woke2 - woke)) wake-ups and $(((ran2 - ran) / 1000000)) ms in 10 s"
        touch over; wait; rm up over; idle
    }
    head -c 200M /dev/urandom >big; sync; echo 3 >/proc/sys/vm/drop_caches
    plugin sample=0; during 'a quiet node, with sample=0' 'sleep 1'; plugin
    during 'page cache churning at the limit' 'cat big >/dev/null'
    plugin peaks=/scene/peaks; during 'page cache churning at the limit, with the peak' 'cat big >/dev/null'
    plugin sources=counters
    churn() { srun() { salloc -Q --mem=200 srun "$@"; }; echo 3 >/proc/sys/vm/drop_caches; during "$@"; }
    churn 'page cache churning at the limit, counters alone' 'cat big >/dev/null'"#;

/// The pauses between samples grow for about a minute after the job's last change.
const SAMPLING: &str = r#"plugin peaks=/scene/peaks; for children in 0 9; do
        exec 5>over; flock 5; install -m 666 /dev/null ready
        srun -n64 --mem=600 sh -c 'for n in $(seq $0); do sleep 999 >&- 2>&- & done
            echo >>ready; exec flock -sF over true' $children 5>&- &
        await eval '(($(wc -l <ready) == 64))'; sleep 90; monitor=/proc/$(monitors)
        read -r ran _ woke <$monitor/schedstat; sleep 30; read -r ran2 _ woke2 <$monitor/schedstat
        awk -v ns=$((ran2 - ran)) -v count=$((64 * children + 64)) -v woke=$((woke2 - woke)) '/^RssAnon/ {
            printf "sampling %d steady processes: %.4f%% of a core, %d wake-ups in 30 s, %d KiB\n", count, ns / 30e7, woke, $2
        }' $monitor/status
        flock -u 5; wait; idle
    done"#;

/// The cgroup's statistics, since its usage moves in batches of 256 KiB per processor.
const MEMORY: &str = r#"baseline() { PLUGIN=/opt/guest/baseline/liboom_detect.so plugin; }
    for run in {1..11}; do
        for way in no_plugin plugin $(cd /opt/guest; ls -d baseline 2>&-); do
            $way; rm -f up; exec 5>over; flock 5
            srun --mem=60 sh -c 'hog 400; sleep 1; touch up; exec flock -F over true' 2>/dev/null 5>&- &
            await test -e up; sleep 2.5
            job=/sys/fs/cgroup$(cut -d: -f3 /proc/$(stepds)/cgroup)/../..
            awk '/^(anon|kernel|shmem) / { kb += $2 / 1024 } END { print kb }' $job/memory.stat >>$way
            [[ $way != plugin ]] || awk '/^RssAnon/ { print $2 }' /proc/$(monitors)/status >>monitor
            flock -u 5; wait; idle
        done
    done
    median() { sort -n $1 | sed -n 6p; }
    [[ ! -e baseline ]] || echo "charged to a job after a kill, with the baseline: $(median baseline) KiB"
    echo "charged to a job after a kill: $(median plugin) KiB, and $(median no_plugin) KiB with no plugin"
    echo "private memory of its monitor: $(median monitor) KiB""#;

const BYSTANDERS: &str = r#"exec 5>over; flock 5; install -m 666 /dev/null ready
    for n in {1..20}; do srun --mem=30 sh -c 'echo >>ready; exec flock -sF over true' 5>&- & done
    await eval '(($(wc -l <ready) == 20))'; sleep 1; watchers=$(monitors)
    ours() { for pid in $watchers; do cat /proc/$pid/schedstat; done | awk '{ ns += $1 } END { print int(ns / 1e6) }'; }
    busy_ms() { awk '/^cpu / { print ($2 + $3 + $4 + $7 + $8) * 10 }' /proc/stat; }
    before=$(ours) busy_before=$(busy_ms)
    srun --mem=40 sh -c 'head -c 24M /dev/zero >/dev/shm/ballast; exec hog-storm 600' &>/dev/null
    busy=$(($(busy_ms) - busy_before)) took=$(($(ours) - before))
    echo "$(wc -w <<<$watchers) idle steps in another job's storm: $took ms of the node's $busy busy ms"
    flock -u 5; wait"#;

const PEAK: &str = r#"for round in {1..21}; do for way in peak plain; do
        if [[ $way == peak ]]; then plugin peak peaks=/scene/peaks; else plugin; fi
        rm -f ended; submit --wrap 'sleep 1; bash -c "echo \$EPOCHREALTIME >ended"'
        until [[ -e ended ]]; do sleep 0.02; done; time_the_end; echo $took >>$way; idle
    done; done
    echo "a job's end takes $(sort -n peak | sed -n 11p) ms with its peak, and $(sort -n plain | sed -n 11p) ms without""#;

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
    let names: Vec<_> = std::env::args().skip(1).filter(|it| !it.starts_with('-')).collect();
    let is_wanted = |part: &str| names.is_empty() || names.iter().any(|name| name == part);
    let parts = [
        ("idleness", IDLENESS),
        ("sampling", SAMPLING),
        ("memory", MEMORY),
        ("bystanders", BYSTANDERS),
        ("peak", PEAK),
        ("latency", LATENCY),
    ];
    let is_known = |name: &String| name == "launch" || parts.iter().any(|(part, _)| part == name);
    assert!(names.iter().all(is_known), "the parts are launch and {:?}", parts.map(|it| it.0));
    for (part, script) in parts {
        if is_wanted(part) {
            print!("{}", guest::run(script, 600).stdout);
        }
    }
    if is_wanted("launch") {
        compare_launches();
    }
}

fn compare_launches() {
    let rounds = std::env::var("ROUNDS").unwrap_or("60".into());
    let times = guest::run(&LAUNCH.replace("ROUNDS", &rounds), 7200).stdout;
    let pair = |line: &str| {
        let (without, with) = line.split_once(' ').unwrap();
        (without.parse().unwrap(), with.parse().unwrap())
    };
    let pairs: Vec<(f64, f64)> = times.lines().map(pair).collect();
    let count = pairs.len() as f64;
    let usual = pairs.iter().map(|(without, _)| without).sum::<f64>() / count / 1e6;
    let logs: Vec<_> = pairs.iter().map(|(without, with)| (with / without).ln()).collect();
    let mean = logs.iter().sum::<f64>() / count;
    let variance = logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0);
    let error = (variance / count).sqrt();
    let [low, ratio, high] = [-2.0, 0.0, 2.0].map(|errors| (mean + errors * error).exp());
    println!(
        "srun -n64 true: {ratio:.3} times the {usual:.2} s with no plugin \
         (95%: {low:.3} to {high:.3}, {count} pairs)"
    );
}
