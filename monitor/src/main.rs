//! Watches one step, from outside the job's cgroups. The plugin starts it, with a socket as its
//! standard input. `docs/architecture.md` shows how the two work together.

#![deny(unsafe_code)]

mod launch;
mod notifier;
mod prefix;
mod retry_notice;
mod serve;
mod stderr;
mod sync;
mod wakeups;
mod writer;

use oomwatch::protocol::{Channel, FromMonitor, MONITOR_NAME, VERSION};
use oomwatch::{log, threads};
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().collect();
    match &arguments[..] {
        [_, option] if option == "--version" => {
            let _ = writeln!(io::stdout(), "{MONITOR_NAME} {VERSION}");
            ExitCode::SUCCESS
        }
        // These places never change, so that any monitor can tell any plugin that they do not match.
        [program, stage, version, rest @ ..] => for_the_plugin(|channel| {
            if version != VERSION {
                let (program, version) = (program.display(), version.display());
                let reason = format!("{program} has version {VERSION}, and the plugin {version}");
                Err(io::Error::other(reason))
            } else if stage == launch::SECOND_STAGE {
                serve::run(channel)
            } else {
                launch::run(channel, program, rest)
            }
        }),
        _ => {
            let _ =
                writeln!(io::stderr(), "The plugin starts this program. See spank-oom-detect(8).");
            ExitCode::from(2)
        }
    }
}

/// However `work` ends, its last messages go to slurmd's log.
fn for_the_plugin(work: impl FnOnce(&Channel) -> io::Result<()>) -> ExitCode {
    let Ok(channel) = io::stdin().as_fd().try_clone_to_owned().map(Channel::from) else {
        return ExitCode::FAILURE;
    };
    let mut status = ExitCode::FAILURE;
    threads::survive(|| match work(&channel) {
        Ok(()) => status = ExitCode::SUCCESS,
        Err(error) => log::info(&format!("the monitor cannot run: {error}")),
    });
    relay_log(&channel);
    status
}

/// Returns whether everything was sent. The socket fills up while no hook reads it.
fn relay_log(channel: &Channel) -> bool {
    log::deliver(|entry| channel.send(&FromMonitor::Log { entry: entry.clone() }, &[]).is_ok())
}
