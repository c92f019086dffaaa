//! What the `run`s of one step's tasks share on a node, so that the job's lines come once.
//!
//! It is a page in /dev/shm, which the last of them removes.

use super::place::{Place, variable};
use memmap2::MmapMut;
use oomreport::{Coverage, Ending};
use oomsample::{Marks, Told, Workload};
use rustix::fs::{FlockOperation, flock};
use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// By then, every task that has a `run` has started it.
const LAUNCH_TIME: Duration = Duration::from_secs(5);
/// Kills within so many seconds have one explanation.
const ONE_EVENT_SECONDS: u64 = 60;
/// The worst of the tasks' endings is the step's.
const ENDINGS: [Ending; 7] = [
    Ending::Succeeded,
    Ending::Failed,
    Ending::Cancelled,
    Ending::TimedOut,
    Ending::SlowedDown,
    Ending::RanOut,
    Ending::LostAProcess,
];

#[derive(Default)]
#[repr(C)]
struct Page {
    started: AtomicU64,
    told: AtomicU64,
    explained_at: AtomicU64,
    ending: AtomicU64,
    files_kb: AtomicU64,
    heap_limit_kb: AtomicU64,
}

pub struct Tasks {
    page: &'static Page,
    /// Each `run` holds a shared lock on it, until it ends.
    file: Option<(File, PathBuf)>,
    count: u64,
    started: Instant,
}

struct SharedMarks {
    page: &'static Page,
    job: Vec<u8>,
}

impl Tasks {
    pub fn join(place: &Place) -> Self {
        let count = variable("SLURM_GTIDS").map_or(1, |ids| ids.split(',').count() as u64);
        let step = place.slurm.as_ref().map(|it| &it.step);
        let step = step.filter(|_| count > 1 && place.coverage == Coverage::OneStep);
        let path = step.map(|it| {
            PathBuf::from(format!(
                "/dev/shm/oom-detect.{}.{}.{}.{}",
                it.uid, it.node, it.job, it.name
            ))
        });
        let (page, file) = match path.and_then(|path| Some((map(&path)?, path))) {
            Some(((page, file), path)) => (page, Some((file, path))),
            None => (&*Box::leak(Box::default()), None),
        };
        page.started.fetch_add(1, SeqCst);
        Self { page, file, count, started: Instant::now() }
    }

    pub fn marks(&self, job: &[u8]) -> Box<dyn Marks> {
        Box::new(SharedMarks { page: self.page, job: job.into() })
    }

    pub fn claim_the_explanation(&self) -> bool {
        let now = jiff::Timestamp::now().as_second().cast_unsigned();
        now.saturating_sub(self.page.explained_at.swap(now, SeqCst)) > ONE_EVENT_SECONDS
    }

    /// Adds what this task has seen. The last one gets the sum of all.
    pub fn leave(&self, ending: Ending, own: &Workload) -> Option<(Ending, Workload)> {
        let page = self.page;
        page.ending
            .fetch_max(ENDINGS.iter().position(|&it| it == ending).unwrap_or(1) as u64, SeqCst);
        page.files_kb.fetch_max(own.files_kb, SeqCst);
        page.heap_limit_kb.fetch_max(own.heap_limit_kb, SeqCst);
        if let Some((file, path)) = &self.file {
            // The kernel drops our shared lock and tries the other in one step, so only one task gets it.
            flock(file, FlockOperation::NonBlockingLockExclusive).ok()?;
            if page.started.load(SeqCst) < self.count && self.started.elapsed() < LAUNCH_TIME {
                return None;
            }
            fs::remove_file(path).ok()?;
        }
        let all = Workload {
            files_kb: page.files_kb.load(SeqCst),
            heap_limit_kb: page.heap_limit_kb.load(SeqCst),
            ..Workload::default()
        };
        Some((*ENDINGS.get(page.ending.load(SeqCst) as usize)?, all))
    }
}

#[allow(unsafe_code)]
fn map(path: &PathBuf) -> Option<(&'static Page, File)> {
    let mut options = OpenOptions::new();
    options
        .read(true)
        .write(true)
        .create(true)
        .mode(0o600)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK);
    let file = options.open(path).ok()?;
    // Anybody can make a file of that name.
    let is_ours = |it: &fs::Metadata| {
        it.is_file() && it.nlink() == 1 && it.uid() == nix::unistd::geteuid().as_raw()
    };
    file.metadata().ok().filter(is_ours)?;
    flock(&file, FlockOperation::LockShared).ok()?;
    // In a full tmpfs, a write to a mere mapping would raise SIGBUS.
    rustix::fs::fallocate(&file, rustix::fs::FallocateFlags::empty(), 0, size_of::<Page>() as u64)
        .ok()?;
    // SAFETY: the mapping is aligned, large enough and never unmapped. Any bytes are valid atomics.
    let page =
        unsafe { &*Box::leak(Box::new(MmapMut::map_mut(&file).ok()?)).as_ptr().cast::<Page>() };
    Some((page, file))
}

impl SharedMarks {
    fn bit(&self, cgroup: &[u8], told: Told) -> u64 {
        1 << (told as u32 * 2 + u32::from(cgroup == self.job))
    }
}

impl Marks for SharedMarks {
    fn claim(&self, cgroup: &[u8], told: Told) -> bool {
        self.page.told.fetch_or(self.bit(cgroup, told), SeqCst) & self.bit(cgroup, told) == 0
    }

    fn has(&self, cgroup: &[u8], told: Told) -> bool {
        self.page.told.load(SeqCst) & self.bit(cgroup, told) != 0
    }

    fn clear(&self, cgroup: &[u8], told: Told) {
        self.page.told.fetch_and(!self.bit(cgroup, told), SeqCst);
    }
}
