//! `oom-detect run`: the reports, the peak and the retry around one command, with no plugin and no root.
//!
//! It lives inside the job, and is charged to it. So it reads and allocates only while `guard` finds room.

mod guard;
mod kills;
mod place;
mod relay;
mod retry;
mod size;
mod tasks;
mod victim;
mod watch;
mod wrapped;

pub use size::SERIES;

use crate::args;
use crate::terminal::{shown, warn};
use oomreport::Line;
use oomwatch::options::{Options, USUAL_RETRIES};
use relay::Relay;
use size::Sizing;
use std::io::{self, ErrorKind, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use watch::Watch;
use wrapped::{Signals, Wrapped};

pub fn run(args: &args::Run) -> ! {
    let place = place::Place::find().unwrap_or_else(|reason| cannot_watch(args, reason));
    let history = Sizing::choose(args, &place);
    let implied = if history.is_some() && place.slurm.is_some() { USUAL_RETRIES } else { 0 };
    let (retries, retries_always) = args.retry().unwrap_or((implied, false));
    let options = Options {
        warning: args.warn,
        action: args.action,
        retries,
        retries_always,
        peak: args.peak,
    };
    let signals = Signals::block().unwrap_or_else(|error| cannot_watch(args, &error.to_string()));
    let relay = Relay::start().unwrap_or_else(|error| {
        signals.unblock();
        cannot_watch(args, &error.to_string())
    });
    let watch = Watch::new(place, options, history.map(|it| Sizing::start(it, args)), &relay);
    let mut wrapped = Wrapped::spawn(&args.command, signals, relay)
        .unwrap_or_else(|it| does_not_start(args, &it));
    // A fault of ours must not end the command.
    let _ = catch_unwind(AssertUnwindSafe(|| watch.follow(&mut wrapped)));
    wrapped.exit_alike()
}

fn cannot_watch(args: &args::Run, reason: &str) -> ! {
    warn(format_args!("The command runs unwatched, because {reason}."));
    does_not_start(args, &wrapped::exec(&args.command))
}

/// With a shell's exit codes.
fn does_not_start(args: &args::Run, error: &io::Error) -> ! {
    warn(format_args!("cannot run {}: {error}", shown(args.command[0].as_encoded_bytes())));
    std::process::exit(if error.kind() == ErrorKind::NotFound { 127 } else { 126 })
}

/// In one write, so that the command's own output does not split a line.
fn say(lines: impl IntoIterator<Item = Line>) {
    let text = String::from_iter(lines.into_iter().map(|line| line.text + "\n"));
    let _ = io::stderr().write_all(text.as_bytes());
}
