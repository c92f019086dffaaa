//! Whether a process, or `"self"`, sees pids and cgroups as the kernel's log gives them.

use std::fmt::Display;
use std::path::Path;

pub fn has_the_kernels_pids(process: impl Display) -> bool {
    is_initial(process, "pid", 4_026_531_836)
}

pub fn has_the_kernels_cgroup_paths(process: impl Display) -> bool {
    is_initial(process, "cgroup", 4_026_531_835)
}

/// The kernel gives each initial namespace a fixed inode number.
fn is_initial(process: impl Display, kind: &str, inode: u32) -> bool {
    match std::fs::read_link(format!("/proc/{process}/ns/{kind}")) {
        Ok(namespace) => namespace == Path::new(&format!("{kind}:[{inode}]")),
        // Kernels from before that kind of namespace have no such link.
        Err(_) => Path::new(&format!("/proc/{process}")).exists(),
    }
}
