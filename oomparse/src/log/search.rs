//! Finds the lines that can open, name or end a report, without looking at the others.

use memchr::memmem::Finder;

/// So much text stays in the first-level cache between the two searches.
const WINDOW: usize = 16 << 10;

/// What follows `emory` in such a line, unless a wrapped line ends before that.
const AFTER_MEMORY: [&[u8]; 6] = [b":", b"+swap", b" cgroup", b" values", b" (", b"\xc2\xa0"];

#[derive(Debug)]
pub(super) struct Search {
    finders: [Finder<'static>; 2],
}

/// How far each word has been searched for in one text, and whether it is at that place.
pub(super) type Progress = [(usize, bool); 2];

fn is_hit(word: usize, text: &[u8], at: usize) -> bool {
    if word == 0 {
        // Not `oom_kill_process`, which is in every report's stack trace.
        return matches!(text[..at], [.., b'k' | b'K']) && !text[..at].ends_with(b"_k");
    }
    let rest = &text[at + b"emory".len()..];
    AFTER_MEMORY.iter().any(|after| {
        let difference = rest.iter().zip(*after).find(|(found, wanted)| found != wanted);
        difference.is_none_or(|(found, _)| found.is_ascii_control())
    })
}

impl Search {
    pub fn new() -> Self {
        Self { finders: [Finder::new("ill"), Finder::new("emory")] }
    }

    /// A place inside the first such line at or after `start`.
    pub fn next(&self, text: &[u8], start: usize, progress: &mut Progress) -> Option<usize> {
        for each in progress.iter_mut().filter(|(at, _)| *at < start) {
            *each = (start, false);
        }
        loop {
            let word = usize::from(progress[1].0 < progress[0].0);
            let (from, is_there) = progress[word];
            if is_there || from >= text.len() {
                return is_there.then_some(from);
            }
            let finder = &self.finders[word];
            let window = &text[from..text.len().min(from + WINDOW + finder.needle().len())];
            progress[word] = match finder.find(window).map(|at| from + at) {
                Some(at) if is_hit(word, text, at) => (at, true),
                Some(at) => (at + 1, false),
                None => (from + WINDOW, false),
            };
        }
    }
}
