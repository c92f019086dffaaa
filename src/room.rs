//! Holds the watcher back while the job's memory is full.
//!
//! slurmstepd counts against the job's limit. If it needs memory between a kill and the moment that
//! the victim's is freed, even just to open a file, the kernel can kill a second process for it.

use crate::sleep;
use crate::sources::places::Places;
use oomparse::cgroup::{self, Version};
use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// A full job still has a few MiB to spare now and then, which one huge page of slurmstepd's would
/// take. So room is this much, or an eighth of a small limit.
const MARGIN_BYTES: u64 = 64 << 20;
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
/// On an overloaded node, the victim can wait long for a processor.
const WAIT_LIMIT: Duration = Duration::from_secs(1);
/// While a hook waits for the watcher.
const HURRIED_LIMIT: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// A job can stay full: of page cache, or in a storm. Then the log must still be read.
const HOLD_OFF: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Room {
    /// The usage and the limit of each cgroup that limits slurmstepd.
    gauges: Vec<[File; 2]>,
    gave_up: Option<Instant>,
}

fn read(file: &File) -> Option<u64> {
    let mut buffer = [0; 32];
    let length = file.read_at(&mut buffer, 0).ok()?;
    cgroup::value(&buffer[..length])
}

/// Has the kernel hand out now the pages that this thread will need at a kill.
#[inline(never)]
fn touch_memory() {
    // Below the sizes from which the allocator maps a block apart, or gives it back.
    black_box(vec![1u8; 120 << 10]);
    black_box(&mut [1u8; 32 << 10]);
}

impl Room {
    pub fn open(places: &Places) -> Self {
        touch_memory();
        let (names, cgroups) = match places.tree.version {
            Version::V1 => (
                ["memory.usage_in_bytes", "memory.limit_in_bytes"],
                &[places.job(), &places.step][..],
            ),
            Version::V2 => (["memory.current", "memory.max"], &[places.job()][..]),
        };
        let gauge = |cgroup: &&[u8]| {
            // The kernel allocates a file's buffer at the first read, so that is done now.
            let open = |name| {
                File::open(places.tree.file(cgroup, name)).ok().filter(|file| read(file).is_some())
            };
            Some([open(names[0])?, open(names[1])?])
        };
        Self { gauges: cgroups.iter().filter_map(gauge).collect(), gave_up: None }
    }

    fn is_full(&self) -> bool {
        let is_full = |[usage, limit]: &[File; 2]| {
            let limit = read(limit)?;
            Some(read(usage)? + MARGIN_BYTES.min(limit / 8) > limit)
        };
        self.gauges.iter().any(|gauge| is_full(gauge) == Some(true))
    }

    /// Returns when there is room, which after a kill takes a millisecond or so. It allocates nothing.
    pub fn wait(&mut self, is_hurried: impl Fn() -> bool) {
        let start = Instant::now();
        while self.gave_up.is_none_or(|then| then + HOLD_OFF < start) && self.is_full() {
            let waited = start.elapsed();
            if waited < if is_hurried() { HURRIED_LIMIT } else { WAIT_LIMIT } {
                sleep::until(
                    [],
                    Some(Instant::now() + (waited / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)),
                );
            } else {
                self.gave_up = Some(Instant::now());
            }
        }
    }
}
