//! What the steps of a job on one node tell each other: extended attributes on its cgroup.
//!
//! Only root can see or set them, and they go with the cgroup, so nothing is left to clean up.

use super::Hierarchy;
use oomsample::Told;
use rustix::fs::{XattrFlags, getxattr, listxattr, removexattr, setxattr};
use rustix::io::Errno;

const PREFIX: &str = "trusted.oom-detect.";
/// The kernel's own limit for the list of names.
const MAX_LIST_BYTES: usize = 64 << 10;
const MAX_VALUE_BYTES: usize = 4 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Told(Told),
    /// The array variables in the job's environment are those of the job that submitted it.
    NoArrayElement,
    /// The batch step records the job's peak on this node.
    BatchRecordsPeak,
    /// A step that lasts measures the job's peak, so the others tell it what they have seen.
    WantsPeak,
    StepFailed,
    StepSlowedDown,
    StepSucceeded,
}

impl Mark {
    fn name(self) -> String {
        let name = match self {
            Self::Told(Told::Warning) => "warned",
            Self::Told(Told::NoLimit) => "no-limit",
            Self::Told(Told::Slowdown) => "slowed",
            Self::NoArrayElement => "no-array",
            Self::BatchRecordsPeak => "batch-records-peak",
            Self::WantsPeak => "wants-peak",
            Self::StepFailed => "step-failed",
            Self::StepSlowedDown => "step-slowed",
            Self::StepSucceeded => "step-succeeded",
        };
        [PREFIX, name].concat()
    }
}

pub trait Attributes {
    /// Sets a mark. Returns false only if another has set it before.
    fn claim(&self, cgroup: &[u8], mark: Mark) -> bool;
    fn has_mark(&self, cgroup: &[u8], mark: Mark) -> bool;
    fn clear_mark(&self, cgroup: &[u8], mark: Mark);
    /// Leaves a message, in place of the sender's earlier one on that topic. Returns whether that worked.
    fn post(&self, cgroup: &[u8], topic: &str, sender: &str, message: &[u8]) -> bool;
    /// `None` if they cannot all be read.
    fn messages(&self, cgroup: &[u8], topic: &str) -> Option<Vec<Vec<u8>>>;
}

impl Attributes for Hierarchy {
    fn claim(&self, cgroup: &[u8], mark: Mark) -> bool {
        setxattr(self.file(cgroup, ""), mark.name(), b"1", XattrFlags::CREATE) != Err(Errno::EXIST)
    }

    fn has_mark(&self, cgroup: &[u8], mark: Mark) -> bool {
        getxattr(self.file(cgroup, ""), mark.name(), &mut [0; 1]).is_ok()
    }

    fn clear_mark(&self, cgroup: &[u8], mark: Mark) {
        let _ = removexattr(self.file(cgroup, ""), mark.name());
    }

    fn post(&self, cgroup: &[u8], topic: &str, sender: &str, message: &[u8]) -> bool {
        setxattr(
            self.file(cgroup, ""),
            format!("{PREFIX}{topic}.{sender}"),
            message,
            XattrFlags::empty(),
        )
        .is_ok()
    }

    fn messages(&self, cgroup: &[u8], topic: &str) -> Option<Vec<Vec<u8>>> {
        let (folder, start, mut names) =
            (self.file(cgroup, ""), format!("{PREFIX}{topic}."), vec![0; MAX_LIST_BYTES]);
        let length = match listxattr(&folder, &mut names[..]) {
            Err(Errno::NOTSUP | Errno::NOENT) => 0,
            listed => listed.ok()?,
        };
        let read = |name: &[u8]| {
            let mut value = [0; MAX_VALUE_BYTES];
            getxattr(&folder, name, &mut value).ok().map(|length| value[..length].to_vec())
        };
        names[..length]
            .split(|&byte| byte == 0)
            .filter(|it| it.starts_with(start.as_bytes()))
            .map(read)
            .collect()
    }
}
