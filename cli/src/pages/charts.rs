//! Charts of plain boxes and text, so that they wrap on a phone and are not scaled down.

use maud::{Markup, html};
use oomreport::Size;

const MAX_BARS: usize = 12;

pub struct Bar {
    label: String,
    value: f64,
    /// The part of the value that is drawn solid.
    solid: f64,
    /// The value, in words.
    text: String,
}

impl Bar {
    pub fn new(label: impl Into<String>, value: f64, text: String) -> Self {
        Self { label: label.into(), value, solid: value, text }
    }

    pub fn with_solid(self, solid: f64) -> Self {
        Self { solid: solid.min(self.value), ..self }
    }
}

fn percent(side: &str, part: f64, whole: f64) -> String {
    format!("{side}:{:.1}%", if whole > 0.0 { 100.0 * part / whole } else { 0.0 })
}

fn largest(bars: &[Bar]) -> f64 {
    bars.iter().map(|bar| bar.value).fold(0.0, f64::max)
}

pub fn bars(bars: &[Bar]) -> Markup {
    let most = largest(bars);
    html! {
        ul.bars {
            @for bar in bars {
                li {
                    span.label { (bar.label) } " " span.value { (bar.text) }
                    div.track { div.whole style=(percent("width", bar.value, most)) { div.solid style=(percent("width", bar.solid, bar.value)) {} } }
                }
            }
        }
    }
}

/// A section with the first few of some bars.
pub fn ranking(title: &str, meaning: &str, all: impl ExactSizeIterator<Item = Bar>) -> Markup {
    let more = all.len().saturating_sub(MAX_BARS);
    let first = Vec::from_iter(all.take(MAX_BARS));
    html! {
        section {
            h2 { (title) }
            p.place { (meaning) }
            @if first.is_empty() { p { "None." } } @else { (bars(&first)) }
            @if more > 0 { p { "And " (more) " more." } }
        }
    }
}

/// For a series in time. Its first and last labels are shown, and its largest value.
pub fn columns(bars: &[Bar]) -> Markup {
    let most = largest(bars);
    let in_words = |bar: &Bar| format!("{}: {}", bar.label, bar.text);
    let description =
        Vec::from_iter(bars.iter().filter(|bar| bar.value > 0.0).map(in_words)).join("; ");
    html! {
        @if let Some(top) = bars.iter().find(|bar| bar.value == most) { p.axis { "Highest, " (in_words(top)) } }
        div.columns role="img" aria-label=(description) {
            @for bar in bars {
                div title=(in_words(bar)) {
                    @if bar.value > 0.0 {
                        div.whole style=(percent("height", bar.value, most)) { div.solid style=(percent("height", bar.solid, bar.value)) {} }
                    }
                }
            }
        }
        p.axis { span { (bars.first().map_or("", |bar| &bar.label)) } @if let [_, .., last] = bars { span { (last.label) } } }
    }
}

/// From one size to another, which was reached at the kill.
pub fn rise(start_kb: u64, end_kb: u64, start: &str) -> Markup {
    bars(
        &[(start, start_kb), ("at the kill", end_kb)]
            .map(|(label, kb)| Bar::new(label, kb as f64, Size::kb(kb).to_string())),
    )
}
