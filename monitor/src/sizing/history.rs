//! A user's runs of one key, on a disk that many nodes write at once, with no locks. `docs/size.md` has the format.
//!
//! No file is ever changed. Each run adds a new one, and a writer that finds many joins them into another new one
//! before it deletes those that it has read. Two writers can so store a run twice, and its id tells.

use super::Key;
use oomreport::{HistoryRecord, StoredEnd};
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const MOST_FILES: usize = 16;
const KEPT_SUCCESSES: usize = 200;
/// They are counted apart, so that crashes cannot push out what the successes have taught.
const KEPT_OTHERS: usize = 56;
const MOST_LISTINGS: usize = 10;
const MOST_KEYS: usize = 2000;
const MAX_FILE_BYTES: u64 = 1 << 20;
/// The plugin's helper reads the history outside the job's limits. The newest files come first.
const MAX_READ_BYTES: usize = 16 << 20;
const MAX_ENTRIES: usize = 20_000;
/// Claims and drafts that are older belong to no running job.
const LEFTOVER_AGE: Duration = Duration::from_secs(7 * 86_400);
const DEFAULT_FILE: &str = "default";

/// `None` for a user with no home.
pub fn state_folder() -> Option<PathBuf> {
    let chosen =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    let usual = || Some(std::env::home_dir().filter(|it| it.is_absolute())?.join(".local/state"));
    Some(chosen.or_else(usual)?.join("oom-detect"))
}

/// Each call can block.
#[derive(Clone, Debug)]
pub struct History {
    folder: PathBuf,
}

#[derive(Deserialize)]
struct Schema {
    schema: u32,
}

#[derive(Default)]
struct Contents {
    /// By their ids. A line is kept as it is, since a later release may have added to it.
    runs: BTreeMap<String, (HistoryRecord, Vec<u8>)>,
    /// Those that have nothing else of value.
    files: BTreeSet<PathBuf>,
    bytes: usize,
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|it| it == extension)
}

fn entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        listed => listed?.take(MAX_ENTRIES).map(|entry| Ok(entry?.path())).collect(),
    }
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    // The user can have put a pipe there.
    let file =
        OpenOptions::new().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn create(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

impl Contents {
    fn add(&mut self, path: PathBuf, bytes: &[u8]) {
        self.bytes += bytes.len();
        let mut is_understood = (bytes.len() as u64) < MAX_FILE_BYTES;
        for line in
            bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).split(|&byte| byte == b'\n')
        {
            match serde_json::from_slice::<HistoryRecord>(line) {
                Ok(run) if run.peak.schema == 1 => {
                    drop(self.runs.insert(run.id.clone(), (run, line.into())))
                }
                _ => {
                    is_understood &=
                        !serde_json::from_slice::<Schema>(line).is_ok_and(|it| it.schema > 1)
                }
            }
        }
        self.files.extend(is_understood.then_some(path));
    }

    /// Oldest first.
    fn kept(self) -> Vec<(HistoryRecord, Vec<u8>)> {
        let mut room = [KEPT_OTHERS, KEPT_SUCCESSES];
        let has_room = |(run, _): &(HistoryRecord, _)| {
            let room = &mut room[usize::from(run.end == StoredEnd::Succeeded)];
            std::mem::replace(room, room.saturating_sub(1)) > 0
        };
        let mut kept = Vec::from_iter(self.runs.into_values().rev().filter(has_room));
        kept.reverse();
        kept
    }
}

impl History {
    pub fn new(state_folder: &Path, key: &Key) -> Self {
        Self { folder: state_folder.join("history").join(key.folder_name()) }
    }

    /// Of each key.
    pub fn all(state_folder: &Path) -> io::Result<Vec<Self>> {
        let mut folders = entries(&state_folder.join("history"))?;
        folders.retain(|it| Key::is_a_folder_name(it.as_os_str().as_encoded_bytes()));
        Ok(folders.into_iter().map(|folder| Self { folder }).collect())
    }

    /// No other process on any node gets the same. Later ones sort later.
    pub fn new_id() -> String {
        use std::hash::{BuildHasher, RandomState};
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        format!("{:017}-{:016x}", now.as_micros(), RandomState::new().hash_one(now))
    }

    /// Oldest first. A damaged line is skipped.
    pub fn read(&self) -> io::Result<Vec<HistoryRecord>> {
        Ok(self.contents()?.kept().into_iter().map(|(run, _)| run).collect())
    }

