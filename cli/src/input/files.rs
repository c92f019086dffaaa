//! The inputs that the command line names.

use super::chunks::Bytes;
use super::clock::Clock;
use super::{decode, node_log};
use crate::terminal::{shown, shown_path};
use nix::time::{ClockId, clock_gettime};
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use walkdir::WalkDir;

/// From this size on, a second thread pays.
const LARGE_FILE: u64 = 4 << 20;

pub struct Source {
    pub bytes: Bytes,
    pub clock: Clock,
    /// The node, if the lines need not name it.
    pub node: Option<String>,
    /// The size of a file that is read as it is.
    pub size: Option<u64>,
}

/// A folder stands for the files in it and below it. One that cannot be listed stays, so that opening it names the cause.
pub fn expanded(paths: &[PathBuf]) -> Vec<PathBuf> {
    let in_folder = |folder: &PathBuf| {
        let entries = WalkDir::new(folder).same_file_system(true).sort_by_file_name().into_iter();
        Vec::from_iter(entries.filter_map(|entry| match entry {
            Ok(entry) => entry.path().is_file().then(|| entry.into_path()),
            Err(error) => error.path().map(Into::into),
        }))
    };
    paths
        .iter()
        .flat_map(|path| if path.is_dir() { in_folder(path) } else { vec![path.clone()] })
        .collect()
}

pub fn name(path: &Path) -> String {
    match path.to_str() {
        Some("-") => "standard input".into(),
        Some(node_log::KMSG) => "this node's log".into(),
        _ => shown_path(path),
    }
}

fn open_file(path: &Path) -> io::Result<File> {
    if path == Path::new("-") {
        Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
    } else {
        File::open(path)
    }
}

pub fn open_as_text(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(decode::decoded(open_file(path)?)?.0)
}

pub fn open(path: &Path) -> io::Result<Source> {
    if path == Path::new(node_log::KMSG) {
        return Ok(Source {
            bytes: Bytes::Stream(Box::new(node_log::open()?)),
            clock: Clock::since_boot(clock_gettime(ClockId::CLOCK_MONOTONIC)?.into()),
            node: nix::unistd::gethostname().ok().map(|name| shown(name.as_encoded_bytes())),
            size: None,
        });
    }
    let mut file = open_file(path)?;
    let metadata = Some(file.metadata()?).filter(|metadata| metadata.is_file());
    let is_large = metadata.as_ref().is_some_and(|metadata| metadata.len() >= LARGE_FILE);
    let start = file.stream_position().ok().filter(|_| is_large);
    let (stream, is_plain) = decode::decoded(file.try_clone()?)?;
    let bytes =
        start.filter(|_| is_plain).map_or(Bytes::Stream(stream), |start| Bytes::File(file, start));
    Ok(Source {
        bytes,
        clock: Clock::of_file(metadata.as_ref().and_then(|metadata| metadata.modified().ok())),
        node: None,
        size: metadata.filter(|_| is_plain).map(|metadata| metadata.len()),
    })
}
