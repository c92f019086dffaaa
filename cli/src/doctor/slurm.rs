//! The Slurm that is installed here.

use crate::terminal::shown_path;
use oomslurm::{Programs, Release, command};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

/// sudo's PATH, or a user's, can lack these.
const OFF_THE_PATH: [&str; 3] = ["/usr/sbin", "/usr/local/sbin", "/opt/slurm/sbin"];

const COMMAND_LIMIT: Duration = Duration::from_secs(10);

pub struct Slurm {
    pub release: Release,
    pub prefix: PathBuf,
}

impl Slurm {
    pub fn on_the_path() -> Option<Self> {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let folders: Vec<_> =
            std::env::split_paths(&path).chain(OFF_THE_PATH.map(PathBuf::from)).collect();
        let names = ["slurmd", "srun", "sinfo", "scontrol"];
        names
            .iter()
            .flat_map(|name| folders.iter().map(move |folder| folder.join(name)))
            .find_map(Self::ask)
    }

    pub fn ask(program: PathBuf) -> Option<Self> {
        let program = program.canonicalize().ok()?;
        let output = command::run(Command::new(&program).arg("-V"), COMMAND_LIMIT).ok()?.stdout;
        let release = Release::from_version(&String::from_utf8_lossy(&output))?;
        Some(Self { release, prefix: program.parent()?.parent()?.into() })
    }

    /// The client commands, where the plugin's helper looks for them.
    pub fn programs(&self) -> Programs {
        Programs::in_folder(Some(&self.prefix.join("bin")), COMMAND_LIMIT)
    }
}

/// Where Slurm finds a plugin, or else the places that were tried, as the end of a sentence.
pub fn find_plugin(
    file: &Path,
    plugin_dir: Option<&str>,
    slurm: Option<&Slurm>,
) -> Result<PathBuf, String> {
    let folders: Vec<PathBuf> = match (plugin_dir, slurm) {
        _ if file.is_absolute() => return file.exists().then(|| file.into()).ok_or(String::new()),
        (Some(list), _) => list.split(':').map(PathBuf::from).collect(),
        (None, Some(slurm)) => ["lib*/slurm", "lib/*/slurm", "lib/*/slurm-wlm"]
            .iter()
            .filter_map(|pattern| glob::glob(&slurm.prefix.join(pattern).to_string_lossy()).ok())
            .flatten()
            .flatten()
            // The default is the one folder that has Slurm's own plugins.
            .filter(|folder| folder.join("task_cgroup.so").exists())
            .collect(),
        (None, None) => Vec::new(),
    };
    folders.iter().map(|folder| folder.join(file)).find(|path| path.is_file()).ok_or_else(|| {
        let places: Vec<_> = folders.iter().map(|folder| shown_path(folder)).collect();
        match places.is_empty() {
            true => {
                " in a plugin folder that can be found; set PluginDir, or list it by its full path"
                    .into()
            }
            false => format!(" in {}", places.join(" or ")),
        }
    })
}
