//! Colour, warnings, progress and tables.

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use oomparse::Printable;
use std::fmt::Display;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

const MAX_COLUMN_WIDTH: usize = 60;

static HAS_COLOUR: LazyLock<bool> =
    LazyLock::new(|| AutoStream::choice(&io::stdout()) != ColorChoice::Never);
static SHOWS_STATUS: AtomicBool = AtomicBool::new(false);

pub const BOLD: Style = Style::new().bold();
pub const RED: Style = AnsiColor::Red.on_default();
pub const GREEN: Style = AnsiColor::Green.on_default();
pub const YELLOW: Style = AnsiColor::Yellow.on_default();

pub fn paint(style: Style, text: impl Display) -> String {
    let style = if *HAS_COLOUR { style } else { Style::new() };
    format!("{style}{text}{style:#}")
}

/// Text from outside, made safe to print.
pub fn shown(text: impl AsRef<[u8]>) -> String {
    Printable::new(text.as_ref()).to_string()
}

pub fn shown_path(path: &Path) -> String {
    shown(path.as_os_str().as_bytes())
}

/// Unlike `eprintln!`, it does not panic on a closed stderr.
pub fn warn(message: impl Display) {
    clear_status();
    let _ = writeln!(io::stderr(), "oom-detect: {message}");
}

/// Shows a line on the terminal that the next one replaces.
pub fn status(text: impl Display) {
    SHOWS_STATUS.store(true, Ordering::Relaxed);
    let _ = write!(io::stderr(), "\r\x1b[K{text}");
}

pub fn clear_status() {
    if SHOWS_STATUS.swap(false, Ordering::Relaxed) {
        let _ = write!(io::stderr(), "\r\x1b[K");
    }
}

/// `1 kill`, `2 kills`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A cell, with `-` for what is unknown.
pub fn cell(value: Option<impl Display>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

pub fn local_time(time: jiff::Timestamp, form: &str) -> String {
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime(form).to_string()
}

/// Goes through the rows twice and keeps none, since there can be a million.
pub fn table(
    out: &mut impl Write,
    head: Vec<String>,
    rows: impl Iterator<Item = Vec<String>> + Clone,
) -> io::Result<()> {
    let mut widths = vec![0; head.len()];
    let all = std::iter::once(head).chain(rows);
    for row in all.clone() {
        for (width, cell) in widths.iter_mut().zip(row) {
            *width = cell.chars().count().clamp(*width, MAX_COLUMN_WIDTH);
        }
    }
    for (index, row) in all.enumerate() {
        let line: String =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        match index {
            0 => writeln!(out, "{}", paint(BOLD, line.trim_end()))?,
            _ => writeln!(out, "{}", line.trim_end())?,
        }
    }
    Ok(())
}
