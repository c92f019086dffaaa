//! Small files of the kernel's. They are only ever read: a write can reset a device.

use std::path::{Path, PathBuf};
use std::str::FromStr;

pub fn text(path: PathBuf) -> Option<String> {
    Some(String::from_utf8_lossy(&std::fs::read(path).ok()?).trim().into())
}

pub fn word(path: PathBuf) -> Option<String> {
    text(path).filter(|text| !text.is_empty())
}

pub fn number<T: FromStr>(path: PathBuf) -> Option<T> {
    text(path)?.parse().ok()
}

/// The entries named `prefix` and a number, in the order of the numbers.
pub fn numbered(folder: &Path, prefix: &str) -> Vec<(u32, PathBuf)> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let number =
        |entry: &std::fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok();
    let mut found: Vec<_> =
        entries.filter_map(|entry| Some((number(&entry)?, entry.path()))).collect();
    found.sort();
    found
}

/// The render node and the card file of the GPU whose PCI folder this is.
pub fn drm_files(device: &Path) -> (Option<PathBuf>, Option<PathBuf>) {
    let file = |kind| {
        let (minor, _) = numbered(&device.join("drm"), kind).into_iter().next()?;
        Some(format!("/dev/dri/{kind}{minor}").into())
    };
    (file("renderD"), file("card"))
}
