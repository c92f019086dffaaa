//! Maps parts of a file, which saves copying them out of the page cache.

use memmap2::{Mmap, MmapOptions};
use nix::libc;
use nix::sys::signal::{SigHandler, Signal, signal};
use std::fs::File;
use std::sync::Once;

extern "C" fn on_truncation(_: libc::c_int) {
    const MESSAGE: &[u8] =
        b"oom-detect: a file was cut short or failed while it was read; run it again\n";
    // SAFETY: both calls may be made in a signal handler.
    unsafe {
        libc::write(2, MESSAGE.as_ptr().cast(), MESSAGE.len());
        libc::_exit(1)
    }
}

/// `None` if the bytes are not all there to map.
pub fn fetch(file: &File, offset: u64, length: usize) -> Option<Mmap> {
    static HANDLER: Once = Once::new();
    // SAFETY: the handler only writes and exits.
    HANDLER.call_once(|| _ = unsafe { signal(Signal::SIGBUS, SigHandler::Handler(on_truncation)) });
    file.metadata().ok().filter(|now| now.len() >= offset + length as u64)?;
    // SAFETY: a log is only appended to, or truncated, and that ends in the handler.
    unsafe { MmapOptions::new().offset(offset).len(length).populate().map(file) }.ok()
}
