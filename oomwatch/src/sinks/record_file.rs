//! Appends to the record's file as root, without trusting what others may have put in its path.

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, Flock, FlockArg, OFlag, openat};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::geteuid;
use std::ffi::OsStr;
use std::fs::{File, Permissions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

/// What may have been written is looked for in so much of the file's end.
const TAIL_BYTES: u64 = 1 << 20;

/// Appends all the lines or none. The file is opened anew each time, which follows log rotation.
pub fn append(path: &Path, lines: &[u8], may_be_written: bool) -> io::Result<()> {
    let file = open(path, if may_be_written { OFlag::O_RDWR } else { OFlag::O_WRONLY })?;
    // The lock lets a short write be taken back. A filesystem without locks still appends.
    let locked = Flock::lock(file, FlockArg::LockExclusive);
    let mut file: &File = locked.as_deref().unwrap_or_else(|(file, _)| file);
    let length = file.metadata()?.len();
    let missing = may_be_written.then(|| missing_lines(file, length, lines)).transpose()?;
    let lines = missing.as_deref().unwrap_or(lines);
    // slurmstepd can have the job's limits, and passing this one raises a fatal signal.
    if length.saturating_add(lines.len() as u64) > getrlimit(Resource::RLIMIT_FSIZE)?.0 {
        return Err(Errno::EFBIG.into());
    }
    file.write_all(lines).inspect_err(|_| drop(locked.as_ref().map(|file| file.set_len(length))))
}

fn missing_lines(mut file: &File, length: u64, lines: &[u8]) -> io::Result<Vec<u8>> {
    let mut missing: Vec<_> = lines.split_inclusive(|&byte| byte == b'\n').collect();
    file.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES)))?;
    for written in BufReader::new(file).split(b'\n') {
        let written = written?;
        if let Some(place) = missing.iter().position(|line| line.trim_ascii_end() == written) {
            missing.remove(place);
        }
    }
    Ok(missing.concat())
}

fn open(path: &Path, access: OFlag) -> io::Result<File> {
    let mut names = path.iter();
    let name = names.next_back().unwrap_or_default();
    let root = openat(AT_FDCWD, "/", OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
    let folder = names.skip(1).try_fold(File::from(root), |folder, name| enter(&folder, name))?;

    let flags = access | OFlag::O_APPEND | OFlag::O_CREAT | OFlag::O_CLOEXEC;
    let guards = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
    let file = match openat(&folder, name, flags | guards, Mode::S_IRUSR | Mode::S_IWUSR) {
        Err(Errno::ELOOP) => return Err(io::Error::other("it is a symbolic link")),
        opened => File::from(opened?),
    };
    let found = file.metadata()?;
    if !found.is_file() || found.nlink() > 1 || found.uid() != geteuid().as_raw() {
        return Err(io::Error::other("it is not a regular file of root's, with one name"));
    }
    if found.mode() & 0o007 != 0 {
        file.set_permissions(Permissions::from_mode(found.mode() & 0o770))?;
    }
    Ok(file)
}

/// Opens a folder, and makes it if it is missing. A link is followed only if no user can have made it.
fn enter(parent: &File, name: &OsStr) -> io::Result<File> {
    let open =
        |flags| openat(parent, name, OFlag::O_PATH | OFlag::O_CLOEXEC | flags, Mode::empty());
    let entry = File::from(match open(OFlag::O_NOFOLLOW) {
        Err(Errno::ENOENT) => match mkdirat(parent, name, Mode::S_IRWXU) {
            Ok(()) | Err(Errno::EEXIST) => open(OFlag::O_NOFOLLOW)?,
            Err(error) => return Err(error.into()),
        },
        opened => opened?,
    });
    if !entry.metadata()?.is_symlink() {
        return Ok(entry);
    }
    let holder = parent.metadata()?;
    if entry.metadata()?.uid() != 0 || holder.uid() != 0 || holder.mode() & 0o002 != 0 {
        return Err(io::Error::other("its path has a symbolic link that a user can change"));
    }
    Ok(open(OFlag::O_DIRECTORY)?.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_that_may_have_been_written_arrive_once() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("record");
        append(&path, b"a\nb\nother\n", false).unwrap();
        append(&path, b"a\nb\nb\nc\n", true).unwrap();
        assert_eq!(std::fs::read(path).unwrap(), b"a\nb\nother\nb\nc\n");
    }
}
