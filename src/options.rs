//! The options of `srun`, `sbatch` and `salloc`. Slurm calls back there, and again in slurmstepd.

use crate::slurm::{Spank, Value, log};
use oomparse::Printable;
use oomwatch::options::{self, Action, Options, Warning};
use oomwatch::threads::{survive, try_lock};
use std::ffi::{CStr, c_char, c_int};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

static OPTIONS: Mutex<Options> = Mutex::new(Options { warning: None, action: None, retries: 0 });
static ASKS_FOR_RETRY: AtomicBool = AtomicBool::new(false);

pub fn register(spank: &Spank) {
    spank.register_option(
        c"oom-warn",
        Value::Required(c"PERCENT[:SIGNAL]"),
        c"Warn, and send the tasks that signal, when the job holds that share of its memory limit",
        Some(on_warn),
    );
    spank.register_option(
        c"oom-action",
        Value::Required(c"continue|stop"),
        c"Whether a step goes on after one of its processes was killed for memory",
        Some(on_action),
    );
    spank.register_option(
        c"oom-retry",
        Value::Optional(c"N"),
        c"For sbatch: after a kill for memory, run again with more, up to N times (2 by default)",
        Some(on_retry),
    );
}

pub fn given() -> Options {
    try_lock(&OPTIONS).map_or(Options::default(), |options| *options)
}

/// For a forked task. It takes no lock, whose write would make the kernel copy a page.
pub fn asks_for_retry() -> bool {
    ASKS_FOR_RETRY.load(Ordering::Relaxed)
}

unsafe extern "C" fn on_warn(_: c_int, value: *const c_char, is_remote: c_int) -> c_int {
    let set = |options: &mut Options, value: &[u8]| {
        Warning::parse(value).map(|it| options.warning = Some(it)).ok_or(Warning::FORM)
    };
    // SAFETY: Slurm passed the value.
    unsafe { accept(value, is_remote, set) }
}

unsafe extern "C" fn on_action(_: c_int, value: *const c_char, is_remote: c_int) -> c_int {
    let set = |options: &mut Options, value: &[u8]| {
        Action::parse(value).map(|it| options.action = Some(it)).ok_or(Action::FORM)
    };
    // SAFETY: Slurm passed the value.
    unsafe { accept(value, is_remote, set) }
}

unsafe extern "C" fn on_retry(_: c_int, value: *const c_char, is_remote: c_int) -> c_int {
    let set = |options: &mut Options, value: &[u8]| {
        options.retries = options::retries(value).ok_or(options::RETRY_FORM)?;
        ASKS_FOR_RETRY.store(options.retries > 0, Ordering::Relaxed);
        if is_remote == 0 && options.retries > 0 {
            prepare_a_retry();
        }
        Ok(())
    };
    // SAFETY: Slurm passed the value.
    unsafe { accept(value, is_remote, set) }
}

fn prepare_a_retry() {
    let program = std::env::current_exe().unwrap_or_default();
    // An srun inside a job inherits that job's options.
    let is_a_lone_srun = program.ends_with("srun") && std::env::var_os("SLURM_JOB_ID").is_none();
    if program.ends_with("salloc") || is_a_lone_srun {
        log::error("--oom-retry only stops the step here. Only a job from sbatch can run again.");
    } else if program.ends_with("sbatch") {
        // A retry must know the job's own mode, and this is that of the job that submits it.
        // SAFETY: sbatch has one thread while it reads its options.
        unsafe { std::env::remove_var("SLURM_OPEN_MODE") };
    }
}

/// A bad value is refused at submission, with the right form. In slurmstepd a refusal could fail the step.
///
/// # Safety
/// `value` is null, or a string that outlives the call.
unsafe fn accept(
    value: *const c_char,
    is_remote: c_int,
    set: impl FnOnce(&mut Options, &[u8]) -> Result<(), &'static str>,
) -> c_int {
    // SAFETY: the caller's promise.
    let value = if value.is_null() { c"" } else { unsafe { CStr::from_ptr(value) } }.to_bytes();
    let mut is_refused = false;
    survive(|| {
        if let Some(mut options) = try_lock(&OPTIONS)
            && let Err(form) = set(&mut options, value)
            && is_remote == 0
        {
            is_refused = true;
            let value = Printable::new(&value[..value.len().min(100)]);
            log::error(&format!("bad value \"{value}\". {form}."));
        }
    });
    -c_int::from(is_refused)
}
