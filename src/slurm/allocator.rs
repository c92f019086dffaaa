//! Keeps the stacks of contained hooks out of the job's memory.
//!
//! Under `contain_spank`, Slurm takes a zeroed stack of 1 MiB or 8 MiB from `calloc` for each task hook.
//! The first is mapped, and costs only the pages in use. Once that is freed, glibc takes such sizes from
//! its heap, where it must write the zeros. In a full job, those writes get slurmstepd killed.

use std::ffi::c_int;

/// Below the smallest stack. Above the 256 KiB that Slurm takes for each variable that it sets, which
/// would otherwise cost new pages every time.
const MAP_FROM_BYTES: c_int = 512 << 10;

/// It must be called before Slurm frees the first stack.
pub fn keep_mapping_stacks() {
    // SAFETY: these only set numbers, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, MAP_FROM_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * MAP_FROM_BYTES);
    }
}
