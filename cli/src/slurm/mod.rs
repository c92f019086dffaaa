//! Slurm, as its files and its commands show it.

pub mod accounting;
pub mod conf;
pub mod controller;
pub mod note;
pub mod output;
pub mod plugstack;

use crate::child;
use crate::terminal::shown;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

/// Before it, the plugin refuses the argument `epilog`.
pub const EPILOG_FROM: &str = "22.05";

/// Runs Slurm's commands. No shell is involved.
pub struct Commands {
    /// `None` keeps our own.
    search_path: Option<String>,
    limit: Duration,
}

impl Commands {
    pub fn on_the_path(limit: Duration) -> Self {
        Self { search_path: None, limit }
    }

    pub fn in_folder(folder: Option<&Path>, limit: Duration) -> Self {
        Self { search_path: Some(oomwatch::step::search_path(folder)), limit }
    }

    /// Its output, or a message that names it and the cause. Times come as seconds since 1970.
    pub fn run(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let mut command = Command::new(program);
        command.args(arguments).env("SLURM_TIME_FORMAT", "%s");
        command.envs(self.search_path.iter().map(|path| ("PATH", path)));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        self.output(&mut command).map_err(|error| format!("{program}: {error}"))
    }

    /// False too if the program does not say.
    pub fn is_from(&self, program: &str, release: &str) -> bool {
        let version = self.run(program, &["--version"]).unwrap_or_default();
        version.split(' ').nth(1).is_some_and(|number| number >= release)
    }

    fn output(&self, command: &mut Command) -> io::Result<String> {
        let mut child = command.spawn()?;
        let stderr = child.stderr.take();
        let (output, status) = child::finish(child, self.limit)?;
        if status.success() {
            return Ok(String::from_utf8_lossy(&output).into());
        }
        let mut complaints = Vec::new();
        stderr.map(|mut stderr| stderr.read_to_end(&mut complaints)).transpose()?;
        let last = complaints.trim_ascii().rsplit(|&byte| byte == b'\n').next();
        let last = last.filter(|line| !line.is_empty());
        Err(io::Error::other(last.map_or(status.to_string(), shown)))
    }
}

/// A size as Slurm prints it, such as `300M` or `1.50G`. A plain number is in MiB.
pub fn megabytes(text: &str) -> Option<u64> {
    let units = [("K", -10), ("M", 0), ("G", 10), ("T", 20), ("P", 30), ("", 0)];
    let (number, power) =
        units.iter().find_map(|&(unit, n)| Some((text.strip_suffix(unit)?, n)))?;
    let number = number.parse::<f64>().ok().filter(|it| it.is_finite() && *it >= 0.0)?;
    Some((number * 2f64.powi(power)).round() as u64)
}

/// The same, as an option takes it.
pub fn size(mb: u64) -> String {
    if mb.is_multiple_of(1024) && mb > 0 { format!("{}G", mb / 1024) } else { format!("{mb}M") }
}

/// Whether it is one job's id, such as `12`, `10_2` or `12+1`, and so can be no option.
pub fn is_job_id(text: &str) -> bool {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    text.splitn(2, ['_', '+']).all(is_number)
}
