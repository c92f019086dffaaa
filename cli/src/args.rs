//! The command line.

use crate::filter::Filter;
use crate::terminal::shown;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use clap::{Parser, Subcommand, ValueEnum};
use oomreport::Size;
use oomslurm::{JobSelection, split_list};
use oomwatch::options::{self, Action, Warning};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Explains the kills of Linux's OOM killer, in Slurm jobs and elsewhere
#[derive(Debug, Parser)]
#[command(
    name = "oom-detect",
    version,
    after_help = "\
Examples:
  oom-detect run python3 train.py       how much memory does it need?
  oom-detect size train --default 8G    what did its earlier runs need?
  oom-detect job 4711                   did that job run out of memory?
  oom-detect explain slurm-4711.out     what does this output or log show?
  oom-detect summary /var/log/kern.log  who ran out of memory, and how often
  oom-detect peaks /var/log/oom-detect  who asks for much more than they hold
  oom-detect doctor                     is the plugin set up?

Exit codes:
  0  done, whether or not there were kills
  1  an input, a device family or a check failed, and is named
  2  the command line is wrong"
)]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
}

impl Args {
    /// People type `oom-detect 4711`, or `oom-detect slurm-4711.out`.
    pub fn parse_with_hints() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            let word = std::env::args_os().nth(1).unwrap_or_default();
            let command = match word.to_str().and_then(JobSelection::parse) {
                Some(_) => Some("job"),
                None => Path::new(&word).is_file().then_some("explain"),
            };
            if let Some(command) = command.filter(|_| error.kind() == ErrorKind::InvalidSubcommand)
            {
                let tip = format!("try: oom-detect {command} {}", shown(word.as_encoded_bytes()));
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip.into()]));
            }
            error.exit()
        })
    }
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run a command, report its kills for memory, and tell its peak. This needs no plugin and no root
    ///
    /// The command keeps its input, output, terminal and signals, and the exit status is the command's.
    #[command(after_help = "\
Examples:
  oom-detect run python3 train.py
  srun -n4 oom-detect run --warn=90:USR1 ./solver

Example, as the first line of a batch script:
  #!/usr/bin/env -S oom-detect run --retry=always bash")]
    Run(Run),
    /// Print the memory that a job's earlier runs needed, as --mem takes it
    ///
    /// It learns from the runs that had this key in `sbatch --oom-size` or `oom-detect run --size`.
    #[command(after_help = "\
Examples:
  oom-detect size align
  sbatch --mem=$(oom-detect size align --default 8G) align.sh
  oom-detect size align --input reads.fq --json
  oom-detect size align --forget")]
    Size(LearntSize),
    /// Say whether a job ran out of memory, and what to ask for, from its output and Slurm's accounting
    ///
    /// It gives the report in the job's output, or else the note in the accounting, or else the
    /// steps' states. In JSON, "oom" is true, false, or null if that cannot be known.
    #[command(after_help = "\
Examples:
  oom-detect job
  oom-detect job 4711 10_2
  oom-detect job --json 10")]
    Job(Job),
    /// Say what a job's output, seff or sacct shows, or report each kill in kernel logs or record files
    ///
    /// A log can come from /dev/kmsg, dmesg, journalctl or syslog, from one host or many. It can be
    /// quoted, wrapped, cut off or filtered. A kill whose log lacks what a filter asks about is left
    /// out, and counted in a warning.
    #[command(after_help = "\
Examples:
  oom-detect explain slurm-4711.out
  seff 4711 | oom-detect explain -
  oom-detect explain --job 4711 /var/log/kern.log*
  journalctl -a _TRANSPORT=kernel -o short-iso | oom-detect explain --since 7d -
  oom-detect explain --json --user alice /var/log/oom-detect/kills.jsonl")]
    Explain(Explain),
    /// Count kills and jobs by user, job, program, node or cause
    #[command(after_help = "\
Examples:
  oom-detect summary --since 7d /var/log/oom-detect/kills.jsonl*
  oom-detect summary --by user,program --node 'node[1-4]' /var/log/syslog
  oom-detect summary --format html /var/log/oom-detect/kills.jsonl* >week.html")]
    Summary(Summary),
    /// Compare the memory that jobs asked for with the most that they held
    ///
    /// It reads the files that the plugin's argument peaks= writes, or your own history of --oom-size. The rows with the most unused GiB-hours come first.
    #[command(after_help = "\
