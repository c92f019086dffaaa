//! Slurm's logger. It can block while the user's stderr is full.

use super::sys;
use oomreport::Line;
use oomwatch::log::LogEntry;
use std::ffi::{CString, c_char};

fn send(function: unsafe extern "C" fn(*const c_char, ...), text: &str) {
    if let Ok(text) = CString::new(text) {
        // SAFETY: the format takes one string, and gets one.
        unsafe { function(c"%s".as_ptr(), text.as_ptr()) }
    }
}

/// To the user's stderr, and to slurmd's log.
pub fn to_user(line: &Line) {
    send(if line.fixed { sys::slurm_error } else { sys::slurm_spank_log }, &line.text);
}

/// In init this goes to slurmd's log alone. Later, and in `srun`, it goes to the user.
pub fn error(text: &str) {
    send(sys::slurm_error, &format!("oom-detect: {text}"));
}

/// To slurmd's log only.
pub fn write(entry: &LogEntry) {
    match entry {
        LogEntry::Info { text } => send(sys::slurm_info, text),
        LogEntry::Verbose { text } => send(sys::slurm_verbose, text),
    }
}
