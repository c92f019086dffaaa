//! The work on a chunk that need not wait for the one before it.

use super::{line_ends, syslog, text_kind};
use crate::job_output;
use memchr::memmem::{self, Finder};
use oomparse::Searched;
use std::sync::LazyLock;

/// Each is of a kernel's report, and so shows that the killer ran. Only the last is on a line without a process's name,
/// for which journalctl can hide a line.
pub const KILLER_MARKS: [&str; 3] = ["invoked oom-killer", "of memory: Kill process", TABLE_MARK];
const TABLE_MARK: &str = "Tasks state (memory values";
/// Slurm's own lines about a kill go to syslog too.
const SLURMS_MARKS: [&str; 2] = ["kill event", "exceeded memory limit"];

pub struct Marked<'a> {
    /// For the kernel's lines.
    pub searched: Searched<'a>,
    /// A place in each other line that may tell of a kill.
    pub places: Vec<usize>,
    /// It has a kernel's report, and lines of the kernel's that journalctl has hidden.
    pub has_hidden_lines: bool,
}

fn is_around(chunk: &[u8], at: usize, mark: &str) -> bool {
    let mut places = chunk[at.saturating_sub(32)..chunk.len().min(at + 32)].windows(mark.len());
    places.any(|it| it[0] == mark.as_bytes()[0] && it == mark.as_bytes())
}

/// What a job's output can show matters only while an input has named no victim.
///
/// `None` if the chunk's line ends must be changed first.
pub fn mark(chunk: &[u8], has_named_a_victim: bool, has_line_feeds: bool) -> Option<Marked<'_>> {
    static SYSLOG: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(syslog::MARK));
    let (mut syslogs, mut needs_line_feeds) = (Vec::new(), false);
    let searched = Searched::with(chunk, |part| {
        let with_overlap = &chunk[part.start..chunk.len().min(part.end + syslog::MARK.len() - 1)];
        syslogs.extend(SYSLOG.find_iter(with_overlap).map(|at| part.start + at));
        needs_line_feeds = !has_line_feeds && (needs_line_feeds || line_ends::has_any(chunk, part));
    });
    if needs_line_feeds {
        return None;
    }
    let mut places = syslogs;
    if !has_named_a_victim {
        // Each of these has a word that the search for the kernel's lines has found.
        let is_marked = |&at: &usize| {
            KILLER_MARKS.iter().chain(&SLURMS_MARKS).any(|mark| is_around(chunk, at, mark))
        };
        places.extend(searched.places().iter().copied().filter(is_marked));
        if !text_kind::is_of_a_nodes_log(chunk) {
            places.extend(job_output::MARKS.places(chunk));
        }
        places.sort();
    }
    let has_hidden_lines = searched.places().iter().any(|&at| is_around(chunk, at, TABLE_MARK))
        && memmem::find_iter(chunk, "B blob data]").any(|at| is_around(chunk, at, "kernel: ["));
    Some(Marked { searched, places, has_hidden_lines })
}
