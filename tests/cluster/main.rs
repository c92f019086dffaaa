//! The plugin under real Slurm and a real kernel, in a virtual machine that all scenes share.
//!
//! `CELL` picks the Slurm release and the cgroup version: see `boot`.

#![allow(unexpected_cfgs, reason = "`inventory` names systems that this Rust does not know")]

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use std::time::Instant;

/// A scene: its script for the guest (see `guest/helpers`), and what must then be true.
///
/// With `from = "24.11"`, the cells of older releases count it as skipped, and with `when = …` those where that is false.
macro_rules! scene {
    ($name:ident, when = $can_run:expr, seconds = $seconds:literal, $script:expr, |$run:ident| $checks:expr) => {
        inventory::submit!(crate::Scene {
            name: concat!(module_path!(), "::", stringify!($name)),
            condition: stringify!($can_run),
            can_run: || $can_run,
            play: || {
                let $run = crate::guest::run(AsRef::<str>::as_ref(&$script), $seconds);
                $checks;
            },
        });
    };
    ($name:ident, when = $can_run:expr, $($rest:tt)+) => {
        scene!($name, when = $can_run, seconds = 120, $($rest)+);
    };
    ($name:ident, from = $release:literal, $($rest:tt)+) => {
        scene!($name, when = $crate::guest::is_from($release), $($rest)+);
    };
    ($name:ident, $($rest:tt)+) => {
        scene!($name, when = true, $($rest)+);
    };
}

mod guest;
mod judge;
mod peak_jobs;

mod scenes {
    mod advice;
    mod alerts;
    mod attribution;
    mod classic;
    mod commands;
    mod devices;
    mod doctor;
    mod faults;
    mod harm;
    mod monitor;
    mod outputs;
    mod package;
    mod peak;
    mod programs;
    mod real_jobs;
    mod retry;
    mod run;
    mod sites;
    mod size;
    mod soak;
    mod stop;
    mod with_accounting;
    mod workflows;
}

struct Scene {
    name: &'static str,
    condition: &'static str,
    can_run: fn() -> bool,
    play: fn(),
}
inventory::collect!(Scene);

fn play(scene: &Scene) -> Result<Completion, Failed> {
    if !(scene.can_run)() {
        return Ok(Completion::ignored_with(format!("needs {}", scene.condition)));
    }
    let start = Instant::now();
    let outcome = std::panic::catch_unwind(scene.play);
    let transcript = guest::take_transcript();
    eprint!("({:.0} s) ", start.elapsed().as_secs_f64());
    if outcome.is_err() {
        eprintln!("\n{transcript}");
        return Err("see its transcript above".into());
    }
    Ok(Completion::Completed)
}

/// The standard harness cannot skip a test once it has started, and so would count it as passed.
fn main() -> std::process::ExitCode {
    let mut arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    if !(arguments.ignored || arguments.include_ignored || arguments.list) {
        println!("The scenes need the virtual cluster, and are left out: run `make test`.");
    }
    let mut scenes: Vec<&Scene> = inventory::iter::<Scene>().collect();
    // A guest takes long to boot, so one run can have several filters, with commas between them.
    if let Some(filters) = arguments.filter.take_if(|it| it.contains(',')) {
        scenes.retain(|scene| filters.split(',').any(|filter| scene.name.contains(filter)));
    }
    scenes.sort_by_key(|scene| scene.name);
    let trial = |scene: &'static Scene| {
        let name = scene.name.trim_start_matches("cluster::");
        Trial::ignorable_test(name, || play(scene)).with_ignored_flag(true)
    };
    libtest_mimic::run(&arguments, scenes.into_iter().map(trial).collect()).exit_code()
}
