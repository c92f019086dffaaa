//! The slurmd that runs here. Only root can see all of it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const CAP_SYSLOG: u32 = 34;

pub struct Slurmd {
    pub pid: u32,
    arguments: Vec<String>,
    status: String,
}

impl Slurmd {
    pub fn find() -> Option<Self> {
        let names = fs::read_dir("/proc").ok()?.flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).find_map(Self::with_pid)
    }

    fn with_pid(pid: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let mut slurmd = Self { pid, arguments: Vec::new(), status };
        // Any user can give a process that name, and we will run its program.
        let is_roots = slurmd.status_of("Uid")?.split_whitespace().all(|uid| uid == "0");
        if slurmd.status_of("Name")? != "slurmd" || !is_roots || slurmd.is_in_another_container() {
            return None;
        }
        // A link with that name can also start a setuid program. Debian 11 has the second name.
        let is_slurmd = |file: PathBuf| file.ends_with("slurmd") || file.ends_with("slurmd-wlm");
        if !slurmd.program().is_none_or(is_slurmd) {
            return None;
        }
        let arguments = fs::read(slurmd.file("cmdline")).ok()?;
        slurmd.arguments =
            String::from_utf8_lossy(&arguments).split('\0').map(Into::into).collect();
        Some(slurmd)
    }

    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.pid).into()
    }

    fn status_of(&self, key: &str) -> Option<&str> {
        self.status.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(":\t"))
    }

    fn is_in_another_container(&self) -> bool {
        let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        identity(&self.file("root")).is_some_and(|root| Some(root) != identity(Path::new("/")))
    }

    /// After an upgrade this is the new program, as the next step's slurmstepd will be.
    pub fn program(&self) -> Option<PathBuf> {
        let link = fs::read_link(self.file("exe")).ok()?;
        let path = link.as_os_str().as_bytes();
        Some(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)).into())
    }

    pub fn variable(&self, name: &str) -> Option<String> {
        let all = fs::read(self.file("environ")).ok()?;
        let all = String::from_utf8_lossy(&all);
        all.split('\0').find_map(|it| it.strip_prefix(name)?.strip_prefix('=')).map(Into::into)
    }

    /// The value of a short option, also after flags, as in `-Dvf FILE`.
    fn option(&self, letter: char) -> Option<&str> {
        self.arguments.iter().enumerate().find_map(|(at, word)| {
            let flags = ['b', 'c', 'D', 'M', 's', 'v', 'Z'];
            match word.strip_prefix('-')?.trim_start_matches(flags).strip_prefix(letter)? {
                "" => self.arguments.get(at + 1).map(String::as_str),
                joined => Some(joined),
            }
        })
    }

    pub fn node_name(&self) -> Option<&str> {
        self.option('N')
    }

    /// The slurm.conf that it was told to use. With `--conf-server` it ignores every file.
    pub fn named_conf(&self) -> Option<PathBuf> {
        if self.arguments.iter().any(|it| it.starts_with("--conf-server")) {
            return Some(oomslurm::conf::CONFIGLESS.into());
        }
        self.option('f').map(String::from).or_else(|| self.variable("SLURM_CONF")).map(Into::into)
    }

    pub fn has_cap_syslog(&self) -> bool {
        let mask = self.status_of("CapEff").and_then(|hex| u64::from_str_radix(hex, 16).ok());
        mask.is_none_or(|mask| mask >> CAP_SYSLOG & 1 == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn its_options_name_its_configuration() {
        for (line, conf) in [
            ("slurmd -D -f /a.conf", Some("/a.conf")),
            ("slurmd -Dvf/a.conf", Some("/a.conf")),
            ("slurmd -f /a.conf --conf-server=head", Some("/run/slurm/conf/slurm.conf")),
            ("slurmd -Z --conf Feature=f -Nfat1", None),
        ] {
            let arguments = line.split(' ').map(String::from).collect();
            let slurmd = Slurmd { pid: 0, arguments, status: String::new() };
            assert_eq!(slurmd.named_conf(), conf.map(PathBuf::from), "{line}");
        }
    }
}
