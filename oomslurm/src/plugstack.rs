//! The plugin's lines in plugstack.conf.

use crate::conf::{self, Conf};
use std::path::{Path, PathBuf};

pub const FILE_NAME: &str = "oom-detect.so";

pub struct Entry {
    pub file: PathBuf,
    pub arguments: Vec<String>,
    pub need: String,
    pub listed_in: PathBuf,
}

/// `conf` is what the file `slurm_conf` says.
pub fn path(slurm_conf: &Path, conf: &Conf) -> PathBuf {
    slurm_conf.with_file_name(conf.get("PlugStackConfig").unwrap_or("plugstack.conf"))
}

pub fn collect(path: &Path, depth: u32, entries: &mut Vec<Entry>) -> Result<(), String> {
    for line in conf::lines(path, depth)? {
        let words: Vec<_> = line.split_whitespace().map(String::from).collect();
        if let Some(files) = conf::included(&line, path) {
            files.iter().try_for_each(|file| collect(file, depth + 1, entries))?;
        } else if let [need, file, arguments @ ..] = &words[..]
            && (file.ends_with(FILE_NAME) || file.ends_with("liboom_detect.so"))
        {
            let (need, arguments) = (need.clone(), arguments.to_vec());
            entries.push(Entry { file: file.into(), arguments, need, listed_in: path.into() });
        }
    }
    Ok(())
}
