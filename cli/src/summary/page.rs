//! `summary` as one page of HTML.

use super::tally::{Counts, Tally};
use crate::args::{By, Inputs};
use crate::html::{self, Bar};
use crate::input::{self, Consumer, Found};
use crate::terminal::{counted, warn};
use jiff::civil::DateTime;
use jiff::{Span, ToSpan};
use maud::{Markup, html};
use oomreport::Cause;
use std::collections::BTreeMap;
use std::io::{self, Write};

const MAX_BARS: usize = 12;
const MAX_COLUMNS: usize = 120;

struct Overview {
    all: Tally,
    at_a_limit: Tally,
    full_nodes: Tally,
    causes: Tally,
    /// In local time.
    by_hour: BTreeMap<DateTime, u64>,
    remarks: Vec<String>,
}

impl Consumer for Overview {
    fn take(&mut self, found: Found<'_>) -> io::Result<()> {
        let record = &found.victim.record;
        self.all.add(record);
        self.causes.add(record);
        match record.cause {
            Cause::JobLimit | Cause::StepLimit | Cause::CgroupLimit => self.at_a_limit.add(record),
            Cause::Node | Cause::Numa => self.full_nodes.add(record),
            _ if found.victim.facts.not_a_limit => self.full_nodes.add(record),
            _ => {}
        }
        if let Some(time) = found.when.map(|when| jiff::tz::TimeZone::system().to_datetime(when)) {
            *self.by_hour.entry(time.date().at(time.hour(), 0, 0, 0)).or_default() += 1;
        }
        Ok(())
    }

    fn remark(&mut self, text: String) -> io::Result<()> {
        self.remarks.push(text);
        Ok(())
    }
}

pub fn print(inputs: &Inputs, out: &mut impl Write) -> io::Result<bool> {
    let mut overview = Overview {
        all: Tally::new(&[]),
        at_a_limit: Tally::new(&[By::User, By::Program]),
        full_nodes: Tally::new(&[By::Node]),
        causes: Tally::new(&[By::Cause]),
        by_hour: BTreeMap::new(),
        remarks: Vec::new(),
    };
    let outcome = input::read(inputs, &mut overview)?;
    outcome.nothing_found().into_iter().for_each(warn);
    let undated = outcome.shown - overview.by_hour.values().sum::<u64>();
    let body = html! {
        (html::caveats(&outcome))
        @if let Some(all) = overview.all.rows().next() {
            p { (in_words(&all.counts)) "." }
            section {
                h2 { "Kills over time" }
                @if let Some(chart) = timeline(&overview.by_hour) { (chart) }
                @if undated > 0 { p { "The log gives no date for " (counted(undated, "kill")) "." } }
            }
            (ranking("Who needs help", "Users and programs that met a memory limit.", overview.at_a_limit))
            (ranking("Which nodes run out", "Kills because a node, or a part of it, had no memory left.", overview.full_nodes))
            (ranking("What ran out", "All kills, by their cause.", overview.causes))
        }
        @for remark in &overview.remarks { (html::remark(remark)) }
    };
    html::write_page(out, "Kills for memory: summary", &body).map(|()| !outcome.has_failed)
}

fn in_words(counts: &Counts) -> String {
    let jobs = if counts.jobs > 0 {
        format!(" in {}", counted(counts.jobs.into(), "job"))
    } else {
        String::new()
    };
    counted(counts.kills(), "kill") + &jobs
}

fn ranking(title: &str, meaning: &str, tally: Tally) -> Markup {
    let tally = tally.sorted();
    let bars = Vec::from_iter(tally.rows().take(MAX_BARS).map(|row| Bar {
        label: Vec::from_iter(row.labels()).join(": "),
        value: row.counts.kills(),
        text: in_words(&row.counts),
    }));
    let more = tally.rows().len() - bars.len();
    html! {
        section {
            h2 { (title) }
            p.place { (meaning) }
            @if bars.is_empty() { p { "None." } } @else { (html::bars(&bars)) }
            @if more > 0 { p { "And " (more) " more." } }
        }
    }
}

/// In the shortest unit of time that needs few enough columns.
fn timeline(by_hour: &BTreeMap<DateTime, u64>) -> Option<Markup> {
    let (&first, &last) = (by_hour.keys().next()?, by_hour.keys().next_back()?);
    let day = first.start_of_day();
    let units: [(_, _, Span, _); 4] = [
        ("hour", first, 1.hour(), "%F %R"),
        ("day", day, 1.day(), "%F"),
        ("month", day.first_of_month(), 1.month(), "%Y-%m"),
        ("year", day.first_of_year(), 1.year(), "%Y"),
    ];
    let fits = |&(_, start, step, _): &(_, DateTime, Span, _)| {
        start.series(step).nth(MAX_COLUMNS).is_none_or(|end| end > last)
    };
    let (unit, start, step, form) = units.into_iter().find(fits).unwrap_or(units[3]);
    let bars = Vec::from_iter(start.series(step).take_while(|&from| from <= last).map(|from| {
        let kills = by_hour.range(from..from.saturating_add(step)).map(|(_, kills)| kills).sum();
        Bar { label: from.strftime(form).to_string(), value: kills, text: counted(kills, "kill") }
    }));
    Some(html! { p.place { "Kills per " (unit) "." } (html::columns(&bars)) })
}
