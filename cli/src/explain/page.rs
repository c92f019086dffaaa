//! `explain` as one page of HTML.

use super::reporter::Reporter;
use crate::args::Inputs;
use crate::input::{self, Consumer, Detail, Found, Outcome};
use crate::pages::{self, Bar};
use maud::{Markup, html};
use oomreport::{Growth, Held, Line, Size, Victim};
use std::io::{self, Write};

const MAX_SECTIONS: usize = 200;

#[derive(Default)]
struct Sections {
    reporter: Reporter,
    sections: Vec<Markup>,
    left_out: u64,
}

pub fn print(inputs: &Inputs, out: &mut impl Write) -> io::Result<Outcome> {
    let mut page = Sections::default();
    let outcome = input::read(inputs, &mut page)?;
    let body = html! {
        (pages::caveats(&outcome))
        @if page.left_out > 0 {
            p { "These are the first " (MAX_SECTIONS) " of " (outcome.shown) " kills. A filter can show others." }
        }
        @for section in &page.sections { (section) }
    };
    pages::write_page(out, "Kills for memory", &body).map(|()| outcome)
}

impl Consumer for Sections {
    const DETAIL: Detail = Detail::Report;

    fn take(&mut self, found: Found<'_>) -> io::Result<()> {
        if self.sections.len() >= MAX_SECTIONS {
            self.left_out += 1;
            return Ok(());
        }
        let (victim, lines) = (&found.victim, self.reporter.tell(&found));
        let held = found.node.as_ref().map_or_else(|| victim.held(), |node| node.held.clone());
        self.sections.push(html! {
            section {
                h2 { (victim.record.comm.as_deref().unwrap_or("A process")) " was killed" }
                p.place { (found.heading()) }
                @for line in &lines {
                    p.fixed[line.fixed] { (line.text.strip_prefix(Line::PREFIX).unwrap_or(&line.text)) }
                }
                @if !held.is_empty() {
                    h3 { "What held the memory" }
                    (pages::bars(&Vec::from_iter(held.iter().map(bar))))
                }
                @if let Some(chart) = growth(victim) {
                    h3 { "How it grew" }
                    (chart)
                }
            }
        });
        Ok(())
    }

    fn remark(&mut self, text: String) -> io::Result<()> {
        self.sections.push(pages::remark(&text));
        Ok(())
    }
}

fn bar(held: &Held) -> Bar {
    let about = if held.is_estimate { "about " } else { "" };
    Bar::new(
        held.label.trim_end_matches(','),
        held.kb as f64,
        format!("{about}{}", Size::kb(held.kb)),
    )
}

/// The record keeps two points of the growth, and not each sample.
fn growth(Victim { record, facts, .. }: &Victim) -> Option<Markup> {
    let (Growth::Steady { kb, ms } | Growth::Sudden { kb, ms }) = facts.growth? else {
        return None;
    };
    let end_kb = facts.memory.usage_kb.or(record.limit_kb)?;
    let seconds = jiff::SignedDuration::from_secs(ms.div_ceil(1000).try_into().ok()?);
    Some(pages::rise(end_kb.saturating_sub(kb), end_kb, &format!("{seconds:#} before")))
}
