//! Typed reads of the memory controller's files, on v1 and v2.

use super::{ReadError, read_short};
use crate::protocol::wire_struct;
use oomparse::cgroup::{self, Version};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const MOUNTINFO: &str = "/proc/self/mountinfo";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Unlimited,
    Kb(u64),
}

impl Limit {
    pub fn kb(self) -> Option<u64> {
        match self {
            Self::Unlimited => None,
            Self::Kb(kb) => Some(kb),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Hierarchy {
    pub version: Version,
    mount: Vec<u8>,
}
wire_struct!(Hierarchy { version, mount });

impl Hierarchy {
    /// The memory controller's hierarchy, which holds `cgroup`.
    pub fn find(version: Version, cgroup: &[u8]) -> Self {
        Self::of_controllers(if version == Version::V1 { b"memory" } else { b"" }, cgroup)
    }

    /// The hierarchy of a line of `/proc/PID/cgroup`. That of v2 has no controllers there.
    pub fn of_controllers(controllers: &[u8], cgroup: &[u8]) -> Self {
        let version = if controllers.is_empty() { Version::V2 } else { Version::V1 };
        let usual = Self { version, mount: [b"/sys/fs/cgroup/", controllers].concat() };
        if usual.file(cgroup, "").exists() {
            return usual;
        }
        let mounts = std::fs::read(MOUNTINFO).unwrap_or_default();
        cgroup::mount(&mounts, controllers)
            .map_or(usual, |mount| Self { version, mount: mount.into() })
    }

    fn either(&self, v1: &'static str, v2: &'static str) -> &'static str {
        if self.version == Version::V1 { v1 } else { v2 }
    }

    pub fn file(&self, cgroup: &[u8], name: &str) -> PathBuf {
        Path::new(OsStr::from_bytes(&[&self.mount, cgroup, b"/", name.as_bytes()].concat())).into()
    }

    pub fn counter_file(&self, cgroup: &[u8]) -> PathBuf {
        self.file(cgroup, self.counter_name())
    }

    fn counter_name(&self) -> &'static str {
        self.either("memory.oom_control", "memory.events")
    }

    fn number(&self, cgroup: &[u8], name: &str) -> Result<u64, ReadError> {
        cgroup::value(read_short(&self.file(cgroup, name), &mut [0; 32])?)
            .ok_or(ReadError::Unreadable)
    }

    /// One value of a file of `key value` lines.
    fn keyed(&self, cgroup: &[u8], name: &str, key: &str) -> Result<u64, ReadError> {
        cgroup::counter(read_short(&self.file(cgroup, name), &mut [0; 4096])?, key)
            .ok_or(ReadError::Absent)
    }

    fn limit_in(&self, cgroup: &[u8], name: &str) -> Result<Limit, ReadError> {
        let mut buffer = [0; 32];
        let text = read_short(&self.file(cgroup, name), &mut buffer)?.trim_ascii();
        // v1 writes "no limit" as a huge number.
        let is_number = !text.is_empty() && text.iter().all(u8::is_ascii_digit);
        match cgroup::value(text) {
            Some(bytes) => Ok(Limit::Kb(bytes / 1024)),
            None if is_number || text == b"max" => Ok(Limit::Unlimited),
            None => Err(ReadError::Unreadable),
        }
    }

    pub fn limit(&self, cgroup: &[u8]) -> Result<Limit, ReadError> {
        self.limit_in(cgroup, self.either("memory.limit_in_bytes", "memory.max"))
    }

    /// How many of its processes were killed. On v2 that usually includes its descendants'.
    pub fn kills(&self, cgroup: &[u8]) -> Result<u64, ReadError> {
        self.keyed(cgroup, self.counter_name(), "oom_kill")
    }

    /// Whether a v2 counter surely includes the descendants'. It does from Linux 5.2, unless a mount
    /// option says otherwise.
    pub fn counts_descendants(&self, cgroup: &[u8]) -> bool {
        let mounts = std::fs::read(MOUNTINFO).unwrap_or_default();
        self.file(cgroup, "memory.events.local").exists()
            && !String::from_utf8_lossy(&mounts).contains("memory_localevents")
    }

    pub fn usage_kb(&self, cgroup: &[u8]) -> Result<u64, ReadError> {
        Ok(self.number(cgroup, self.either("memory.usage_in_bytes", "memory.current"))? / 1024)
    }

    pub fn peak_kb(&self, cgroup: &[u8]) -> Result<u64, ReadError> {
        Ok(self.number(cgroup, self.either("memory.max_usage_in_bytes", "memory.peak"))? / 1024)
    }

    pub fn shmem_kb(&self, cgroup: &[u8]) -> Result<u64, ReadError> {
        Ok(self.keyed(cgroup, "memory.stat", self.either("total_shmem", "shmem"))? / 1024)
    }

    /// What it holds that the kernel cannot drop.
    pub fn held_kb(&self, cgroup: &[u8]) -> Result<u64, ReadError> {
        let anon_kb = self.keyed(cgroup, "memory.stat", self.either("total_rss", "anon"))? / 1024;
        Ok(anon_kb + self.shmem_kb(cgroup).unwrap_or(0))
    }

    /// False only if its own limit has surely never caused a kill.
    pub fn may_have_run_out(&self, cgroup: &[u8]) -> bool {
        if self.version == Version::V2 {
            return self.keyed(cgroup, "memory.events.local", "oom") != Ok(0);
        }
        // v1's failure counts miss some charges, but the peak cannot stay far from a limit met.
        let came_near = |peak, limit| {
            let limit_kb = self.limit_in(cgroup, limit).ok()?.kb()?;
            Some(self.number(cgroup, peak).ok()? / 1024 >= limit_kb - limit_kb / 8)
        };
        came_near("memory.max_usage_in_bytes", "memory.limit_in_bytes") != Some(false)
            || came_near("memory.memsw.max_usage_in_bytes", "memory.memsw.limit_in_bytes")
                == Some(true)
    }

    /// Whether `memory.oom.group` is set on it, and may have taken effect.
    pub fn may_have_died_as_a_group(&self, cgroup: &[u8]) -> bool {
        self.number(cgroup, "memory.oom.group") == Ok(1)
            && self.keyed(cgroup, "memory.events", "oom_group_kill") != Ok(0)
    }
}
