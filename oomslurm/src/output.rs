//! Where a batch job's output is.

use crate::JobId;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// The job's file name patterns, with all that they can mention. Names and paths can hold any byte.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub raw_id: u32,
    pub id: JobId,
    pub name: OsString,
    pub user: String,
    /// Where the script ran. Empty if it never did.
    pub node: String,
    pub folder: PathBuf,
    /// Empty for the default.
    pub stdout: OsString,
    pub stderr: OsString,
}

impl Output {
    pub fn stdout_file(&self) -> PathBuf {
        self.file(&self.stdout)
    }

    /// The report goes there.
    pub fn stderr_file(&self) -> PathBuf {
        self.file(if self.stderr.is_empty() { &self.stdout } else { &self.stderr })
    }

    fn file(&self, pattern: &OsStr) -> PathBuf {
        let usual = if self.id.array().is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        let name =
            self.expand(if pattern.is_empty() { usual.as_bytes() } else { pattern.as_bytes() });
        self.folder.join(OsStr::from_bytes(&name))
    }

    /// See "Filename pattern" in sbatch(1).
    fn expand(&self, pattern: &[u8]) -> Vec<u8> {
        if pattern.contains(&b'\\') {
            return pattern.iter().copied().filter(|&byte| byte != b'\\').collect();
        }
        let (mut path, mut rest) = (Vec::new(), pattern);
        while let Some(at) = rest.iter().position(|&byte| byte == b'%') {
            let after = &rest[at + 1..];
            let (digits, tail) =
                after.split_at(after.iter().take_while(|it| it.is_ascii_digit()).count());
            let width = String::from_utf8_lossy(digits).parse().unwrap_or(0);
            let value = tail.first().and_then(|&letter| self.value(letter, width.min(10)));
            path.extend(&rest[..at]);
            path.extend(value.as_deref().unwrap_or(b"%"));
            rest = if value.is_some() { &tail[1..] } else { after };
        }
        [&path, rest].concat()
    }

    fn value(&self, letter: u8, width: usize) -> Option<Vec<u8>> {
        let (array, index) = match self.id {
            JobId::Element { array, index } => (array, index),
            _ => (self.raw_id, u32::MAX - 1),
        };
        let padded = |number: u32| format!("{number:0width$}").into_bytes();
        Some(match letter {
            b'%' => b"%".into(),
            b'j' | b'J' => padded(self.raw_id),
            b'A' => padded(array),
            b'a' => padded(index),
            b'b' => padded(index % 10),
            b'n' | b't' => padded(0),
            b's' => b"batch".into(),
            b'N' => self.node.as_bytes().into(),
            b'u' => self.user.as_bytes().into(),
            b'x' => self.name.as_bytes().into(),
            _ => return None,
        })
    }
}

/// Slurm empties the file that a link points to. That file may have been moved aside already.
pub fn resolved(file: PathBuf) -> PathBuf {
    let target = || Some(file.with_file_name(std::fs::read_link(&file).ok()?));
    file.canonicalize().ok().or_else(target).unwrap_or(file)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_are_expanded_as_slurm_does() {
        for (pattern, path) in [
            ("", "/work/slurm-10_2.out"),
            ("/log/%u/%x-%4j.%N", "/log/alice/fit %j-0014.n1"),
            ("%A_%3a%%%q%", "/work/10_002%%q%"),
            ("a\\%j", "/work/a%j"),
        ] {
            let output = Output {
                raw_id: 14,
                id: JobId::Element { array: 10, index: 2 },
                name: "fit %j".into(),
                user: "alice".into(),
                node: "n1".into(),
                folder: "/work".into(),
                stdout: pattern.into(),
                stderr: OsString::new(),
            };
            assert_eq!(output.stderr_file(), PathBuf::from(path));
        }
    }
}
