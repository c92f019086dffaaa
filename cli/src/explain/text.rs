//! `explain` as text.

use super::reporter::Reporter;
use crate::args::Inputs;
use crate::input::{self, Consumer, Detail, Found, Outcome};
use crate::terminal::{BOLD, RED, paint};
use std::io::{self, Write};

pub fn print(inputs: &Inputs, out: &mut (impl Write + Send)) -> io::Result<Outcome> {
    input::read(inputs, &mut Reports { out, reporter: Reporter::default(), has_written: false })
}

struct Reports<'a, W> {
    out: &'a mut W,
    reporter: Reporter,
    has_written: bool,
}

impl<W: Write> Reports<'_, W> {
    fn start_a_paragraph(&mut self) -> io::Result<()> {
        if std::mem::replace(&mut self.has_written, true) { writeln!(self.out) } else { Ok(()) }
    }
}

impl<W: Write + Send> Consumer for Reports<'_, W> {
    const DETAIL: Detail = Detail::Report;

    fn take(&mut self, found: Found<'_>) -> io::Result<()> {
        self.start_a_paragraph()?;
        let heading = found.heading();
        if !heading.is_empty() {
            writeln!(self.out, "{}", paint(BOLD, heading))?;
        }
        for line in self.reporter.tell(&found) {
            writeln!(self.out, "{}", if line.fixed { paint(RED, line.text) } else { line.text })?;
        }
        Ok(())
    }

    fn remark(&mut self, text: String) -> io::Result<()> {
        self.start_a_paragraph()?;
        writeln!(self.out, "{text}")
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
