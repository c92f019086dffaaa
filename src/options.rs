//! The options of `srun`, `sbatch` and `salloc`. Slurm calls back there, and again in slurmstepd.

use crate::slurm::{Spank, log};
use oomparse::Printable;
use oomwatch::options::Warning;
use oomwatch::threads::{survive, try_lock};
use std::ffi::{CStr, c_char, c_int};
use std::sync::Mutex;

static WARNING: Mutex<Option<Warning>> = Mutex::new(None);

pub fn register(spank: &Spank) {
    let usage =
        c"Warn, and send the tasks that signal, when the job holds that share of its memory limit";
    spank.register_option(c"oom-warn", c"PERCENT[:SIGNAL]", usage, Some(on_warn));
}

pub fn warning() -> Option<Warning> {
    *try_lock(&WARNING)?
}

/// A bad value is refused at submission. In slurmstepd a refusal could fail the step.
unsafe extern "C" fn on_warn(_: c_int, value: *const c_char, is_remote: c_int) -> c_int {
    // SAFETY: Slurm passes a string that outlives the call, or none.
    let value = if value.is_null() { c"" } else { unsafe { CStr::from_ptr(value) } }.to_bytes();
    let mut is_refused = false;
    survive(|| {
        let warning = Warning::parse(value);
        if let Some(mut slot) = try_lock(&WARNING) {
            *slot = warning;
        }
        if warning.is_none() && is_remote == 0 {
            is_refused = true;
            let value = Printable::new(&value[..value.len().min(100)]);
            log::error(&format!("bad value \"{value}\". {}.", Warning::FORM));
        }
    });
    -c_int::from(is_refused)
}