    fn contents(&self) -> io::Result<Contents> {
        let mut contents = Contents::default();
        for _ in 0..MOST_LISTINGS {
            let mut is_whole = true;
            for path in BTreeSet::from_iter(entries(&self.folder)?).into_iter().rev() {
                if !has_extension(&path, "jsonl")
                    || contents.files.contains(&path)
                    || contents.bytes > MAX_READ_BYTES
                {
                    continue;
                }
                match read_file(&path) {
                    Ok(bytes) => contents.add(path, &bytes),
                    // Another writer has joined it with others meanwhile.
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle
                        ) =>
                    {
                        is_whole = false
                    }
                    Err(_) => {}
                }
            }
            if is_whole {
                break;
            }
        }
        Ok(contents)
    }

    /// Returns the key's runs, with this one.
    pub fn add(&self, run: &HistoryRecord) -> io::Result<Vec<HistoryRecord>> {
        self.write(
            &format!("{}.jsonl", run.id),
            &[serde_json::to_vec(run)?, vec![b'\n']].concat(),
            false,
        )?;
        let mut contents = self.contents()?;
        let files = std::mem::take(&mut contents.files);
        let (runs, lines): (Vec<_>, Vec<_>) = contents.kept().into_iter().unzip();
        let joined = || [lines.join(&b'\n'), vec![b'\n']].concat();
        if files.len() > MOST_FILES
            && self.write(&format!("{}.jsonl", Self::new_id()), &joined(), true).is_ok()
        {
            files.into_iter().chain(self.leftovers()).for_each(|it| _ = fs::remove_file(it));
        }
        Ok(runs)
    }

    /// The file appears whole, or not at all.
    fn write(&self, name: &str, bytes: &[u8], must_outlast_a_crash: bool) -> io::Result<()> {
        let draft = self.draft(bytes, must_outlast_a_crash)?;
        fs::rename(&draft, self.folder.join(name)).inspect_err(|_| _ = fs::remove_file(&draft))
    }

    fn draft(&self, bytes: &[u8], must_outlast_a_crash: bool) -> io::Result<PathBuf> {
        if !self.folder.exists() {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let _ = self.forget_old_keys();
        }
        let path = self.folder.join(format!("{}.draft", Self::new_id()));
        let mut file = create(&path)?;
        let written = file
            .write_all(bytes)
            .and_then(|()| if must_outlast_a_crash { file.sync_data() } else { Ok(()) });
        // NFS tells of a full quota only here.
        let closed = nix::unistd::close(file).map_err(io::Error::from);
        written.and(closed).inspect_err(|_| _ = fs::remove_file(&path)).map(|()| path)
    }

    /// A job is lowered only if its failure could be remembered.
    pub fn check_that_it_can_be_written(&self) -> io::Result<()> {
        fs::remove_file(self.draft(b"\n", false)?)
    }

    fn leftovers(&self) -> impl Iterator<Item = PathBuf> {
        let is_old = |path: &PathBuf| {
            path.metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|it| it.elapsed().is_ok_and(|age| age > LEFTOVER_AGE))
        };
        let all = entries(&self.folder).into_iter().flatten();
        all.filter(|it| has_extension(it, "claim") || has_extension(it, "draft")).filter(is_old)
    }

    /// Those that were used longest ago. It leaves room for some more, so that this is rare.
    fn forget_old_keys(&self) -> io::Result<()> {
        let mut all = Self::all(self.folder.ancestors().nth(2).ok_or(ErrorKind::NotFound)?)?;
        if all.len() > MOST_KEYS {
            all.sort_by_cached_key(|it| {
                std::cmp::Reverse(it.folder.metadata().and_then(|it| it.modified()).ok())
            });
            all[MOST_KEYS - MOST_KEYS / 10..].iter().for_each(|it| _ = it.forget());
        }
        Ok(())
    }

    /// Returns whether there was any.
    pub fn forget(&self) -> io::Result<bool> {
        match fs::remove_dir_all(&self.folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true),
        }
    }

    /// Of all who ask with this name, only one gets it.
    pub fn claim(&self, name: &str) -> bool {
        create(&self.folder.join(format!("{name}.claim"))).is_ok()
    }

    /// A job that got its size from `oom-detect size` has no other way to know its user's request.
    pub fn default_kb(&self) -> Option<u64> {
        str::from_utf8(&read_file(&self.folder.join(DEFAULT_FILE)).ok()?).ok()?.trim().parse().ok()
    }

    pub fn set_default_kb(&self, kb: u64) -> io::Result<()> {
        self.write(DEFAULT_FILE, format!("{kb}\n").as_bytes(), false)
    }

    /// For a message.
    pub fn cannot(&self, verb: &str, error: &io::Error) -> String {
        let folder = oomparse::Printable::new(self.folder.as_os_str().as_encoded_bytes());
        format!("the history in {folder} cannot be {verb}: {error}")
    }
}
