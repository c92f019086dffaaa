//! `summary` as one page of HTML.

use super::tally::{Counts, Row, Tally};
use crate::args::{By, Inputs};
use crate::input::{self, Consumer, Detail, Found};
use crate::pages::{self, Bar, Retries, Timeline};
use crate::terminal::{counted, warn};
use maud::{Markup, html};
use oomreport::{Cause, PeakRecord, Size, Victim};
use std::io::{self, Write};

struct Overview {
    all: Tally,
    users: Tally,
    at_a_limit: Tally,
    full_nodes: Tally,
    causes: Tally,
    timeline: Timeline,
    undated: u64,
    retries: Retries,
    remarks: Vec<String>,
}

impl Consumer for Overview {
    const DETAIL: Detail = Detail::Facts;

    fn ignores(victim: &Victim) -> bool {
        Tally::ignores(victim)
    }

    fn take(&mut self, found: Found<'_>) -> io::Result<()> {
        let record = &found.victim.record;
        for tally in [&mut self.all, &mut self.users, &mut self.causes] {
            tally.add(record);
        }
        match record.cause {
            Cause::JobLimit | Cause::StepLimit | Cause::CgroupLimit => self.at_a_limit.add(record),
            Cause::Node | Cause::Numa => self.full_nodes.add(record),
            _ if found.victim.facts.not_a_limit => self.full_nodes.add(record),
            _ => {}
        }
        match found.when {
            Some(when) => self.timeline.add(when, 1.0, 1.0),
            None => self.undated += 1,
        }
        self.retries.add_kill(&found.victim);
        Ok(())
    }

    fn take_peak(&mut self, peak: &PeakRecord) {
        self.retries.add_peak(peak);
    }

    fn remark(&mut self, text: String) -> io::Result<()> {
        self.remarks.push(text);
        Ok(())
    }
}

pub fn print(inputs: &Inputs, out: &mut impl Write) -> io::Result<bool> {
    let mut overview = Overview {
        all: Tally::new(&[]),
        users: Tally::new(&[By::User]),
        at_a_limit: Tally::new(&[By::User, By::Program]).with_requests(),
        full_nodes: Tally::new(&[By::Node]),
        causes: Tally::new(&[By::Cause]),
        timeline: Timeline::new(),
        undated: 0,
        retries: Retries::default(),
        remarks: Vec::new(),
    };
    let outcome = input::read(inputs, &mut overview)?;
    outcome.nothing_found().into_iter().for_each(warn);
    let (timeline, at_a_limit) = (&overview.timeline, overview.at_a_limit.sorted());
    let body = html! {
        (pages::caveats(&outcome))
        @if let Some(all) = overview.all.rows().next() {
            p { (in_words(&all.counts)) ". " (timeline.period().unwrap_or_default()) }
            (pages::figures(&[
                (all.counts.kills().to_string(), "processes killed"),
                (all.counts.jobs.to_string(), "jobs affected"),
                (overview.users.rows().len().to_string(), "users affected"),
                (overview.full_nodes.rows().len().to_string(), "nodes that ran out"),
            ]))
            section {
                h2 { "Kills over time" }
                @if let Some(chart) = timeline.chart("Kills", "", |kills, _| counted(kills as u64, "kill")) { (chart) }
                @if overview.undated > 0 { p { "The log gives no date for " (counted(overview.undated, "kill")) "." } }
            }
            (pages::ranking("Who needs help", "Users and programs that met a memory limit.", at_a_limit.rows().map(|row| kills(&row, label(&row)))))
            (requests(&at_a_limit))
            (overview.retries.section())
            (pages::ranking("Which nodes run out", "Kills because a node, or a part of it, had no memory left.", overview.full_nodes.sorted().rows().map(|row| kills(&row, label(&row)))))
            (pages::ranking("What ran out", "All kills, by their cause.", overview.causes.sorted().rows().map(|row| kills(&row, cause(&row)))))
        }
        @for remark in &overview.remarks { (pages::remark(remark)) }
    };
    pages::write_page(out, "Kills for memory: summary", &body).map(|()| !outcome.has_failed)
}

fn in_words(counts: &Counts) -> String {
    let jobs = if counts.jobs > 0 {
        format!(" in {}", counted(counts.jobs.into(), "job"))
    } else {
        String::new()
    };
    counted(counts.kills(), "kill") + &jobs
}

fn label(row: &Row<'_>) -> String {
    Vec::from_iter(row.labels()).join(": ")
}

fn cause(row: &Row<'_>) -> String {
    let words = match Cause::from_word(&label(row)).unwrap_or_default() {
        Cause::JobLimit => "The job's limit",
        Cause::StepLimit => "A step's limit",
        Cause::CgroupLimit => "Another cgroup's limit",
        Cause::Node => "The whole node",
        Cause::Numa => "Some NUMA nodes",
        Cause::Unknown => "Not known",
    };
    words.into()
}

fn kills(row: &Row<'_>, label: String) -> Bar {
    Bar::new(label, row.counts.kills() as f64, in_words(&row.counts))
}

fn requests(tally: &Tally) -> Markup {
    let bar = |row: Row<'_>| {
        let (limit_kb, suggested_kb) = row.request?;
        let text = format!(
            "had {}, may need {}",
            Size::kb(limit_kb).exact(),
            Size::kb(suggested_kb).exact()
        );
        Some(Bar::new(label(&row), suggested_kb as f64, text).with_solid(limit_kb as f64))
    };
    let meaning = "The largest limit that each has met (dark), against the size that its report suggests (light). That size is an estimate.";
    pages::ranking(
        "Request against need",
        meaning,
        Vec::from_iter(tally.rows().filter_map(bar)).into_iter(),
    )
}
