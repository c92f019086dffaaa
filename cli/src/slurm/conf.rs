//! Slurm's `Key=value` files.

use crate::terminal::shown_path;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

const MAX_INCLUDE_DEPTH: u32 = 8;

/// The last place is where a configless slurmd keeps its copy.
pub fn usual_path() -> PathBuf {
    let folders = ["/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/run/slurm/conf"];
    let paths = folders.map(|folder| Path::new(folder).join("slurm.conf"));
    let found = || paths.iter().find(|path| path.exists()).unwrap_or(&paths[0]).clone();
    std::env::var_os("SLURM_CONF").map_or_else(found, PathBuf::from)
}

/// A file's lines, without comments. An error names the file.
pub fn lines(path: &Path, depth: u32) -> Result<Vec<String>, String> {
    if depth > MAX_INCLUDE_DEPTH {
        return Err(format!("{}: it includes itself", shown_path(path)));
    }
    let bytes = std::fs::read(path).map_err(|error| format!("{}: {error}", shown_path(path)))?;
    let text = String::from_utf8_lossy(&bytes).replace("\\\n", "");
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

#[derive(Default)]
pub struct Conf(HashMap<String, String>);

impl Conf {
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut conf = Self::default();
        conf.add(path, 0).map(|()| conf)
    }

    fn add(&mut self, path: &Path, depth: u32) -> Result<(), String> {
        for line in lines(path, depth)? {
            if let Some(files) = included(&line, path) {
                files.iter().try_for_each(|file| self.add(file, depth + 1))?;
            } else if let Some((key, value)) = line.split_once('=') {
                self.0.insert(key.trim().to_lowercase(), value.trim().trim_matches('"').into());
            }
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(&key.to_lowercase()).map(String::as_str)
    }

    /// Whether the key's value holds this lower-case word, in any case.
    pub fn has(&self, key: &str, word: &str) -> bool {
        self.get(key).is_some_and(|value| value.to_lowercase().contains(word))
    }

    pub fn is_on(&self, key: &str) -> bool {
        ["yes", "true", "up", "1"].iter().any(|word| self.has(key, word))
    }
}