Examples:
  oom-detect peaks
  oom-detect peaks --since now-30days /var/log/oom-detect/peaks.jsonl*
  oom-detect peaks --by user,name --user alice /shared/oom
  oom-detect peaks --format html /shared/oom >month.html")]
    Peaks(Peaks),
    /// Check the plugin's setup on this node, and say what users will get
    ///
    /// Run it as root on a compute node.
    #[command(after_help = "\
Examples:
  sudo oom-detect doctor
  sudo oom-detect doctor --try
  oom-detect doctor --json --conf /etc/slurm/slurm.conf")]
    Doctor(Doctor),
    /// Show the memory and health of this node's accelerators
    #[command(after_help = "\
Examples:
  oom-detect devices
  oom-detect devices --json --timeout 30")]
    Devices(Devices),
    /// For Slurm's Epilog: leave a note on a job that had a kill, in Slurm's accounting
    ///
    /// It always exits with 0, within 45 seconds.
    #[command(
        after_help = "Example, as a line of the site's Epilog:\n  /usr/bin/oom-detect epilog"
    )]
    Epilog,
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  source <(oom-detect completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Prints the man page, for the packages.
    #[command(hide = true)]
    Manual,
}

/// Under this name, clap takes a list as the value of one argument.
type JobIds = Vec<JobSelection>;

/// A step stands for its job.
fn parse_job_ids(text: &str) -> Result<JobIds, &'static str> {
    split_list(text)
        .map(JobSelection::parse)
        .collect::<Option<_>>()
        .ok_or("give a job's id as Slurm prints it, such as 4711, 10_2, 10_[1-4] or 12+1")
}

/// The plugin's options have the same forms.
fn like_the_plugins<T>(value: Option<T>, form: &str) -> Result<T, String> {
    value.ok_or_else(|| form.replace("--oom-", "--"))
}

#[derive(Debug, clap::Args)]
pub struct Run {
    /// Warn, and send the command that signal, when the job holds that share of its memory limit
    #[arg(long, value_name = "PERCENT[:SIGNAL]", value_parser = |it: &str| like_the_plugins(Warning::parse(it.as_bytes()), Warning::FORM))]
    pub warn: Option<Warning>,
    /// Whether the command goes on after one of its processes was killed for memory [default: continue, and stop for a retry]
    #[arg(long, value_name = "continue|stop", value_parser = |it: &str| like_the_plugins(Action::parse(it.as_bytes()), Action::FORM))]
    pub action: Option<Action>,
    /// Requeue the batch job with more memory after a kill, up to N times (2 by default). With =always or =N:always, also if the victim was not the command itself
    #[arg(long, value_name = "N:always", num_args = 0..=1, require_equals = true, default_missing_value = "",
        value_parser = |it: &str| like_the_plugins(options::retries(it.as_bytes()), options::RETRY_FORM))]
    retry: Option<(u8, bool)>,
    #[arg(long = "retry:always", hide = true, conflicts_with = "retry")]
    retry_always: bool,
    /// Add this run to your history, from which `oom-detect size` learns. The key is the job's name by default. In a batch job, it implies --retry
    #[arg(long, value_name = "KEY", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    pub size: Option<OsString>,
    /// For --size: the size of this run's input, or the file or folder that holds it
    #[arg(long, value_name = "SIZE|PATH", requires = "size")]
    pub input: Option<OsString>,
    /// With no, do not tell the peak
    #[arg(long, value_name = "no", num_args = 0..=1, require_equals = true, default_missing_value = "",
        value_parser = |it: &str| like_the_plugins(options::peak(it.as_bytes()), options::PEAK_FORM))]
    pub peak: Option<bool>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

impl Run {
    /// How often, and whether always.
    pub fn retry(&self) -> Option<(u8, bool)> {
        if self.retry_always { options::retries(b"always") } else { self.retry }
    }
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let mb = Size::parse_mb(text).filter(|&mb| mb > 0 || text == "0");
    mb.and_then(|mb| mb.checked_mul(1024))
        .ok_or("give a size as --mem takes it, such as 500M or 4G")
}

