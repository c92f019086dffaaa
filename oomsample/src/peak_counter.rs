//! The job's highest usage between two samples, from cgroup v2's `memory.peak`.
//!
//! From Linux 6.12, a write resets it for the writer's descriptor. But that also wipes the peak of every other
//! descriptor that has ever written. So of a job's monitors, only the one with the file's lock resets it.

use oomparse::cgroup;
use rustix::fs::{FlockOperation, flock};
use std::fs::{File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::Path;

pub struct PeakCounter {
    /// No reset affects a descriptor that has never written.
    ever: File,
    last_ever_kb: u64,
    /// `None` where the kernel cannot reset the peak.
    since_reset: Option<File>,
    has_the_lock: bool,
}

fn read_kb(file: &File) -> Option<u64> {
    let mut buffer = [0; 32];
    let length = file.read_at(&mut buffer, 0).ok()?;
    Some(cgroup::value(&buffer[..length])? / 1024)
}

impl PeakCounter {
    pub fn open(path: &Path) -> Option<Self> {
        Some(Self {
            ever: File::open(path).ok()?,
            last_ever_kb: 0,
            since_reset: OpenOptions::new().read(true).write(true).open(path).ok(),
            has_the_lock: false,
        })
    }

    /// The highest usage since the last call, or else ever.
    pub fn take_kb(&mut self) -> Option<u64> {
        let recent_kb = self.reset();
        let ever_kb = read_kb(&self.ever)?;
        // A new record is recent, also if it was set between our read and our reset.
        let is_a_record = std::mem::replace(&mut self.last_ever_kb, ever_kb) < ever_kb;
        Some(recent_kb.filter(|_| !is_a_record).unwrap_or(ever_kb))
    }

    /// Returns the peak until now.
    fn reset(&mut self) -> Option<u64> {
        let file = self.since_reset.as_ref()?;
        if !self.has_the_lock {
            flock(file, FlockOperation::NonBlockingLockExclusive).ok()?;
            self.has_the_lock = true;
        }
        let kb = read_kb(file);
        let _ = file.write_at(b"reset\n", 0);
        kb
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_counter_resets_and_the_next_takes_over_when_it_ends() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let resets = |counter: &mut PeakCounter| {
            std::fs::write(&file, "4096\n").unwrap();
            counter.take_kb();
            std::fs::read(&file).unwrap() == b"reset\n"
        };
        let [mut first, mut second] = [(); 2].map(|()| PeakCounter::open(file.path()).unwrap());
        assert_eq!(
            [resets(&mut first), resets(&mut second), resets(&mut first)],
            [true, false, true]
        );
        std::fs::write(&file, "8192\n").unwrap();
        assert_eq!([second.take_kb(), second.take_kb()], [Some(8); 2]);
        drop(first);
        assert!(resets(&mut second));
    }
}
