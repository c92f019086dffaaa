//! The evidence. Each source works when the others are absent.

pub mod bell;
pub mod cgroup;
pub mod counters;
pub mod kmsg;
pub mod oomkilled;
pub mod places;

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// Reads a short file of the kernel's into `buffer`, in one call and without allocating.
fn read_short<'a>(path: &Path, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let length = File::open(path).ok()?.read(buffer).ok()?;
    Some(&buffer[..length])
}