#[derive(Debug, clap::Args)]
pub struct LearntSize {
    /// The key of `sbatch --oom-size` or of `oom-detect run --size`
    pub key: OsString,
    /// Your own request. It is printed until a size is learnt, and a retry goes back to it
    #[arg(long = "default", value_name = "SIZE", value_parser = parse_size)]
    pub default_kb: Option<u64>,
    /// The size of the next run's input, or the file or folder that holds it
    #[arg(long, value_name = "SIZE|PATH")]
    pub input: Option<OsString>,
    /// Print one JSON object, with the size's basis
    #[arg(long)]
    pub json: bool,
    /// Delete the key's history
    #[arg(long, conflicts_with_all = ["default_kb", "input", "json"])]
    pub forget: bool,
}

#[derive(Debug, clap::Args)]
pub struct Job {
    /// Print one JSON object per job
    #[arg(long)]
    pub json: bool,
    /// As Slurm prints them: 4711, 10_2, 10_[1-4] or '4711;CLUSTER'. An array's own id stands for all of its elements
    /// [default: your jobs of the last 7 days that ran out of memory]
    #[arg(value_name = "ID", value_parser = parse_job_ids)]
    pub ids: Vec<JobIds>,
}

#[derive(Debug, clap::Args)]
pub struct Inputs {
    /// A job's output, logs, record files or folders of them, also compressed; - is standard input [default: this node's log]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Debug, clap::Args)]
pub struct Explain {
    /// JSON is the record, one line per victim. HTML is one page, with charts
    #[arg(long, value_enum, default_value_t = ReportFormat::Text)]
    pub format: ReportFormat,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    #[command(flatten)]
    pub inputs: Inputs,
}

#[derive(Debug, clap::Args)]
pub struct Summary {
    /// What to count by, such as user,program. The HTML page has its own keys
    #[arg(long, value_enum, value_delimiter = ',', default_value = "user")]
    pub by: Vec<By>,
    /// JSON is one object per row. Prometheus is for node_exporter. HTML is one page, with charts
    #[arg(long, value_enum, default_value_t = SummaryFormat::Text)]
    pub format: SummaryFormat,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    #[command(flatten)]
    pub inputs: Inputs,
}

#[derive(Debug, clap::Args)]
pub struct Peaks {
    /// What to sum by, such as user,name. The HTML page has its own keys [default: user, and name for your own history]
    #[arg(long, value_enum, value_delimiter = ',')]
    pub by: Vec<PeaksBy>,
    /// JSON is one object per row. Prometheus is for node_exporter. HTML is one page, with charts
    #[arg(long, value_enum, default_value_t = SummaryFormat::Text)]
    pub format: SummaryFormat,
    /// The same as --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
    /// Files of peaks or folders of them, also compressed; - is standard input [default: your own history]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
    #[command(flatten)]
    pub filter: Filter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum PeaksBy {
    User,
    Account,
    Partition,
    /// The job's name
    #[value(alias = "job-name", alias = "job_name")]
    Name,
    Job,
    Node,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    Html,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum SummaryFormat {
    Text,
    Json,
    Prometheus,
    Html,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum By {
    User,
    Job,
    Program,
    Node,
    Cause,
}

#[derive(Debug, clap::Args)]
pub struct Doctor {
    /// Slurm's configuration [default: $SLURM_CONF, or the one that slurmd uses]
    #[arg(long, value_name = "FILE")]
    pub conf: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Also run one small job that outgrows its limit, and check its report
    #[arg(long = "try")]
    pub trial: bool,
    /// Is the program of that job. Not for use from outside.
    #[arg(long, hide = true)]
    pub worker: bool,
}

#[derive(Debug, clap::Args)]
pub struct Devices {
    /// Print one JSON object per device
    #[arg(long)]
    pub json: bool,
    /// The folder that stands for /sys
    #[arg(long, value_name = "DIR", default_value = "/sys")]
    pub sysfs: PathBuf,
    /// How long each vendor's library may take
    #[arg(long, value_name = "SECONDS", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    pub timeout: u32,
    /// For the systemd unit: standard input is a step's connection, so mark that step's devices
    #[arg(long, requires = "json")]
    pub service: bool,
    /// Reads one family in this process. Not for use from outside.
    #[arg(long, hide = true)]
    pub worker: Option<String>,
}
