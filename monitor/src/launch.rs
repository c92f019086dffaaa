//! The first stage: leaves the job's cgroups, starts the second stage there, and ends.
//!
//! Memory stays charged to the cgroup where it was allocated, so only a new process is free of the
//! job.

use nix::sys::signal::{SigSet, Signal};
use oomparse::SlurmPath;
use oomparse::cgroup::{Version, memberships};
use oomwatch::cgroups::{Hierarchy, ancestors};
use oomwatch::protocol::{Channel, ToHook, VERSION};
use std::ffi::{OsStr, OsString};
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::process::Command;

pub fn run(channel: &Channel, program: &OsStr, role: &str, label: &[OsString]) -> io::Result<()> {
    leave_the_jobs_cgroups()?;
    close_inherited_descriptors(channel.as_fd().as_raw_fd())?;
    // Every signal was blocked for the start. A file past its size limit must fail, and not kill.
    SigSet::from(Signal::SIGXFSZ).thread_set_mask()?;
    let second_stage = Command::new(program).args([role, VERSION]).args(label).spawn()?;
    let _ = channel.send(&ToHook::Launched { pid: second_stage.id() }, &[]);
    Ok(())
}

fn leave_the_jobs_cgroups() -> io::Result<()> {
    let own = match fs::read("/proc/self/cgroup") {
        // A kernel without cgroups.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        read => read?,
    };
    for (controllers, path) in memberships(&own) {
        let Some(job) = SlurmPath::parse(path).map(|path| path.job_cgroup) else { continue };
        let hierarchy = Hierarchy::of_controllers(controllers, path);
        let outside = match hierarchy.version {
            Version::V1 => hierarchy.top.clone(),
            // Where Slurm keeps each slurmstepd until it has a job.
            Version::V2 => [ancestors(job).nth(1).unwrap_or_default(), b"/system"].concat(),
        };
        let file = hierarchy.file(&outside, "cgroup.procs");
        let moved =
            OpenOptions::new().write(true).open(&file).and_then(|mut it| it.write_all(b"0"));
        moved.map_err(|error| {
            io::Error::other(format!(
                "cannot leave the job's cgroup for {}: {error}",
                file.display()
            ))
        })?;
    }
    Ok(())
}

/// Slurm waits for the other end of some of its pipes and sockets to close.
fn close_inherited_descriptors(channel: RawFd) -> io::Result<()> {
    let numbers = fs::read_dir("/proc/self/fd")?
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse::<RawFd>().ok());
    let inherited: Vec<_> =
        numbers.filter(|&fd| fd > libc::STDERR_FILENO && fd != channel).collect();
    for descriptor in inherited {
        // One of them was the listing's own, and is closed already.
        let _ = nix::unistd::close(descriptor);
    }
    Ok(())
}
