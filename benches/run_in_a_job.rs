//! What `oom-detect run` is charged in a job, and its peak beside that of `time -v` and Slurm's MaxRSS.

#![allow(dead_code, reason = "the tests' helpers do more than this needs")]

#[path = "../tests/cluster/guest.rs"]
mod guest;
#[path = "../tests/cluster/judge.rs"]
mod judge;

/// The cgroup's statistics, since its usage moves in batches of 256 KiB per processor.
const CHARGE: &str = r#"install_package; no_plugin
    for way in '' '/usr/bin/time -v' 'oom-detect run'; do
        srun --mem=60 $way sh -c 'sleep 3; exec cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.stat' 2>/dev/null |
            awk -v way="${way:-alone}" '/^(anon|kernel|shmem) / { kb += $2 / 1024 } END { print way ": " kb " KiB held" }' &
    done; wait"#;

const PEAKS: &str = r#"accounting; install_package; no_plugin; /opt/guest/jobs/make-data big.bin; echo 1 >/proc/sys/vm/drop_caches
    compare() {
        submit --mem=800 -o out --wrap "exec oom-detect run /usr/bin/time -f 'time %M' sh -c '$2'"; drain_queue
        echo "$1: run $(lookup --json $job | jq -r '"\(.peak_mem_mb)M and \(.files_mem_mb)M of files"');" \
            "time -v $(awk '/^time / { print int($2 / 1024) }' out)M; MaxRSS $(($(sacct -nP --noconvert -j $job -o MaxRSS | sort -n | tail -n1) >> 20))M"
    }
    compare 'four workers of 40M' 'for n in 1 2 3 4; do hog 40 3 & done; wait'
    compare 'a spike of 150M' 'sleep 2; hog 150; sleep 2'
    compare '120M in /dev/shm' 'head -c 120M /dev/zero >/dev/shm/a; sleep 1; rm /dev/shm/a'
    compare 'a mapped file of 300M' /opt/guest/jobs/memmap"#;

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return println!("A benchmark, and no test: run `make bench`.");
    }
    for script in [CHARGE, PEAKS] {
        let run = guest::run(script, 600);
        assert_eq!(run.status, 0, "{}", guest::take_transcript());
        print!("{}", run.stdout);
    }
}
