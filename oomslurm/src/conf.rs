//! Slurm's `Key=value` files.

use crate::Client;
use oomparse::Printable;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

const MAX_INCLUDE_DEPTH: u32 = 8;

/// Where a configless slurmd keeps its copy.
pub const CONFIGLESS: &str = "/run/slurm/conf/slurm.conf";

pub fn usual_path() -> PathBuf {
    std::env::var_os("SLURM_CONF").map_or_else(|| default_path(None), PathBuf::from)
}

/// What a Slurm under this prefix reads, if nothing names a file.
pub fn default_path(prefix: Option<&Path>) -> PathBuf {
    let own = prefix.iter().flat_map(|it| ["etc", "etc/slurm"].map(|folder| it.join(folder)));
    let usual = ["/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/opt/slurm/etc"];
    let paths = own.chain(usual.map(PathBuf::from)).map(|folder| folder.join("slurm.conf"));
    let found = paths.chain([CONFIGLESS.into()]).find(|path| path.exists());
    found.unwrap_or("/etc/slurm/slurm.conf".into())
}

/// A file's lines, without comments. An error names the file.
pub fn lines(path: &Path, depth: u32) -> Result<Vec<String>, String> {
    let name = Printable::new(path.as_os_str().as_encoded_bytes());
    if depth > MAX_INCLUDE_DEPTH {
        return Err(format!("{name}: it includes itself"));
    }
    let bytes = std::fs::read(path).map_err(|error| format!("{name}: {error}"))?;
    let text = String::from_utf8_lossy(&bytes).replace("\r\n", "\n").replace("\\\n", "");
    Ok(text.lines().map(|line| line.split('#').next().unwrap_or_default().trim().into()).collect())
}

/// The files that an `include` line means, if it is one.
pub fn included(line: &str, from: &Path) -> Option<Vec<PathBuf>> {
    let (word, pattern) = line.split_once(char::is_whitespace)?;
    word.eq_ignore_ascii_case("include").then(|| {
        let pattern = from.with_file_name(pattern.trim());
        glob::glob(&pattern.to_string_lossy()).into_iter().flatten().flatten().collect()
    })
}

/// Each key's values, in order.
#[derive(Default)]
pub struct Conf(HashMap<String, Vec<String>>);

impl Conf {
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut conf = Self::default();
        conf.add(path, 0).map(|()| conf)
    }

    /// What the controller runs with, cgroup.conf included.
    pub fn of_controller(slurm: &dyn Client) -> Result<Self, String> {
        Ok(Self::parse(&slurm.text("scontrol", &["show", "config"])?))
    }

    /// From lines without comments or includes.
    pub fn parse(text: &str) -> Self {
        let mut conf = Self::default();
        text.lines().for_each(|line| conf.add_line(line));
        conf
    }

    fn add(&mut self, path: &Path, depth: u32) -> Result<(), String> {
        for line in lines(path, depth)? {
            let cluster = self.get("ClusterName").unwrap_or_default().to_lowercase();
            if let Some(files) = included(&line.replace("%c", &cluster), path) {
                files.iter().try_for_each(|file| self.add(file, depth + 1))?;
            } else {
                self.add_line(&line);
            }
        }
        Ok(())
    }

    fn add_line(&mut self, line: &str) {
        if let Some((key, value)) = line.split_once('=') {
            let values = self.0.entry(key.trim().to_lowercase()).or_default();
            values.push(value.trim().trim_matches('"').into());
        }
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).last().map(String::as_str)
    }

    pub fn all(&self, key: &str) -> &[String] {
        self.0.get(&key.to_lowercase()).map_or(&[], Vec::as_slice)
    }

    /// Whether the key's value holds this lower-case word, in any case.
    pub fn has(&self, key: &str, word: &str) -> bool {
        self.get(key).is_some_and(|value| value.to_lowercase().contains(word))
    }

    pub fn is_on(&self, key: &str) -> bool {
        ["yes", "true", "up", "1"].iter().any(|word| self.has(key, word))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_has_its_own_configuration() {
        let prefix = tempfile::tempdir().unwrap();
        let path = prefix.path().join("etc/slurm.conf");
        std::fs::create_dir(prefix.path().join("etc")).unwrap();
        std::fs::write(&path, "").unwrap();
        assert_eq!(default_path(Some(prefix.path())), path);
    }
}
