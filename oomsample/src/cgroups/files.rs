//! Short files of the kernel's, and the paths of cgroups.

use oomparse::cgroup::{self, Version};
use std::fmt::Display;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadError {
    /// The cgroup is gone, or this kernel has no such file or key.
    Absent,
    Unreadable,
}

impl From<io::Error> for ReadError {
    fn from(error: io::Error) -> Self {
        if error.kind() == ErrorKind::NotFound { Self::Absent } else { Self::Unreadable }
    }
}

/// Reads a short file of the kernel's into `buffer`, in one call.
pub(super) fn read_short<'a>(path: &Path, buffer: &'a mut [u8]) -> Result<&'a [u8], ReadError> {
    let length = File::open(path)?.read(buffer)?;
    Ok(&buffer[..length])
}

/// The memory cgroup of a process, or of `"self"`.
///
/// This file is safe to read of a dying process. Those with its memory figures are not: such a read
/// keeps its memory alive, and the kernel then kills another.
pub fn of_process(pid: impl Display) -> Result<(Version, Vec<u8>), ReadError> {
    let mut buffer = [0; 4096];
    let file = read_short(format!("/proc/{pid}/cgroup").as_ref(), &mut buffer)?;
    let (version, path) = cgroup::memory_cgroup(file).ok_or(ReadError::Absent)?;
    Ok((version, path.to_vec()))
}

/// A path and each of its ends that is a path too. In a cgroup namespace, our path is an end of the kernel's.
pub fn ends(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..path.len()).filter(|&at| path[at] == b'/').map(|at| &path[at..])
}

/// A cgroup's path and those of its ancestors, without the root.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parent = |path: &&'_ [u8]| path.iter().rposition(|&byte| byte == b'/').filter(|&at| at > 0);
    std::iter::successors(Some(path), move |path| parent(path).map(|at| &path[..at]))
}
