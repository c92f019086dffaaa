//! The arguments in plugstack.conf. The hooks, the monitor and `oom-detect doctor` all read them here.

use crate::options::{Action, MOST_RETRIES};
use oomparse::Printable;
use oomreport::Size;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const DEFAULT_OOMKILLED: &str = "/proc/oomkilled";
pub const DEFAULT_DEVICE_SOCKET: &str = "/run/oom-detect/devices.sock";
/// The monitor's file, which the plugin looks for beside its own.
pub const MONITOR_NAME: &str = "oom-detect-monitor";
/// The name of the job of `oom-detect doctor --try`.
pub const TRIAL_JOB_NAME: &str = "oom-detect-try";
const MAX_HELP_BYTES: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub do_syslog: bool,
    pub record: Option<PathBuf>,
    pub peaks: Option<PathBuf>,
    pub max_reports: u64,
    pub sources: Sources,
    pub oomkilled: PathBuf,
    pub devices: Option<PathBuf>,
    pub monitor: MonitorChoice,
    /// The longest pause between samples. `None` takes no samples.
    pub sample: Option<Duration>,
    pub site: Site,
}

/// What the site allows and offers, for the advice and the actions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub max_mem_kb: Option<u64>,
    pub help: Option<String>,
    pub action: Action,
    /// Its Epilog runs `oom-detect epilog`.
    pub has_epilog: bool,
    max_retries: Option<u8>,
    /// Batch jobs are told their peak, unless they say no.
    pub tells_peak: bool,
    /// What slurm.conf allows a job on this node, and per CPU, if that has been read.
    pub allowed_kb: Option<u64>,
    pub allowed_per_cpu_kb: Option<u64>,
    /// slurm.conf has been read, and has proctrack/cgroup.
    pub tracks_by_cgroup: bool,
}

impl Site {
    pub fn max_retries(&self) -> u8 {
        self.max_retries.unwrap_or(if self.has_epilog { MOST_RETRIES } else { 0 })
    }

