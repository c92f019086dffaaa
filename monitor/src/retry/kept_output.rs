//! Keeps a run's output from the next run, which would empty its files. It finds them by the script's own descriptors.

use crate::as_user;
use oomreport::kept_output;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub struct Outputs {
    /// The script's stdout and stderr. Empty if the next run appends to them, and `None` if they are not known.
    pub files: Option<Vec<File>>,
    pub uid: u32,
    /// The primary one first.
    pub groups: Vec<u32>,
}

pub struct KeptOutput<'a> {
    outputs: &'a Outputs,
    /// Each with its name from before.
    moved: Vec<(PathBuf, PathBuf)>,
}

impl Outputs {
    /// Those that are files and still have a name. Each comes with its inode.
    fn named(&self) -> io::Result<Vec<(PathBuf, u64)>> {
        let mut named = Vec::new();
        for file in self
            .files
            .as_ref()
            .ok_or(io::Error::other("the script has not sent its descriptors"))?
        {
            let found = file.metadata()?;
            if found.is_file() && found.nlink() > 0 {
                named.push((
                    fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?,
                    found.ino(),
                ));
            }
        }
        named.dedup();
        Ok(named)
    }

    /// `run` counts from 1. After an error nothing has been moved.
    pub(super) fn move_aside(&self, job: u32, run: u32) -> io::Result<KeptOutput<'_>> {
        let (named, mut kept) = (self.named()?, KeptOutput { outputs: self, moved: Vec::new() });
        let moved = as_user::on_files(self.uid, &self.groups, || {
            for (file, inode) in named {
                let aside = kept_output(&file, job, run);
                // In the job's own mount namespace, that name can lead elsewhere.
                if file.metadata()?.ino() != inode || aside.try_exists()? {
                    return Err(io::Error::other("another file is in the way"));
                }
                // No other job uses that name.
                fs::rename(&file, &aside)?;
                kept.moved.push((aside, file));
            }
            Ok(())
        });
        match moved {
            Ok(()) => Ok(kept),
            Err(error) => {
                kept.move_back();
                Err(error)
            }
        }
    }
}

impl KeptOutput<'_> {
    /// Call it only when it is sure that the job does not run again. A file stays aside if another job has
    /// taken its name meanwhile.
    pub fn move_back(self) {
        let _ = as_user::on_files(self.outputs.uid, &self.outputs.groups, || {
            self.moved.iter().for_each(|(aside, file)| _ = rename_unless_taken(aside, file));
            Ok(())
        });
    }
}

fn rename_unless_taken(from: &Path, to: &Path) -> io::Result<()> {
    match renameat_with(CWD, from, CWD, to, RenameFlags::NOREPLACE) {
        // NFS and Lustre lack that flag. A link cannot replace a file either.
        Err(Errno::INVAL) => fs::hard_link(from, to).and_then(|()| fs::remove_file(from)),
        renamed => Ok(renamed?),
    }
}
