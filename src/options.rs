//! The options of `srun`, `sbatch` and `salloc`. Slurm calls back there, and again in slurmstepd.

use crate::sized_job;
use crate::slurm::submission::Submission;
use crate::slurm::{self, Spank, Value, log};
use oomparse::Printable;
use oomwatch::lock::try_lock;
use oomwatch::options::{self, Action, Options, Warning};
use oomwatch::request::{NO_SCRIPT_VARIABLE, PeakScope, REQUEUE_VARIABLE};
use oomwatch::threads::survive;
use std::ffi::{CStr, OsStr, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

static OPTIONS: Mutex<Options> = Mutex::new(Options {
    warning: None,
    action: None,
    retries: 0,
    retries_always: false,
    peak: None,
});
static ASKS_FOR_RETRY: AtomicBool = AtomicBool::new(false);
static HAS_A_RETRY_OPTION: AtomicBool = AtomicBool::new(false);

/// There `--export` drops a plugin's options, but never a variable that starts with `SLURM_`.
const EXPORT_DROPS_OPTIONS: bool = slurm::is_before(24, 5);

struct Definition {
    name: &'static CStr,
    value: Value,
    usage: &'static CStr,
    /// Carries it where `EXPORT_DROPS_OPTIONS`.
    variable: &'static CStr,
    /// An error is the right form.
    set: fn(&mut Options, &[u8]) -> Result<(), &'static str>,
    /// Runs in the user's command, when that has taken the option.
    on_submission: fn(Options),
}

const DEFINITIONS: [Definition; 4] = [
    Definition {
        name: c"oom-warn",
        value: Value::Required(c"PERCENT[:SIGNAL]"),
        usage: c"Warn, and send the tasks that signal, when the job holds that share of its memory limit",
        variable: c"SLURM_OOM_DETECT_WARN",
        set: |options, value| Warning::parse(value).map(|it| options.warning = Some(it)).ok_or(Warning::FORM),
        on_submission: |_| {},
    },
    Definition {
        name: c"oom-action",
        value: Value::Required(c"continue|stop"),
        usage: c"Whether a step goes on after one of its processes was killed for memory",
        variable: c"SLURM_OOM_DETECT_ACTION",
        set: |options, value| Action::parse(value).map(|it| options.action = Some(it)).ok_or(Action::FORM),
        on_submission: |_| {},
    },
    Definition {
        name: c"oom-retry",
        value: Value::Optional(c"[N][:always]"),
        usage: c"For sbatch: after a kill for memory, run again with more, up to N times (2 by default). With always, also if the script may have continued after the kill",
        variable: c"SLURM_OOM_DETECT_RETRY",
        set: |options, value| options::retries(value).map(|it| (options.retries, options.retries_always) = it).ok_or(options::RETRY_FORM),
        on_submission: prepare_a_retry,
    },
    Definition {
        name: c"oom-peak",
        value: Value::Optional(c"[no]"),
        usage: c"At the end, say how much memory the job held at most, and what to ask for next time",
        variable: c"SLURM_OOM_DETECT_PEAK",
        set: |options, value| options::peak(value).map(|it| options.peak = Some(it)).ok_or(options::PEAK_FORM),
        on_submission: |_| set_variable(PeakScope::VARIABLE.as_ref(), peak_scope().word().as_ref()),
    },
];

pub fn register(spank: &Spank) {
    for (index, option) in (0..).zip(&DEFINITIONS) {
        spank.register_option(option.name, option.value, option.usage, index, Some(on_option));
    }
}

/// Call it in slurmstepd's init. The options that Slurm has kept come after that, and win.
pub fn take_from_the_environment(spank: &Spank) {
    sized_job::plan(spank).into_iter().for_each(|plan| set_retries(plan.retries));
    for option in DEFINITIONS.iter().filter(|_| EXPORT_DROPS_OPTIONS) {
        if let Some(value) = spank.job_variable(option.variable) {
            let _ = take(option, value.as_bytes());
        }
    }
}

pub fn given() -> Options {
    try_lock(&OPTIONS).map_or(Options::default(), |options| *options)
}

/// For a forked task. It takes no lock, whose write would make the kernel copy a page.
pub fn asks_for_retry() -> bool {
    ASKS_FOR_RETRY.load(Ordering::Relaxed)
}

/// In the user's command.
pub fn has_a_retry_option() -> bool {
    HAS_A_RETRY_OPTION.load(Ordering::Relaxed)
}

fn set_retries(retries: u8) {
    try_lock(&OPTIONS).into_iter().for_each(|mut options| options.retries = retries);
    ASKS_FOR_RETRY.store(retries > 0, Ordering::Relaxed);
}

/// For `--oom-size`, when sbatch has read all options.
pub fn imply_retries(retries: u8, submission: &Submission) {
    if !has_a_retry_option() && retries > 0 {
        set_retries(retries);
        forget_the_submitting_job(submission.is_set("open-mode"));
    }
}

fn take(option: &Definition, value: &[u8]) -> Result<(), &'static str> {
    let Some(mut options) = try_lock(&OPTIONS) else { return Ok(()) };
    (option.set)(&mut options, value)?;
    ASKS_FOR_RETRY.store(options.retries > 0, Ordering::Relaxed);
    Ok(())
}

