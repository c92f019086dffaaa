//! What the steps of a job on one node tell each other: extended attributes on its cgroup.
//!
//! Only root can see or set them, and they go with the cgroup, so nothing is left to clean up.

#![allow(unsafe_code)]

use super::Hierarchy;
use nix::errno::Errno;
use std::ffi::{CStr, c_int};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

#[derive(Clone, Copy, Debug)]
pub enum Mark {
    Warned,
    ToldOfNoLimit,
    ToldOfSlowdown,
    /// The array variables in the job's environment are those of the job that submitted it.
    NoArrayElement,
}

impl Mark {
    fn name(self) -> &'static CStr {
        match self {
            Self::Warned => c"trusted.oom-detect.warned",
            Self::ToldOfNoLimit => c"trusted.oom-detect.no-limit",
            Self::ToldOfSlowdown => c"trusted.oom-detect.slowed",
            Self::NoArrayElement => c"trusted.oom-detect.no-array",
        }
    }
}

impl Hierarchy {
    /// Sets a mark. Returns false only if another has set it before.
    pub fn claim(&self, cgroup: &[u8], mark: Mark) -> bool {
        let (name, value) = (mark.name().as_ptr(), c"1".as_ptr().cast());
        // SAFETY: the name is a C string, and the value has one byte.
        let set = |folder| unsafe { libc::fsetxattr(folder, name, value, 1, libc::XATTR_CREATE) };
        self.on_folder(cgroup, set) != Err(Errno::EEXIST)
    }

    pub fn has_mark(&self, cgroup: &[u8], mark: Mark) -> bool {
        // SAFETY: the name is a C string, and with a size of 0 nothing is written.
        let get = |folder| unsafe { libc::fgetxattr(folder, mark.name().as_ptr(), null_mut(), 0) };
        self.on_folder(cgroup, |folder| get(folder) as c_int).is_ok()
    }

    pub fn clear_mark(&self, cgroup: &[u8], mark: Mark) {
        // SAFETY: the name is a C string.
        let _ = self.on_folder(cgroup, |folder| unsafe {
            libc::fremovexattr(folder, mark.name().as_ptr())
        });
    }

    fn on_folder(&self, cgroup: &[u8], call: impl FnOnce(c_int) -> c_int) -> nix::Result<c_int> {
        let folder = File::open(self.file(cgroup, "")).map_err(|_| Errno::ENOENT)?;
        Errno::result(call(folder.as_raw_fd()))
    }
}
