//! `oom-detect explain`

mod page;
mod records;
mod text;

use crate::args::{Explain, ReportFormat};
use crate::input::Found;
use crate::terminal::warn;
use oomreport::{Line, Narrator, Record};
use std::io::{self, Write};

pub fn run(args: &Explain, out: &mut (impl Write + Send)) -> io::Result<bool> {
    let format = if args.json { ReportFormat::Json } else { args.format };
    let outcome = match format {
        ReportFormat::Text => text::print(&args.inputs, out)?,
        ReportFormat::Json => records::print(&args.inputs, out)?,
        ReportFormat::Html => page::print(&args.inputs, out)?,
    };
    match outcome.nothing_found() {
        Some(message) if format == ReportFormat::Text => writeln!(out, "{message}")?,
        Some(message) => warn(message),
        None => {}
    }
    Ok(!outcome.has_failed)
}

/// Words one victim after another.
#[derive(Default)]
struct Reporter {
    narrator: Narrator,
    last: Option<Record>,
}

impl Reporter {
    fn tell(&mut self, found: &Found<'_>) -> Vec<Line> {
        let record = &found.victim.record;
        let place =
            |it: &Record| (it.node.clone(), it.job, it.sluid.clone(), it.step.clone(), it.limit_kb);
        let is_tied = record.step.is_some() || found.victim.facts.group.is_some();
        // As in the plugin, a step hears each cause once.
        if !(is_tied && self.last.as_ref().is_some_and(|last| place(last) == place(record))) {
            self.narrator = Narrator::default();
        }
        self.last = Some(record.clone());
        let mut lines = self.narrator.tell(&found.victim);
        lines.extend(found.node.iter().flat_map(|node| &node.sentences).map(Line::note));
        lines
    }
}
