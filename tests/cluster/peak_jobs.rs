//! Jobs whose need is known, for the scene and the benchmark of `--oom-peak`.

/// Makes the file that they read, and `forget`, which takes it out of the cache.
pub const BIG_FILE: &str = "head -c 400M /dev/zero >big; sync
    forget() { dd if=big iflag=nocache count=0 status=none; }";

/// Each with its need in MiB, and whether its cached files can hide a spike. They run under `--mem=300`.
pub const JOBS: [(&str, u64, bool, &str); 6] = [
    ("reads", 100, true, "hog 100 99 & sleep 3; cat big >/dev/null; kill $!"),
    ("spike", 150, false, "sleep 3; hog 150; sleep 3"),
    ("workers", 160, false, "for n in 1 2 3 4; do hog 40 3 & done; wait"),
    ("shm", 120, false, "head -c 120M /dev/zero >/dev/shm/a; sleep 1; rm /dev/shm/a"),
    ("steps", 140, false, "srun hog 60; srun hog 140; srun hog 30"),
    ("spike_then_reads", 150, true, "hog 150; cat big >/dev/null"),
];
