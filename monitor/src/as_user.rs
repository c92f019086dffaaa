//! Work on the user's files. A file server may refuse root, and root must not follow a user's links.

use nix::unistd::{self, geteuid, setfsgid, setfsuid};
use rustix::process::Gid;
use rustix::thread::{CapabilitySet, CapabilitySets};
use std::io;

/// Runs `work` in a thread that reaches files as the user does. `groups` starts with the primary one.
pub fn on_files<T: Send>(
    uid: u32,
    groups: &[u32],
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let become_the_user = || {
        let &primary = groups.first().ok_or(io::Error::other("the job's group is not known"))?;
        if geteuid().as_raw() != uid {
            // These calls change only the calling thread.
            rustix::thread::set_thread_groups(&Vec::from_iter(
                groups.iter().map(|&it| Gid::from_raw(it)),
            ))?;
            setfsgid(unistd::Gid::from_raw(primary));
            setfsuid(unistd::Uid::from_raw(uid));
            // It reports no error, and returns the id from before.
            if setfsuid(unistd::Uid::from_raw(uid)).as_raw() != uid {
                return Err(io::ErrorKind::PermissionDenied.into());
            }
            // With root's other privileges, a write would pass the user's quota.
            let none = CapabilitySet::empty();
            rustix::thread::set_capabilities(
                None,
                CapabilitySets { effective: none, permitted: none, inheritable: none },
            )?;
        }
        work()
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, become_the_user)?;
        thread.join().map_err(|_| io::Error::other("internal error"))?
    })
}
