//! Typed reads of the memory controller's files, on v1 and v2.

use super::files::{ReadError, ancestors, read_short};
use nix::sys::eventfd::{EfdFlags, EventFd};
use oomparse::cgroup::{self, Version};
use oomreport::Memory;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const MOUNTINFO: &str = "/proc/self/mountinfo";
const MAX_CGROUPS: usize = 8192;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Members {
    Processes,
    Threads,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Version")]
enum StoredVersion {
    V1,
    V2,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hierarchy {
    #[serde(with = "StoredVersion")]
    pub version: Version,
    mount: Vec<u8>,
    /// The cgroup at the top of the mount. Empty for the root.
    pub top: Vec<u8>,
}

impl Hierarchy {
    /// The memory controller's hierarchy, which holds `cgroup`.
    pub fn find(version: Version, cgroup: &[u8]) -> Self {
        Self::of_controllers(if version == Version::V1 { b"memory" } else { b"" }, cgroup)
    }

    /// The hierarchy of a line of `/proc/PID/cgroup`. That of v2 has no controllers there.
    pub fn of_controllers(controllers: &[u8], cgroup: &[u8]) -> Self {
        let version = if controllers.is_empty() { Version::V2 } else { Version::V1 };
        let at = |top: &[u8], mount: &[u8]| Self {
            version,
            mount: mount.into(),
            top: top.strip_suffix(b"/").unwrap_or(top).into(),
        };
        let holds_it = |hierarchy: &Self| hierarchy.file(cgroup, "").exists();
        let usual = at(b"/", &[b"/sys/fs/cgroup/", controllers].concat());
        if holds_it(&usual) {
            return usual;
        }
        let mounts = std::fs::read(MOUNTINFO).unwrap_or_default();
        let mut all = cgroup::mounts(&mounts, controllers).map(|(top, mount)| at(top, mount));
        all.find(holds_it).unwrap_or(usual)
    }

    pub fn either(&self, v1: &'static str, v2: &'static str) -> &'static str {
        if self.version == Version::V1 { v1 } else { v2 }
    }

    /// Empty, and so absent, for a cgroup that is not in the mount.
    pub fn file(&self, cgroup: &[u8], name: &str) -> PathBuf {
        if !cgroup::is_within(cgroup, &self.top) {
            return PathBuf::new();
        }
        let below = &cgroup[self.top.len()..];
        Path::new(OsStr::from_bytes(&[&self.mount, below, b"/", name.as_bytes()].concat())).into()
    }

    pub fn counter_file(&self, cgroup: &[u8]) -> PathBuf {
        self.file(cgroup, self.counter_name())
    }

    fn counter_name(&self) -> &'static str {
        self.either("memory.oom_control", "memory.events")
    }

    pub fn number(&self, cgroup: &[u8], name: &str) -> Result<u64, ReadError> {
        cgroup::value(read_short(&self.file(cgroup, name), &mut [0; 32])?)
            .ok_or(ReadError::Unreadable)
    }

    /// One value of a file of `key value` lines.
    pub fn keyed(&self, cgroup: &[u8], name: &str, key: &str) -> Result<u64, ReadError> {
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

    /// `outer`, and each cgroup on the way down to `leaf` whose limit is lower.
    pub fn limited<'a>(&self, outer: &'a [u8], leaf: &'a [u8]) -> Vec<&'a [u8]> {
        let limit_kb = |cgroup| self.limit(cgroup).ok().and_then(Limit::kb);
        let outers_kb = limit_kb(outer).unwrap_or(u64::MAX);
        let below = ancestors(leaf).take_while(|cgroup| cgroup.len() > outer.len());
        let lower = below.filter(|cgroup| limit_kb(cgroup).is_some_and(|kb| kb < outers_kb));
        std::iter::once(outer).chain(lower).collect()
    }

    /// For v1. It fires when this cgroup or one above it runs out, a little before the kill.
    pub fn oom_event(&self, cgroup: &[u8]) -> io::Result<EventFd> {
        let file = File::open(self.counter_file(cgroup))?;
        let event = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        let request = format!("{} {}", event.as_raw_fd(), file.as_raw_fd());
        let control = self.file(cgroup, "cgroup.event_control");
        OpenOptions::new().write(true).open(control)?.write_all(request.as_bytes())?;
        Ok(event)
    }

    /// Above this, v2 slows its processes down.
    pub fn high(&self, cgroup: &[u8]) -> Result<Limit, ReadError> {
        match self.version {
            Version::V1 => Err(ReadError::Absent),
            Version::V2 => self.limit_in(cgroup, "memory.high"),
        }
    }

    /// How many of its processes were killed. On v2 that usually includes its descendants'.
    pub fn kills(&self, cgroup: &[u8]) -> Result<u64, ReadError> {
        self.keyed(cgroup, self.counter_name(), "oom_kill")
    }

    /// Whether a v2 counter surely includes the descendants'. It does from Linux 5.2, unless a mount
    /// option says otherwise.
    pub fn counts_descendants(&self, cgroup: &[u8]) -> bool {
        self.file(cgroup, "memory.events.local").exists()
            && !Self::has_mount_option("memory_localevents")
    }

    pub fn has_mount_option(option: &str) -> bool {
        String::from_utf8_lossy(&std::fs::read(MOUNTINFO).unwrap_or_default()).contains(option)
    }

    pub fn usage_kb(&self, cgroup: &[u8]) -> Result<u64, ReadError> {
        Ok(self.number(cgroup, self.either("memory.usage_in_bytes", "memory.current"))? / 1024)
    }

    pub fn peak_kb(&self, cgroup: &[u8]) -> Result<u64, ReadError> {
        Ok(self.number(cgroup, self.either("memory.max_usage_in_bytes", "memory.peak"))? / 1024)
    }

    fn shmem_kb(&self, cgroup: &[u8]) -> Result<u64, ReadError> {
        Ok(self.keyed(cgroup, "memory.stat", self.either("total_shmem", "shmem"))? / 1024)
    }

    /// A cgroup's own figure can be 2 s old. Those of its leaves are fresh, but lack what was charged
    /// to cgroups that are gone.
    pub fn fresh_shmem_kb(&self, cgroup: &[u8]) -> Result<u64, ReadError> {
        let tree = self.tree(cgroup);
        let parents = BTreeSet::from_iter(tree.iter().filter_map(|it| ancestors(it).nth(1)));
        let leaves = tree.iter().filter(|it| !parents.contains(it.as_slice()));
        let leaves_kb = leaves.filter_map(|leaf| self.shmem_kb(leaf).ok()).sum();
        Ok(self.shmem_kb(cgroup)?.max(leaves_kb))
    }

    /// Hands the text of `memory.stat` to `read`.
    pub fn stats<T>(&self, cgroup: &[u8], read: impl FnOnce(&[u8]) -> T) -> Result<T, ReadError> {
        read_short(&self.file(cgroup, "memory.stat"), &mut [0; 4096]).map(read)
    }

    pub fn memory(&self, cgroup: &[u8]) -> Result<Memory, ReadError> {
        self.stats(cgroup, |stats| Memory::from_stats(cgroup::counters(stats)))
    }

    /// The kernel can leave a cgroup's statistics standing for 2 s, while those of a descendant are
    /// due for a refresh. A read of those ends that.
    pub fn refresh_stats_below(&self, cgroup: &[u8]) {
        for descendant in self.tree(cgroup).iter().skip(1).rev() {
            let _ = read_short(&self.file(descendant, "memory.stat"), &mut [0; 1]);
        }
    }

    /// The names of the cgroups directly below it.
    pub fn children(&self, cgroup: &[u8]) -> Vec<Vec<u8>> {
        // A folder with two links has no folders in it. Listing its many files would cost far more.
        let folder = self.file(cgroup, "");
        let may_have_any = folder.metadata().is_ok_and(|it| it.nlink() != 2);
        let entries = may_have_any
            .then(|| std::fs::read_dir(folder))
            .into_iter()
            .flatten()
            .flatten()
            .flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.map(|folder| folder.file_name().as_bytes().into()).take(MAX_CGROUPS).collect()
    }

    /// It and its descendants, parents first, up to a bound.
    fn tree(&self, cgroup: &[u8]) -> Vec<Vec<u8>> {
        let (mut tree, mut next) = (vec![cgroup.to_vec()], 0);
        while let Some(parent) = tree.get(next).cloned() {
            let children = self.children(&parent).into_iter().take(MAX_CGROUPS - tree.len());
            tree.extend(children.map(|name| [&parent, &b"/"[..], &name].concat()));
            next += 1;
        }
        tree
    }

    /// Its own and its descendants'.
    pub fn members(&self, cgroup: &[u8], members: Members) -> Vec<u32> {
        let file = match members {
            Members::Processes => "cgroup.procs",
            Members::Threads => self.either("tasks", "cgroup.threads"),
        };
        let listed = |cgroup: Vec<u8>| {
            let list = std::fs::read_to_string(self.file(&cgroup, file));
            Vec::from_iter(list.unwrap_or_default().lines().filter_map(|line| line.parse().ok()))
        };
        // A process of another pid namespace is listed as 0, which to `kill` means our own group.
        self.tree(cgroup).into_iter().flat_map(listed).filter(|&id| id > 0).collect()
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
        self.dies_as_a_group(cgroup)
            && self.keyed(cgroup, "memory.events", "oom_group_kill") != Ok(0)
    }

    pub fn dies_as_a_group(&self, cgroup: &[u8]) -> bool {
        self.number(cgroup, "memory.oom.group") == Ok(1)
    }

    /// Has the kernel kill all of its processes with any one of them. Returns whether it can.
    pub fn let_die_as_a_group(&self, cgroup: &[u8]) -> bool {
        let file = || OpenOptions::new().write(true).open(self.file(cgroup, "memory.oom.group"));
        self.version == Version::V2 && file().and_then(|mut it| it.write_all(b"1")).is_ok()
    }
}
