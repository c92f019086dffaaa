//! Colour, warnings, progress and tables.

use oomparse::Printable;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

static HAS_COLOUR: LazyLock<bool> = LazyLock::new(|| {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    io::stdout().is_terminal() && variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
});
static SHOWS_STATUS: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub enum Style {
    Bold = 1,
    Red = 31,
    Green = 32,
    Yellow = 33,
}

pub fn paint(style: Style, text: impl Display) -> String {
    match *HAS_COLOUR {
        true => format!("\x1b[{}m{text}\x1b[0m", style as u8),
        false => text.to_string(),
    }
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

pub fn table<const N: usize>(
    out: &mut impl Write,
    head: [&str; N],
    rows: &[[String; N]],
) -> io::Result<()> {
    let head = head.map(String::from);
    let all = || std::iter::once(&head).chain(rows);
    let width =
        |column: usize| all().map(|row| row[column].chars().count()).max().unwrap_or(0).min(60);
    let widths: [usize; N] = std::array::from_fn(width);
    for (index, row) in all().enumerate() {
        let line: String =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        match index {
            0 => writeln!(out, "{}", paint(Style::Bold, line.trim_end()))?,
            _ => writeln!(out, "{}", line.trim_end())?,
        }
    }
    Ok(())
}
