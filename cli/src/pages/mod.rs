//! The frame of a self-contained page. maud escapes all text that goes in.

mod charts;
mod retries;
mod timeline;

pub use charts::{Bar, bars, ranking, rise};
pub use retries::Retries;
pub use timeline::Timeline;

use crate::input::Outcome;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use std::io::{self, Write};

pub fn write_page(out: &mut impl Write, title: &str, body: &Markup) -> io::Result<()> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { (title) }
                (body)
                footer { "Made by oom-detect " (env!("CARGO_PKG_VERSION")) "." }
            }
        }
    };
    writeln!(out, "{}", page.0)
}

/// The reader of a page has not seen the command's warnings.
pub fn caveats(outcome: &Outcome) -> Markup {
    html! {
        @if let Some(message) = outcome.nothing_found() { (remark(&message)) }
        @if outcome.has_failed { p.fixed { "Not all of the input could be read, so kills may be missing." } }
    }
}

pub fn remark(text: &str) -> Markup {
    html! { section { @for line in text.lines() { p { (line) } } } }
}

/// A few large numbers, each with its meaning.
pub fn figures(figures: &[(String, &str)]) -> Markup {
    html! { ul.figures { @for (figure, meaning) in figures { li { strong { (figure) } " " (meaning) } } } }
}