    pub fn ceiling_kb(&self) -> Option<u64> {
        self.max_mem_kb.into_iter().chain(self.allowed_kb).min()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MonitorChoice {
    BesideThePlugin,
    At(PathBuf),
    None,
}

impl MonitorChoice {
    /// `plugin` gives the library's real file, not a link to it.
    pub fn path(&self, plugin: impl FnOnce() -> PathBuf) -> Option<PathBuf> {
        match self {
            Self::BesideThePlugin => Some(plugin().with_file_name(MONITOR_NAME)),
            Self::At(path) => Some(path.clone()),
            Self::None => None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sources {
    pub oomkilled: bool,
    pub kmsg: bool,
    pub counters: bool,
}

impl Config {
    /// Also returns a complaint for each bad argument. The others still apply.
    pub fn parse<'a>(arguments: impl Iterator<Item = &'a [u8]>, node: &str) -> (Self, Vec<String>) {
        let mut config = Self {
            do_syslog: false,
            record: None,
            max_reports: 8,
            sources: Sources { oomkilled: true, kmsg: true, counters: true },
            oomkilled: DEFAULT_OOMKILLED.into(),
            devices: None,
            monitor: MonitorChoice::BesideThePlugin,
            sample: Some(Duration::from_secs(30)),
            peaks: None,
            site: Site::default(),
        };
        let complaints = arguments.filter_map(|argument| {
            let reason = config.apply(argument, node).err()?;
            Some(format!("bad argument \"{}\": {reason}", Printable::new(argument)))
        });
        let complaints = complaints.collect();
        (config, complaints)
    }

    fn apply(&mut self, argument: &[u8], node: &str) -> Result<(), &'static str> {
        let mut parts = argument.splitn(2, |&byte| byte == b'=');
        match (parts.next().unwrap_or_default(), parts.next()) {
            (b"do_syslog", None) => self.do_syslog = true,
            (b"epilog", None) => self.site.has_epilog = true,
            (b"peak", None) => self.site.tells_peak = true,
            (b"do_syslog" | b"epilog" | b"peak", Some(_)) => return Err("it takes no value"),
            (b"action", Some(word)) => {
                self.site.action = Action::parse(word).ok_or("it takes continue or stop")?;
            }
            (b"devices", None) => self.devices = Some(DEFAULT_DEVICE_SOCKET.into()),
            (b"devices", Some(path)) => self.devices = Some(absolute(path)?),
            (b"record", Some(path)) => self.record = Some(absolute(&with_node(path, node))?),
            (b"peaks", Some(path)) => self.peaks = Some(absolute(&with_node(path, node))?),
            (b"max_retries", Some(count)) => {
                let count = str::from_utf8(count).ok().and_then(|count| count.parse().ok());
                let count = count.filter(|&count| count <= MOST_RETRIES);
                self.site.max_retries = Some(count.ok_or("it takes a whole number from 0 to 10")?);
            }
            (b"oomkilled", Some(path)) => self.oomkilled = absolute(path)?,
            (b"monitor", Some(b"none")) => self.monitor = MonitorChoice::None,
            (b"monitor", Some(path)) => self.monitor = MonitorChoice::At(absolute(path)?),
            (b"max_reports", Some(count)) => {
                let count = str::from_utf8(count).ok().and_then(|count| count.parse().ok());
                self.max_reports = count.ok_or("it takes a whole number, 0 or more")?;
            }
            (b"sources", Some(list)) => self.set_sources(list)?,
            (b"sample", Some(seconds)) => {
                let seconds = str::from_utf8(seconds).ok().and_then(|it| it.parse::<f64>().ok());
                let seconds = seconds.filter(|it| *it == 0.0 || (0.02..=86_400.0).contains(it));
                let seconds = seconds.ok_or("it takes 0, or seconds from 0.02 to 86400")?;
                self.sample = (seconds > 0.0).then(|| Duration::from_secs_f64(seconds));
            }
            (b"max_mem", Some(size)) => {
                let size = str::from_utf8(size).ok().and_then(|size| Size::parse(size, 1 << 20));
                let kb = size.map(Size::as_kb).filter(|&kb| kb >= 1024);
                self.site.max_mem_kb =
                    Some(kb.ok_or("it takes a size as --mem does, such as 4000M or 250G")?);
            }
            (b"help", Some(address)) if (1..=MAX_HELP_BYTES).contains(&address.len()) => {
                self.site.help = Some(Printable::new(address).to_string());
            }
            (b"help", Some(_)) => return Err("it takes an address of at most 300 bytes"),
            (
                b"record" | b"oomkilled" | b"max_reports" | b"sources" | b"monitor" | b"sample"
                | b"max_mem" | b"help" | b"action" | b"max_retries" | b"peaks",
                None,
            ) => {
                return Err("it needs a value, after =");
            }
            _ => {
                return Err(
                    "known are do_syslog, record=, max_reports=, sources=, oomkilled=, devices, monitor=, \
                     sample=, max_mem=, help=, action=, max_retries=, epilog, peak, peaks=",
                );
            }
        }
        Ok(())
    }

    /// A misspelt name spoils the whole list: running on fewer sources than meant could miss kills.
    fn set_sources(&mut self, list: &[u8]) -> Result<(), &'static str> {
        let mut sources = Sources::default();
        for name in list.split(|&byte| byte == b',') {
            match name {
                b"oomkilled" => sources.oomkilled = true,
                b"kmsg" => sources.kmsg = true,
                b"counters" => sources.counters = true,
                _ => return Err("it takes any of oomkilled,kmsg,counters"),
            }
        }
        self.sources = sources;
        Ok(())
    }
}

/// slurmstepd's working directory is no place that an admin means.
fn absolute(path: &[u8]) -> Result<PathBuf, &'static str> {
    let is_file = !path.ends_with(b"/");
    let path = Path::new(OsStr::from_bytes(path));
    (path.is_absolute() && is_file).then(|| path.into()).ok_or("it takes a file's absolute path")
}

fn with_node(mut path: &[u8], node: &str) -> Vec<u8> {
    let mut expanded = Vec::new();
    loop {
        let piece;
        (piece, path) = match path {
            [b'%', b'n', rest @ ..] => (node.as_bytes(), rest),
            [_, ..] => path.split_at(1),
            [] => return expanded,
        };
        expanded.extend_from_slice(piece);
    }
}
