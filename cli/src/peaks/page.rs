//! `peaks` as one page of HTML.

use super::read::{nothing_found, read};
use super::tally::{Row, Sums, Tally, gib_hours};
use crate::args::{Peaks, PeaksBy};
use crate::pages::{self, Bar, Retries, Timeline};
use crate::terminal::counted;
use maud::html;
use oomreport::Size;
use std::io::{self, Write};

const RANKINGS: [(&str, &[PeaksBy]); 4] = [
    ("Request against need, by user", &[PeaksBy::User]),
    ("By user and job name", &[PeaksBy::User, PeaksBy::Name]),
    ("By account", &[PeaksBy::Account]),
    ("By partition", &[PeaksBy::Partition]),
];
const MEANING: &str = "The whole bar is what was asked for, and the dark part is what was held at the peak. The sizes are means, per node.";

pub fn print(args: &Peaks, out: &mut impl Write) -> io::Result<bool> {
    let (mut all, mut tallies) = (Tally::new(&[]), RANKINGS.map(|(_, by)| Tally::new(by)));
    let (mut timeline, mut retries) = (Timeline::new(), Retries::default());
    let outcome = read(args, &mut |peak| {
        tallies.iter_mut().chain([&mut all]).for_each(|tally| tally.add(peak));
        retries.add_peak(peak);
        let [asked, _, unused] = Sums::of(peak).gib_hours();
        peak.time.into_iter().for_each(|time| timeline.add(time, asked, asked - unused));
    });
    let in_words =
        |asked, held| format!("{} GiB-hours asked for, {} held", gib_hours(asked), gib_hours(held));
    let body = html! {
        @if outcome.has_failed { p.fixed { "Not all of the input could be read, so jobs may be missing." } }
        @if let Some(Row { sums, .. }) = all.rows().next() {
            p { (timeline.period().unwrap_or_default()) " Each job counts as if it had held its peak for its whole run, so at least this much was unused." }
            (pages::figures(&[
                (sums.jobs.to_string(), "jobs"),
                (gib_hours(sums.gib_hours()[0]), "GiB-hours asked for"),
                (gib_hours(sums.gib_hours()[2]), "GiB-hours unused"),
                (format!("{:.0}%", sums.used_percent()), "of the requests was held"),
            ]))
            @if let Some(chart) = timeline.chart("Memory asked for", "The dark part was held. A job counts when it ends.", in_words) {
                section { h2 { "Over time" } (chart) }
            }
            @for ((title, _), tally) in RANKINGS.iter().zip(tallies.map(Tally::sorted)) {
                @if tally.rows().any(|row| row.keys.iter().all(|(_, value)| value.is_some())) {
                    (pages::ranking(title, MEANING, tally.rows().map(|row| bar(&row))))
                }
            }
            (retries.section())
        } @else { p { (nothing_found(&outcome)) } }
    };
    pages::write_page(out, "Memory asked for, and held", &body).map(|()| !outcome.has_failed)
}

fn bar(row: &Row) -> Bar {
    let ([asked, _, unused], [asked_kb, held_kb]) = (row.sums.gib_hours(), row.sums.means_kb());
    let text = format!(
        "asks for {}, holds {}; {} GiB-hours unused in {}",
        Size::kb(asked_kb),
        Size::kb(held_kb),
        gib_hours(unused),
        counted(row.sums.jobs, "job")
    );
    Bar::new(Vec::from_iter(row.cells().map(|(_, label)| label)).join(": "), asked, text)
        .with_solid(asked - unused)
}
