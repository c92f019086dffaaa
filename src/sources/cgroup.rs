//! The memory cgroups' files.

use super::read_short;
use oomparse::cgroup::{self, Version};
use std::ffi::OsStr;
use std::fmt::Display;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The memory cgroup of a process, or of `"self"`. The read takes no lock of that process.
pub fn of_process(pid: impl Display) -> Option<(Version, Vec<u8>)> {
    let mut buffer = [0; 4096];
    let file = read_short(format!("/proc/{pid}/cgroup").as_ref(), &mut buffer)?;
    cgroup::memory_cgroup(file).map(|(version, path)| (version, path.to_vec()))
}

/// A cgroup's path and those of its ancestors, without the root.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parent = |path: &&'_ [u8]| path.iter().rposition(|&byte| byte == b'/').filter(|&at| at > 0);
    std::iter::successors(Some(path), move |path| parent(path).map(|at| &path[..at]))
}

/// The memory controller's hierarchy.
#[derive(Clone, Debug)]
pub struct Tree {
    pub version: Version,
    mount: Vec<u8>,
}

impl Tree {
    /// The hierarchy that holds `cgroup`.
    pub fn find(version: Version, cgroup: &[u8]) -> Self {
        let mut tree = Self { version, mount: Vec::new() };
        tree.mount = tree.either("/sys/fs/cgroup/memory", "/sys/fs/cgroup").into();
        if !tree.file(cgroup, "").exists()
            && let Ok(mounts) = std::fs::read("/proc/self/mountinfo")
            && let Some(mount) = cgroup::memory_mount(&mounts, version)
        {
            tree.mount = mount.into();
        }
        tree
    }

    fn either(&self, v1: &'static str, v2: &'static str) -> &'static str {
        if self.version == Version::V1 { v1 } else { v2 }
    }

    pub fn file(&self, cgroup: &[u8], name: &str) -> PathBuf {
        Path::new(OsStr::from_bytes(&[&self.mount, cgroup, b"/", name.as_bytes()].concat())).into()
    }

    pub fn counter_file(&self, cgroup: &[u8]) -> PathBuf {
        self.file(cgroup, self.either("memory.oom_control", "memory.events"))
    }

    fn value(&self, cgroup: &[u8], name: &str) -> Option<u64> {
        cgroup::value(read_short(&self.file(cgroup, name), &mut [0; 32])?)
    }

    /// How many of its processes were killed. On v2 that includes its descendants'.
    pub fn kills(&self, cgroup: &[u8]) -> Option<u64> {
        cgroup::counter(read_short(&self.counter_file(cgroup), &mut [0; 512])?, "oom_kill")
    }

    pub fn limit_kb(&self, cgroup: &[u8]) -> Option<u64> {
        Some(self.value(cgroup, self.either("memory.limit_in_bytes", "memory.max"))? / 1024)
    }

    pub fn peak_kb(&self, cgroup: &[u8]) -> Option<u64> {
        Some(self.value(cgroup, self.either("memory.max_usage_in_bytes", "memory.peak"))? / 1024)
    }

    /// What it holds that the kernel cannot drop.
    pub fn held_kb(&self, cgroup: &[u8]) -> Option<u64> {
        let mut buffer = [0; 4096];
        let stats = read_short(&self.file(cgroup, "memory.stat"), &mut buffer)?;
        let anon = cgroup::counter(stats, self.either("total_rss", "anon"))?;
        let shmem = cgroup::counter(stats, self.either("total_shmem", "shmem")).unwrap_or(0);
        Some(anon.saturating_add(shmem) / 1024)
    }

    /// False only if its own limit has surely never caused a kill.
    pub fn may_have_run_out(&self, cgroup: &[u8]) -> bool {
        if self.version == Version::V1 {
            // Its failure counts miss some charges, but the peak cannot stay far from a limit met.
            let reached = |peak, limit| {
                let both = self.value(cgroup, peak).zip(self.value(cgroup, limit));
                both.map(|(peak, limit)| peak >= limit - limit / 8)
            };
            return reached("memory.max_usage_in_bytes", "memory.limit_in_bytes") != Some(false)
                || reached("memory.memsw.max_usage_in_bytes", "memory.memsw.limit_in_bytes")
                    == Some(true);
        }
        let mut buffer = [0; 512];
        let events = read_short(&self.file(cgroup, "memory.events.local"), &mut buffer);
        events.and_then(|events| cgroup::counter(events, "oom")) != Some(0)
    }

    /// Whether a kill in it takes a whole group along.
    pub fn dies_in_a_group(&self, cgroup: &[u8]) -> bool {
        ancestors(cgroup).any(|each| self.value(each, "memory.oom.group") == Some(1))
    }
}
