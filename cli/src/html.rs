//! The frame and the charts of a self-contained page. maud escapes all text that goes in.

use crate::input::Outcome;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use oomreport::Size;
use std::io::{self, Write};

const WIDTH: u64 = 720;
const MAX_LABEL_CHARS: usize = 32;

pub struct Bar {
    pub label: String,
    pub value: u64,
    /// The value, in words.
    pub text: String,
}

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
        @if let Some(message) = outcome.nothing_found() { p { (message) } }
        @if outcome.has_failed { p.fixed { "Not all of the input could be read, so kills may be missing." } }
    }
}

pub fn remark(text: &str) -> Markup {
    html! { section { @for line in text.lines() { p { (line) } } } }
}

/// A part of `length`, of at least 1 for a value that is not 0.
fn scaled(value: u64, most: u64, length: u64) -> u64 {
    let part = (u128::from(value) * u128::from(length)).div_ceil(most.max(1).into());
    part.try_into().unwrap_or(length)
}

fn chart(height: u64, description: &str, content: &Markup) -> Markup {
    html! { svg viewBox=(format!("0 0 {WIDTH} {height}")) role="img" aria-label=(description) { (content) } }
}

fn description(bars: &[Bar]) -> String {
    Vec::from_iter(
        bars.iter().filter(|it| it.value > 0).map(|it| format!("{}: {}", it.label, it.text)),
    )
    .join("; ")
}

pub fn bars(bars: &[Bar]) -> Markup {
    const START: u64 = 290;
    const ROW: u64 = 26;
    let most = bars.iter().map(|bar| bar.value).max().unwrap_or(0);
    let content = html! {
        @for (bar, top) in bars.iter().zip((0..).map(|row: u64| row * ROW)) {
            @let length = scaled(bar.value, most, 280);
            @let label = String::from_iter(bar.label.chars().take(MAX_LABEL_CHARS));
            g {
                title { (bar.label) ": " (bar.text) }
                text x=(START - 8) y=(top + 17) text-anchor="end" { (label) @if label != bar.label { "…" } }
                rect x=(START) y=(top + 4) width=(length) height=(ROW - 8) {}
                text x=(START + length + 6) y=(top + 17) { (bar.text) }
            }
        }
    };
    chart(bars.len() as u64 * ROW, &description(bars), &content)
}

/// For a series in time. Its first and last labels are shown.
pub fn columns(bars: &[Bar]) -> Markup {
    const LEFT: u64 = 56;
    const BASE: u64 = 150;
    let most = bars.iter().map(|bar| bar.value).max().unwrap_or(0);
    let step = (WIDTH - LEFT) as f64 / bars.len().max(8) as f64;
    let x = |place: f64| format!("{:.1}", LEFT as f64 + place * step);
    let content = html! {
        @for (y, value) in [(BASE - 140, most), (BASE, 0)] {
            line x1=(LEFT) x2=(WIDTH) y1=(y) y2=(y) {}
            text x=(LEFT - 6) y=(y + 4) text-anchor="end" { (value) }
        }
        @for (place, bar) in bars.iter().enumerate().filter(|(_, bar)| bar.value > 0) {
            @let height = scaled(bar.value, most, 140);
            rect x=(x(place as f64 + 0.1)) y=(BASE - height) width=(format!("{:.1}", step * 0.8)) height=(height) {
                title { (bar.label) ": " (bar.text) }
            }
        }
        @if let Some(first) = bars.first() { text x=(LEFT) y=(BASE + 18) { (first.label) } }
        @if let [_, _, .., last] = bars {
            text x=(x(bars.len() as f64)) y=(BASE + 18) text-anchor="end" { (last.label) }
        }
    };
    chart(BASE + 24, &description(bars), &content)
}

/// From one size to another, which was reached at the kill.
pub fn rise(start_kb: u64, end_kb: u64, start: &str) -> Markup {
    const LEFT: u64 = 70;
    const RIGHT: u64 = WIDTH - 70;
    const BASE: u64 = 120;
    let [first, last] = [start_kb, end_kb].map(|kb| BASE - scaled(kb, end_kb, 110));
    let [from, to] = [start_kb, end_kb].map(Size::kb);
    let content = html! {
        polygon points=(format!("{LEFT},{BASE} {LEFT},{first} {RIGHT},{last} {RIGHT},{BASE}")) {}
        text x=(LEFT - 6) y=(first + 4) text-anchor="end" { (from) }
        text x=(RIGHT + 6) y=(last + 4) { (to) }
        text x=(LEFT) y=(BASE + 18) { (start) }
        text x=(RIGHT) y=(BASE + 18) text-anchor="end" { "the kill" }
    };
    chart(BASE + 24, &format!("From {from} to {to}"), &content)
}