/// A bad value is refused at submission, with the right form. In slurmstepd a refusal could fail the step.
unsafe extern "C" fn on_option(index: c_int, value: *const c_char, is_remote: c_int) -> c_int {
    // SAFETY: Slurm passes null, or a string that outlives the call.
    let value = if value.is_null() { c"" } else { unsafe { CStr::from_ptr(value) } }.to_bytes();
    let mut is_refused = false;
    survive(|| {
        let option = &DEFINITIONS[index as usize];
        match take(option, value) {
            _ if is_remote != 0 => {}
            Ok(()) => {
                if EXPORT_DROPS_OPTIONS {
                    set_variable(
                        OsStr::from_bytes(option.variable.to_bytes()),
                        OsStr::from_bytes(value),
                    );
                }
                (option.on_submission)(given());
            }
            Err(form) => {
                is_refused = true;
                let value = Printable::new(&value[..value.len().min(100)]);
                log::error(&format!("bad value \"{value}\". {form}."));
            }
        }
    });
    -c_int::from(is_refused)
}

pub fn set_variable(name: &OsStr, value: &OsStr) {
    // SAFETY: Slurm's commands have one thread while they read their options.
    unsafe { std::env::set_var(name, value) };
}

pub fn remove_variable(name: &str) {
    // SAFETY: the same.
    unsafe { std::env::remove_var(name) };
}

pub fn is_run_by(program: &str) -> bool {
    std::env::current_exe().is_ok_and(|path| path.ends_with(program))
}

pub fn makes_a_job() -> bool {
    is_run_by("sbatch") || is_run_by("salloc") || is_a_lone_srun()
}

/// An srun inside a job inherits that job's options.
fn is_a_lone_srun() -> bool {
    is_run_by("srun") && std::env::var_os("SLURM_JOB_ID").is_none()
}

fn prepare_a_retry(options: Options) {
    HAS_A_RETRY_OPTION.store(true, Ordering::Relaxed);
    if options.retries == 0 {
        return;
    }
    if is_run_by("salloc") || is_a_lone_srun() {
        log::error("--oom-retry only stops the step here. Only a job from sbatch can run again.");
        set_variable(NO_SCRIPT_VARIABLE.as_ref(), "1".as_ref());
    } else if is_run_by("sbatch") {
        forget_the_submitting_job(false);
    }
}

/// A retry must know the job's own variables. sbatch sets that of `--open-mode` when it has read all options.
fn forget_the_submitting_job(has_its_own_open_mode: bool) {
    let open_mode = (!has_its_own_open_mode).then_some("SLURM_OPEN_MODE");
    [NO_SCRIPT_VARIABLE, REQUEUE_VARIABLE].into_iter().chain(open_mode).for_each(remove_variable);
}

/// Passes on whether the job may be requeued. Otherwise each job would have to ask the controller at its start.
pub fn after_all_options() {
    let Some(submission) = asks_for_retry().then(Submission::find).flatten() else { return };
    match submission.get("requeue").as_deref() {
        Some("requeue") => set_variable(REQUEUE_VARIABLE.as_ref(), "1".as_ref()),
        Some("no-requeue") => set_variable(REQUEUE_VARIABLE.as_ref(), "0".as_ref()),
        _ => {}
    }
}

fn peak_scope() -> PeakScope {
    let is_in_a_script =
        std::env::var(PeakScope::VARIABLE).is_ok_and(|it| it == PeakScope::Script.word());
    // Slurm calls back for an inherited option just as for a typed one.
    let is_typed = || std::env::args_os().any(|it| it.as_bytes().starts_with(b"--oom-p"));
    let is_inherited = is_run_by("srun") && is_in_a_script && !is_typed();
    match (is_a_lone_srun(), is_run_by("sbatch") || is_inherited) {
        (true, _) => PeakScope::WholeJob,
        (false, true) => PeakScope::Script,
        (false, false) => PeakScope::OneStep,
    }
}
