//! The command's readers of a job's output, seff and sacct.

#![no_main]
#![allow(dead_code, unused_imports, reason = "the command uses the rest of these modules")]

#[path = "../../../cli/src/job_output/mod.rs"]
mod job_output;
#[path = "../../../cli/src/terminal.rs"]
mod terminal;

use job_output::{MARKS, MarkedLines, Reading};

fn answer(text: &[u8], chunk_length: usize) -> Option<String> {
    let (mut reading, mut lines) = (Reading::default(), MarkedLines::default());
    for chunk in text.chunks(chunk_length) {
        lines.feed(chunk, &MARKS.places(chunk), &mut |line| reading.add(line));
    }
    lines.finish(&mut |line| reading.add(line));
    let _ = (
        reading.report.suggested_mb(),
        reading.report.enough_mb(),
        reading.sightings.suggested_mb(),
    );
    reading.describe("it")
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    for chunk_length in [7, 1 << 16] {
        let answer = answer(text, chunk_length).unwrap_or_default();
        assert!(!answer.contains(|it: char| it.is_control() && it != '\n'), "{answer:?}");
    }
});
