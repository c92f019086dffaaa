//! Keeps a run's output from the next run, which would empty its files. This runs as the job's user.

use crate::slurm::conf::{self, Conf};
use crate::slurm::output::{Output, resolved};
use oomreport::Line;
use oomwatch::handoff::{Handoff, kept_output};
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

const TAIL_BYTES: u64 = 1024;

pub struct KeptOutput {
    output: Output,
    run: u32,
    appends: bool,
    is_batch_host: bool,
    /// By this node.
    moved: Vec<PathBuf>,
}

impl KeptOutput {
    pub fn new(mut output: Output, run: u32, handoff: &Handoff) -> Self {
        let is_the_sites_way =
            || Conf::read(&conf::usual_path()).is_ok_and(|it| it.is_on("JobFileAppend"));
        let appends = handoff.appends.unwrap_or_else(is_the_sites_way);
        let is_batch_host = super::variable("SLURMD_NODENAME").as_ref() == Some(&output.node);
        // In a file's name, Slurm takes the machine's name and not the node's.
        if is_batch_host && let Ok(name) = nix::unistd::gethostname() {
            output.node = name.to_string_lossy().split('.').next().unwrap_or_default().into();
        }
        Self { output, run, appends, is_batch_host, moved: Vec::new() }
    }

    fn kept(&self, file: &Path) -> PathBuf {
        kept_output(file, self.output.raw_id, self.run)
    }

    /// Another node of the job may have done that, or be doing it now.
    pub fn move_aside(&mut self) -> io::Result<()> {
        if self.appends {
            return Ok(());
        }
        for file in [self.output.stdout_file(), self.output.stderr_file()].map(resolved) {
            let kept = self.kept(&file);
            if kept.exists() || file.metadata().is_ok_and(|it| !it.is_file()) {
                continue;
            }
            match fs::rename(&file, &kept) {
                Ok(()) => self.moved.push(file),
                // Seen from another node, a missing file may be on the batch host's own disk.
                Err(error)
                    if error.kind() == ErrorKind::NotFound
                        && (self.is_batch_host || kept.exists()) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn move_back(&mut self) {
        for file in std::mem::take(&mut self.moved) {
            let _ = fs::rename(self.kept(&file), file);
        }
    }

    /// Adds a last line to the run's stderr, unless another node has just said the same.
    pub fn say(&self, line: &Line) -> io::Result<()> {
        let file = resolved(self.output.stderr_file());
        let Some(path) = [self.kept(&file), file].into_iter().find(|it| it.is_file()) else {
            return Ok(());
        };
        let mut file = OpenOptions::new().read(true).append(true).open(path)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        let mut tail = Vec::new();
        (&file).take(TAIL_BYTES).read_to_end(&mut tail)?;
        let line = format!("{}\n", line.text);
        if tail.ends_with(line.as_bytes()) {
            return Ok(());
        }
        let start = if tail.last().is_none_or(|&byte| byte == b'\n') { "" } else { "\n" };
        file.write_all(format!("{start}{line}").as_bytes())
    }
}
