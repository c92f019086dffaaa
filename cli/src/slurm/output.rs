//! Where a batch job's output is.

use std::path::{Path, PathBuf};

/// The job's file name patterns, with all that they can mention.
#[derive(Clone, Debug, Default)]
pub struct Output {
    pub raw_id: u32,
    /// Such as `12` or `10_2`.
    pub id: String,
    pub name: String,
    pub user: String,
    /// Where the script ran.
    pub node: String,
    pub folder: String,
    /// Empty for the default.
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn stdout_file(&self) -> PathBuf {
        let usual = if self.id.contains('_') { "slurm-%A_%a.out" } else { "slurm-%j.out" };
        self.expand(if self.stdout.is_empty() { usual } else { &self.stdout })
    }

    /// The report goes there.
    pub fn stderr_file(&self) -> PathBuf {
        if self.stderr.is_empty() { self.stdout_file() } else { self.expand(&self.stderr) }
    }

    /// See "Filename pattern" in sbatch(1).
    fn expand(&self, pattern: &str) -> PathBuf {
        if pattern.contains('\\') {
            return Path::new(&self.folder).join(pattern.replace('\\', ""));
        }
        let (mut path, mut rest) = (String::new(), pattern);
        while let Some((before, after)) = rest.split_once('%') {
            let mut tail = after.trim_start_matches(|it: char| it.is_ascii_digit()).chars();
            let width = after[..after.len() - tail.as_str().len()].parse().unwrap_or(0);
            let value = tail.next().and_then(|letter| self.value(letter, width.min(10)));
            path += before;
            path += value.as_deref().unwrap_or("%");
            rest = if value.is_some() { tail.as_str() } else { after };
        }
        Path::new(&self.folder).join(path + rest)
    }

    fn value(&self, letter: char, width: usize) -> Option<String> {
        let raw_id = self.raw_id.to_string();
        let (array, index) = self.id.split_once('_').unwrap_or((&raw_id, "4294967294"));
        let padded = |number: &str| format!("{number:0>width$}");
        Some(match letter {
            '%' => "%".into(),
            'j' | 'J' => padded(&raw_id),
            'A' => padded(array),
            'a' => padded(index),
            'b' => padded(index.get(index.len().checked_sub(1)?..)?),
            'n' | 't' => padded("0"),
            's' => "batch".into(),
            'N' => self.node.clone(),
            'u' => self.user.clone(),
            'x' => self.name.clone(),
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
            let [id, name, user, node, folder, stdout] =
                ["10_2", "fit %j", "alice", "n1", "/work", pattern].map(String::from);
            let output =
                Output { raw_id: 14, id, name, user, node, folder, stdout, stderr: String::new() };
            assert_eq!(output.stderr_file(), Path::new(path));
        }
    }
}
