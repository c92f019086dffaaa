//! The three `bpf` calls that copy a cgroup's device programs to another cgroup.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

const PROG_ATTACH: i32 = 8;
const PROG_GET_FD_BY_ID: i32 = 13;
const PROG_QUERY: i32 = 16;
const CGROUP_DEVICE: u32 = 6;
const ALLOW_MULTI: u32 = 2;
/// The kernel's own limit per cgroup.
const MAX_PROGRAMS: usize = 64;

#[repr(C)]
#[derive(Default)]
struct Query {
    target: u32,
    attach_type: u32,
    flags: [u32; 2],
    ids: u64,
    count: u32,
    /// Later kernels write more fields, whatever size they are told.
    room: [u32; 25],
}

/// # Safety
/// `attributes` is the start of `union bpf_attr` for this command, and its pointers are valid.
unsafe fn bpf<T>(command: i32, attributes: &mut T) -> io::Result<i32> {
    // SAFETY: the caller's.
    match unsafe {
        libc::syscall(libc::SYS_bpf, command, std::ptr::from_mut(attributes), size_of::<T>())
    } {
        ..0 => Err(io::Error::last_os_error()),
        result => Ok(result as i32),
    }
}

/// The device programs that are attached to this very cgroup.
pub fn device_programs(cgroup: &File) -> io::Result<Vec<OwnedFd>> {
    let mut ids = [0u32; MAX_PROGRAMS];
    let mut query = Query {
        target: cgroup.as_raw_fd() as u32,
        attach_type: CGROUP_DEVICE,
        ids: ids.as_mut_ptr() as u64,
        count: MAX_PROGRAMS as u32,
        ..Query::default()
    };
    // SAFETY: that is the query's layout, and `ids` has room for `count`.
    unsafe { bpf(PROG_QUERY, &mut query) }?;
    // SAFETY: the command takes an id, and returns a new descriptor, which nothing else owns.
    let open = |&id: &u32| unsafe {
        bpf(PROG_GET_FD_BY_ID, &mut [id, 0, 0]).map(|fd| OwnedFd::from_raw_fd(fd))
    };
    ids.iter().take(query.count as usize).map(open).collect()
}

pub fn attach(program: &OwnedFd, cgroup: &File) -> io::Result<()> {
    let mut attributes =
        [cgroup.as_raw_fd() as u32, program.as_raw_fd() as u32, CGROUP_DEVICE, ALLOW_MULTI];
    // SAFETY: those are the command's first four fields, and none is a pointer.
    unsafe { bpf(PROG_ATTACH, &mut attributes) }.map(drop)
}
