//! Which devices are a step's: those that Slurm's filter for that step lets it open.
//!
//! The step's monitor, which runs as root, names its cgroup. Nothing of this is the user's to set.

use crate::bpf;
use nix::errno::Errno;
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::{AccessFlags, access, gettid};
use oomparse::SlurmPath;
use oomparse::cgroup::{Version, memory_cgroup};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

const QUESTION_LIMIT: Duration = Duration::from_secs(1);
const MAX_QUESTION_BYTES: u64 = 8192;
const ROOT: &str = "/sys/fs/cgroup";
const V1_ROOT: &str = "/sys/fs/cgroup/devices";

/// A step's device filter.
#[derive(Debug)]
pub struct StepFilter {
    /// On v1, the step's cgroup. On v2 the filter has been copied onto this process.
    v1_cgroup: Option<PathBuf>,
}

fn below(root: &str, path: &[u8]) -> PathBuf {
    OsStr::from_bytes(&[root.as_bytes(), path].concat()).into()
}

/// In the form of `/proc/PID/cgroup`. Empty if the peer names none, or is not root.
fn cgroup_of_asker(socket: BorrowedFd<'_>) -> io::Result<Vec<u8>> {
    if getsockopt(&socket, PeerCredentials)?.uid() != 0 {
        return Ok(Vec::new());
    }
    let stream = UnixStream::from(socket.try_clone_to_owned()?);
    stream.set_read_timeout(Some(QUESTION_LIMIT))?;
    let mut named = Vec::new();
    match BufReader::new(stream.take(MAX_QUESTION_BYTES)).read_until(b'\n', &mut named) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Vec::new()),
        read => read.map(|_| named),
    }
}

impl StepFilter {
    /// The filter of the step at the other end of `socket`. `None` if it has none, or is no step.
    ///
    /// On cgroup v2 this process moves into a new cgroup below its own, for good.
    pub fn of_peer(socket: BorrowedFd<'_>) -> io::Result<Option<Self>> {
        let peer = cgroup_of_asker(socket)?;
        let Some((version, path)) = memory_cgroup(&peer) else { return Ok(None) };
        let Some(SlurmPath { job_cgroup: job, step_cgroup: Some(step), .. }) =
            SlurmPath::parse(path)
        else {
            return Ok(None);
        };
        if version == Version::V1 {
            let cgroup = below(V1_ROOT, step);
            return Ok(cgroup.exists().then_some(Self { v1_cgroup: Some(cgroup) }));
        }
        // The nearest program overrides those above it.
        for cgroup in [below(ROOT, step).join("user"), below(ROOT, step), below(ROOT, job)] {
            let programs = bpf::device_programs(&File::open(cgroup)?)?;
            if programs.is_empty() {
                continue;
            }
            let own = fs::read("/proc/self/cgroup")?;
            let copy =
                below(ROOT, memory_cgroup(&own).ok_or(io::ErrorKind::NotFound)?.1).join("probe");
            fs::create_dir(&copy)?;
            programs.iter().try_for_each(|program| bpf::attach(program, &File::open(&copy)?))?;
            fs::write(copy.join("cgroup.procs"), "0")?;
            return Ok(Some(Self { v1_cgroup: None }));
        }
        Ok(None)
    }

    /// Whether the step may open this device file. The file is not opened.
    pub fn admits(&self, file: &Path) -> Option<bool> {
        let verdict = || match access(file, AccessFlags::R_OK | AccessFlags::W_OK) {
            Ok(()) => Some(true),
            Err(error) => (error == Errno::EPERM).then_some(false),
        };
        let Some(cgroup) = &self.v1_cgroup else { return verdict() };
        // v1 does not show its rules. So a thread visits the devices hierarchy, which accounts for nothing.
        let visit = || {
            let join = |cgroup: &Path| fs::write(cgroup.join("tasks"), gettid().to_string()).ok();
            join(cgroup)?;
            let verdict = verdict();
            join(Path::new(V1_ROOT));
            verdict
        };
        std::thread::scope(|scope| scope.spawn(visit).join().ok()?)
    }
}
