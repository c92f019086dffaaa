//! Will the plugin find a monitor of its own version?

use super::findings::Findings;
use crate::terminal::{shown, shown_path};
use oomslurm::command;
use oomwatch::config::{Config, MONITOR_NAME};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

const WITHOUT: &str = "Kills are then reported only when a task exits.";

pub fn check(config: &Config, library: &Path, findings: &mut Findings) {
    let library = library.canonicalize().unwrap_or_else(|_| library.into());
    let Some(path) = config.monitor.path(|| library.clone()) else {
        return findings
            .note(format_args!("The monitor is switched off by monitor=none. {WITHOUT}"));
    };
    let name = shown_path(&path);
    if is_open_to_users(&path) {
        return findings.fail(format_args!(
            "The monitor {name} runs as root, and other users can change it. Only root should."
        ));
    }
    match version_of(&path) {
        Err(reason) => findings.fail(format_args!("The monitor {name} {reason}. {WITHOUT}")),
        Ok(version) if is_for(&library, &version) => {
            findings.ok(format_args!("The monitor {name} matches the plugin."));
        }
        Ok(version) => findings.fail(format_args!(
            "The monitor {name} has version {}, and the plugin another. {WITHOUT} \
             Install both from one build.",
            shown(version)
        )),
    }
}

fn is_open_to_users(path: &Path) -> bool {
    let trusted = [0, nix::unistd::geteuid().as_raw()];
    path.metadata().is_ok_and(|file| file.mode() & 0o002 != 0 || !trusted.contains(&file.uid()))
}

fn version_of(path: &Path) -> Result<String, String> {
    let finished = command::run(Command::new(path).arg("--version"), Duration::from_secs(10))
        .map_err(|error| format!("cannot be run: {error}"))?;
    let output = String::from_utf8_lossy(&finished.stdout);
    let version = output.trim().split_once(' ').filter(|(name, _)| *name == MONITOR_NAME);
    version.map(|(_, version)| version.into()).ok_or("is another program".into())
}

/// The library holds the version that it asks its monitor for.
fn is_for(library: &Path, version: &str) -> bool {
    let bytes = std::fs::read(library).unwrap_or_default();
    bytes.windows(version.len()).any(|window| window == version.as_bytes())
}
