//! What the library exports. Outside slurmstepd, it only adds its options, and applies `--oom-size`.

use crate::slurm::{SLURM_VERSION, Spank, log, spank_t};
use crate::{options, retried_job, session, sized_job};
use oomwatch::threads::survive;
use std::ffi::{CStr, c_char, c_int};

#[unsafe(export_name = "plugin_name")]
static NAME: [u8; 11] = *b"oom-detect\0";
#[unsafe(export_name = "plugin_type")]
static TYPE: [u8; 6] = *b"spank\0";
#[unsafe(export_name = "plugin_version")]
static SLURM_RELEASE: u32 = SLURM_VERSION;
#[unsafe(export_name = "spank_plugin_version")]
static VERSION: u32 = 1;

/// Runs a hook, in slurmstepd only. The result is always 0, since a failure can drain the node.
fn run(handle: spank_t, hook: impl FnOnce(&Spank)) -> c_int {
    // SAFETY: Slurm passed the handle to the running hook, and `spank` ends with that call.
    let spank = unsafe { Spank::new(handle) };
    if spank.is_remote() {
        if !survive(|| hook(&spank)) {
            survive(session::recover_from_a_lost_call);
        }
        oomwatch::log::deliver(|entry| {
            log::write(entry);
            true
        });
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_init(
    handle: spank_t,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    // SAFETY: Slurm passed the handle to this hook.
    let spank = unsafe { Spank::new(handle) };
    options::register(&spank);
    sized_job::register(&spank);
    // SAFETY: Slurm passed them to this hook.
    run(handle, |spank| session::init(spank, unsafe { arguments(argc, argv) }))
}

/// # Safety
/// `argv` is null, or has `argc` strings, as Slurm passes them from plugstack.conf.
unsafe fn arguments(argc: c_int, argv: *const *const c_char) -> Vec<Vec<u8>> {
    let count = if argv.is_null() { 0 } else { argc.try_into().unwrap_or(0) };
    // SAFETY: the caller has promised that.
    (0..count)
        .map(|index| unsafe { CStr::from_ptr(*argv.add(index)) }.to_bytes().to_vec())
        .collect()
}

/// In `sbatch`, all options have been read by now.
#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_init_post_opt(
    handle: spank_t,
    argc: c_int,
    argv: *const *const c_char,
) -> c_int {
    // SAFETY: Slurm passed the handle to this hook.
    if !unsafe { Spank::new(handle) }.is_remote() {
        // SAFETY: Slurm passed them to this hook.
        survive(|| sized_job::after_all_options(unsafe { arguments(argc, argv) }));
        survive(options::after_all_options);
    }
    0
}

/// This runs in the task's own process, just before its exec.
#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_task_init(
    handle: spank_t,
    _: c_int,
    _: *const *const c_char,
) -> c_int {
    if options::asks_for_retry() {
        // SAFETY: Slurm passed the handle to this hook.
        let spank = unsafe { Spank::new(handle) };
        survive(|| retried_job::prepare_the_script(&spank));
    }
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_task_post_fork(
    handle: spank_t,
    _: c_int,
    _: *const *const c_char,
) -> c_int {
    run(handle, session::task_post_fork)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_task_exit(
    handle: spank_t,
    _: c_int,
    _: *const *const c_char,
) -> c_int {
    run(handle, session::task_exit)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_exit(handle: spank_t, _: c_int, _: *const *const c_char) -> c_int {
    run(handle, |_| session::exit())
}
