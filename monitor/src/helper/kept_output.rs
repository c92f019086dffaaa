//! Keeps a run's output from the next run, which would empty its files. It finds them by the script's own descriptors.

use crate::as_user;
use oomslurm::conf::{self, Conf};
use oomslurm::output::kept_output;
use oomwatch::context::Context;
use oomwatch::protocol::{Channel, Received};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub struct KeptOutput<'a> {
    context: &'a Context,
    /// Each with its name from before.
    moved: Vec<(PathBuf, PathBuf)>,
}

fn appends(Context { request, .. }: &Context) -> bool {
    request.appends.unwrap_or_else(|| {
        Conf::read(&conf::usual_path()).is_ok_and(|it| it.is_on("JobFileAppend"))
    })
}

/// The script's stdout and stderr, as far as they are files that still have a name. Each comes with its inode.
fn files(channel: Option<OwnedFd>) -> io::Result<Vec<(PathBuf, u64)>> {
    let received = channel.map(|it| Channel::from(it).receive::<bool>(&mut [0; 8]));
    let Some(Received::Message(_, descriptors)) = received else {
        return Err(io::Error::other("the script has not sent its descriptors"));
    };
    let mut files = Vec::new();
    for file in descriptors.into_iter().map(File::from) {
        let found = file.metadata()?;
        if found.is_file() && found.nlink() > 0 {
            files
                .push((fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd()))?, found.ino()));
        }
    }
    files.dedup();
    Ok(files)
}

impl<'a> KeptOutput<'a> {
    /// `run` counts from 1. After an error nothing has been moved.
    pub fn move_aside(
        context: &'a Context,
        channel: Option<OwnedFd>,
        run: u32,
    ) -> io::Result<Self> {
        let mut kept = Self { context, moved: Vec::new() };
        if appends(context) {
            return Ok(kept);
        }
        let (files, Context { step, request, .. }) = (files(channel)?, context);
        let moved = as_user::on_files(step.uid, &request.groups, || {
            for (file, inode) in files {
                let aside = kept_output(&file, step.job, run);
                // In the job's own mount namespace, that name can lead elsewhere.
                if file.metadata()?.ino() != inode || aside.try_exists()? {
                    return Err(io::Error::other("another file is in the way"));
                }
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

    /// Call it only when it is sure that the job does not run again.
    pub fn move_back(self) {
        let Context { step, request, .. } = self.context;
        let _ = as_user::on_files(step.uid, &request.groups, || {
            self.moved.iter().try_for_each(|(aside, file)| fs::rename(aside, file))
        });
    }
}
