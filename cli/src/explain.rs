//! `oom-detect explain`

use crate::args::Explain;
use crate::input::{self, Consumer, Found};
use crate::records;
use crate::terminal::{Style, paint, warn};
use oomreport::{Narrator, Record};
use std::io::{self, Write};

pub fn run(args: &Explain, out: &mut (impl Write + Send)) -> io::Result<bool> {
    let outcome = match args.json {
        true => records::print(&args.inputs, out)?,
        false => {
            input::read(&args.inputs, &mut Reports { out, narrator: Narrator::new(), last: None })?
        }
    };
    match outcome.nothing_found() {
        Some(message) if args.json => warn(message),
        Some(message) => writeln!(out, "{message}")?,
        None => {}
    }
    Ok(!outcome.has_failed)
}

struct Reports<'a, W> {
    out: &'a mut W,
    narrator: Narrator,
    last: Option<Record>,
}

impl<W: Write + Send> Consumer for Reports<'_, W> {
    fn wants_details(&self) -> bool {
        true
    }

    fn take(&mut self, found: Found<'_>) -> io::Result<()> {
        let record = &found.victim.record;
        let place =
            |it: &Record| (it.node.clone(), it.job, it.sluid.clone(), it.step.clone(), it.limit_kb);
        let is_tied = record.step.is_some() || found.victim.facts.group.is_some();
        // As in the plugin, a step hears each cause once.
        if !(is_tied && self.last.as_ref().is_some_and(|last| place(last) == place(record))) {
            self.narrator = Narrator::new();
        }
        if self.last.is_some() {
            writeln!(self.out)?;
        }
        let heading = heading(&found);
        if !heading.is_empty() {
            writeln!(self.out, "{}", paint(Style::Bold, heading))?;
        }
        for line in self.narrator.tell(&found.victim) {
            writeln!(
                self.out,
                "{}",
                if line.fixed { paint(Style::Red, line.text) } else { line.text }
            )?;
        }
        self.last = Some(found.victim.record);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// What a user at the job would know anyway: when, where and whose.
fn heading(found: &Found<'_>) -> String {
    let record = &found.victim.record;
    let local = |when: jiff::Timestamp| {
        when.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T %Z").to_string()
    };
    let parts = [
        found.partial_time.clone().or(found.when.map(local)),
        record.node.clone(),
        record
            .job
            .map(|job| job.to_string())
            .or(record.sluid.clone())
            .map(|job| format!("job {job}")),
        record.uid.map(|uid| format!("uid {uid}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
