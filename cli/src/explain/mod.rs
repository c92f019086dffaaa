//! `oom-detect explain`

mod page;
mod records;
mod reporter;
mod text;

use crate::args::{Explain, ReportFormat};
use crate::terminal::warn;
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
