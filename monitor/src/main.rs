//! The plugin starts this program, with a socket as its standard input.

#![forbid(unsafe_code)]

use oom_detect_monitor::{helper, launch, serve, sizing};
use oomwatch::config::MONITOR_NAME;
use oomwatch::protocol::{Channel, VERSION, relay_log, role};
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
        [program, role, version, label @ ..] => for_the_plugin(|channel| match role.to_str() {
            _ if version != VERSION => {
                let (program, version) = (program.display(), version.display());
                Err(io::Error::other(format!(
                    "{program} has version {VERSION}, and the plugin {version}"
                )))
            }
            Some(role::LAUNCH_MONITOR) => launch::run(channel, program, role::MONITOR, label),
            Some(role::LAUNCH_HELPER) => launch::run(channel, program, role::HELPER, label),
            Some(role::MONITOR) => serve::run(channel),
            Some(role::HELPER) => helper::run(channel),
            Some(role::SIZE) => sizing::submission::run(channel),
            _ => Err(io::ErrorKind::InvalidInput.into()),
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
