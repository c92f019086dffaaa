//! What only a batch job's output shows on the node: whether Slurm ended the job, and what the run before had.

use oomreport::{Ending, Report, kept_output};
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

const TAIL_BYTES: u64 = 64 << 10;

/// Its reads can block, and need the user's rights.
pub struct OwnOutput {
    path: PathBuf,
    /// With `--open-mode=append`, the earlier runs' lines end here.
    start: u64,
    job: u32,
}

impl OwnOutput {
    /// `None` unless it is a regular file.
    pub fn new(stderr: BorrowedFd<'_>, job: u32) -> Option<Self> {
        let stat = nix::sys::stat::fstat(stderr).ok()?;
        let path = format!("/proc/self/fd/{}", stderr.as_raw_fd()).into();
        (stat.st_mode & libc::S_IFMT == libc::S_IFREG).then_some(Self {
            path,
            start: stat.st_size.cast_unsigned(),
            job,
        })
    }

    /// A script can trap SIGTERM and end with 0. Only slurmstepd's own line then shows the cancel.
    pub fn ending_by_slurm(&self) -> Option<Ending> {
        let text = tail(&self.path, self.start..u64::MAX).ok()?;
        let line = text.lines().rfind(|it| it.contains(&format!("*** JOB {} ON ", self.job)))?;
        Some(if line.contains("TIME LIMIT") { Ending::TimedOut } else { Ending::Cancelled })
    }

    /// The file in which a retry has kept the output of the run with this number.
    pub fn kept(&self, run: u32) -> Option<PathBuf> {
        Some(kept_output(&fs::read_link(&self.path).ok()?, self.job, run)).filter(|it| it.exists())
    }

    /// What the run with this number had, if `--oom-retry` requeued it.
    pub fn requeued_at_kb(&self, run: u32) -> Option<u64> {
        let text = self
            .kept(run)
            .map_or_else(|| tail(&self.path, 0..self.start), |kept| tail(&kept, 0..u64::MAX));
        Report::of_text(&text.ok()?).requeued_at_kb()
    }
}

fn tail(path: &Path, part: Range<u64>) -> io::Result<String> {
    // The user can have put a pipe there.
    let mut file: File = OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let end = file.metadata()?.len().min(part.end);
    let start = file.seek(SeekFrom::Start(end.saturating_sub(TAIL_BYTES).max(part.start)))?;
    let mut bytes = Vec::new();
    file.take(end.saturating_sub(start)).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
