//! Slurm's client commands. No shell is involved.

use crate::command;
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::unistd::{Gid, Uid, geteuid, setgroups, setresgid, setresuid};
use oomparse::Printable;
use std::ffi::OsString;
use std::fmt;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

/// All that a command needs of slurmd's environment, which can also hold secrets.
const INHERITED: [&str; 4] =
    ["SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_SACK_SOCKET", "LD_LIBRARY_PATH"];
const NO_GROUP: u32 = 65_534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
}

/// Why a command has failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    /// It names the program and the cause.
    pub message: String,
    /// It was cut off, and so may have had its effect. A command that the rate limit refuses ends like that.
    pub is_timeout: bool,
}

impl Error {
    /// Whether an update has failed because the job has ended or started.
    pub fn is_about_the_jobs_state(&self) -> bool {
        ["already finished", "no longer pending"].iter().any(|words| self.message.contains(words))
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.message
    }
}

/// The tests have a stand-in for it.
pub trait Client {
    /// The program's output. With no user it runs as we do.
    fn run_as(
        &self,
        user: Option<User>,
        program: &str,
        arguments: &[&str],
    ) -> Result<Vec<u8>, Error>;

    fn is_root(&self) -> bool {
        geteuid().is_root()
    }

    fn run(&self, program: &str, arguments: &[&str]) -> Result<Vec<u8>, String> {
        Ok(self.run_as(None, program, arguments)?)
    }

    fn text(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        Ok(String::from_utf8_lossy(&self.run(program, arguments)?).into())
    }
}

/// The real commands.
#[derive(Debug)]
pub struct Programs {
    search_path: OsString,
    limit: Duration,
    is_for_a_daemon: bool,
    cluster: Option<String>,
}

impl Programs {
    /// Each command may take as long as `limit`.
    pub fn on_the_path(limit: Duration) -> Self {
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        Self { search_path, limit, is_for_a_daemon: false, cluster: None }
    }

    /// Makes all commands ask that cluster. Of themselves, only some obey `SLURM_CLUSTERS`.
    pub fn on_cluster(self, cluster: Option<String>) -> Self {
        Self { cluster, ..self }
    }

    /// For a process that Slurm has started, and so has no `PATH`.
    pub fn in_folder(folder: Option<&Path>, limit: Duration) -> Self {
        let folders =
            folder.into_iter().chain(["/usr/local/bin", "/usr/bin", "/bin"].map(Path::new));
        let search_path = std::env::join_paths(folders).unwrap_or_default();
        Self { search_path, limit, is_for_a_daemon: true, cluster: None }
    }

    pub fn has(&self, program: &str) -> bool {
        std::env::split_paths(&self.search_path).any(|folder| folder.join(program).is_file())
    }
}

impl Client for Programs {
    fn run_as(
        &self,
        user: Option<User>,
        program: &str,
        arguments: &[&str],
    ) -> Result<Vec<u8>, Error> {
        let mut command = Command::new(program);
        if self.is_for_a_daemon {
            let inherited = |name| Some((name, std::env::var_os(name)?));
            command.env_clear().envs(INHERITED.into_iter().filter_map(inherited));
        }
        command.args(self.cluster.iter().map(|name| format!("--clusters={name}")));
        command.args(arguments).env("PATH", &self.search_path);
        // Times come as seconds since 1970, and an array's indexes uncut.
        command.env("SLURM_TIME_FORMAT", "%s").env("SLURM_BITSTR_LEN", "0");
        // A user's own defaults would hide jobs.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"SQUEUE_") {
                command.env_remove(name);
            }
        }
        prepare_the_process(&mut command, user);
        let finished = command::run(&mut command, self.limit).map_err(|error| Error {
            message: format!("{program}: {error}"),
            is_timeout: error.kind() == ErrorKind::TimedOut,
        })?;
        if finished.status.success() {
            return Ok(finished.stdout);
        }
        // scontrol prints some of its errors on stdout.
        let complaint =
            if finished.stderr.is_empty() { &finished.stdout } else { &finished.stderr };
        let last_line = complaint.trim_ascii().rsplit(|&byte| byte == b'\n').next();
        let cause = last_line
            .filter(|line| !line.is_empty())
            .map_or(finished.status.to_string(), |line| Printable::new(line).to_string());
        Err(Error { message: format!("{program}: {cause}"), is_timeout: false })
    }
}

#[allow(unsafe_code)]
fn prepare_the_process(command: &mut Command, user: Option<User>) {
    let prepare = move || {
        user.filter(|it| it.uid != geteuid().as_raw()).map_or(Ok(()), become_untraceably)?;
        // A command keeps trying while the controller is away. One that outlived us could hit the job's next run.
        Ok(set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: these are plain system calls, which are safe between fork and exec.
    unsafe { command.pre_exec(prepare) };
}

/// The command runs outside the job's limits, so its user must not be able to take it over. Slurm looks at the
/// effective ids. With another real group, the kernel lets only root trace the process or read its memory.
fn become_untraceably(User { uid, gid }: User) -> nix::Result<()> {
    let other = Gid::from_raw(if gid == NO_GROUP { NO_GROUP - 1 } else { NO_GROUP });
    let (uid, gid) = (Uid::from_raw(uid), Gid::from_raw(gid));
    setgroups(&[])?;
    setresgid(other, gid, gid)?;
    setresuid(uid, uid, uid)
}

/// Such as 24.11.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u8, pub u8);

impl Release {
    /// Before it, sacctmgr cannot store the note, and the hooks are not told the node's name.
    pub const FIRST_WITH_RETRY: Self = Self(22, 5);

    /// From what a command prints for `--version`, such as `slurm-wlm 24.11.5`.
    pub fn from_version(text: &str) -> Option<Self> {
        let mut numbers = text.split_whitespace().nth(1)?.split('.').map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }

    pub fn of(slurm: &dyn Client, program: &str) -> Option<Self> {
        Self::from_version(&slurm.text(program, &["--version"]).ok()?)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}.{:02}", self.0, self.1)
    }
}
