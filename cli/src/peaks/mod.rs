//! `oom-detect peaks`: who asks for how much more than they hold.

mod page;
mod read;
mod tally;

use crate::args::{Peaks, PeaksBy, SummaryFormat};
use crate::prometheus::{Series, write_one};
use crate::terminal::{cell, table, warn};
use oomreport::Size;
use read::{Outcome, nothing_found};
use serde_json::json;
use std::io::{self, Write};
use tally::{Row, Sums, Tally, gib_hours};

const HEAD: [&str; 7] = ["JOBS", "ASKED", "HELD", "USED", "UNUSED GiB-h", "LARGEST PEAK", "ENOUGH"];
const LEGEND: &str = "\
ASKED and HELD are the means of the jobs' requests and peaks, per node. A long job counts more.
ENOUGH is an estimate: the largest peak plus 25%, plus the files in use. It is missing where no job
succeeded, or where one was short of memory and no other shows how much it needed.";

pub fn run(args: &Peaks, out: &mut impl Write) -> io::Result<bool> {
    let format = if args.json { SummaryFormat::Json } else { args.format };
    if format == SummaryFormat::Html {
        return page::print(args, out);
    }
    let usual = [if args.files.is_empty() { PeaksBy::Name } else { PeaksBy::User }];
    let mut tally = Tally::new(if args.by.is_empty() { &usual } else { &args.by });
    let outcome = read::read(args, &mut |peak| tally.add(peak));
    let tally = tally.sorted();
    match (format, tally.rows().len()) {
        (SummaryFormat::Prometheus, _) => write_metrics(out, &tally, &outcome)?,
        (_, 0) if outcome.has_failed && outcome.found == 0 => {}
        (SummaryFormat::Json, 0) => warn(nothing_found(&outcome)),
        (SummaryFormat::Json, _) => {
            tally.rows().try_for_each(|row| writeln!(out, "{}", as_json(&row)))?
        }
        (_, 0) => writeln!(out, "{}", nothing_found(&outcome))?,
        _ => {
            let head =
                tally.by.iter().map(|by| by.word().to_uppercase()).chain(HEAD.map(String::from));
            table(out, head.collect(), tally.rows().map(|row| as_cells(&row)))?;
            writeln!(out, "\n{LEGEND}")?;
        }
    }
    Ok(!outcome.has_failed)
}

fn as_cells(row: &Row) -> Vec<String> {
    let (sums, [asked_kb, held_kb]) = (&row.sums, row.sums.means_kb());
    let figures = [
        sums.jobs.to_string(),
        Size::kb(asked_kb).to_string(),
        Size::kb(held_kb).to_string(),
        format!("{:.0}%", sums.used_percent()),
        gib_hours(sums.gib_hours()[2]),
        Size::kb(sums.largest_peak_kb).to_string(),
        cell(sums.enough_kb().map(|kb| format!("--mem={}", Size::kb(kb).exact()))),
    ];
    row.cells().map(|(_, label)| label).chain(figures).collect()
}

fn as_json(row: &Row) -> serde_json::Value {
    let (sums, [asked, held, unused], [asked_kb, held_kb]) =
        (&row.sums, row.sums.gib_hours(), row.sums.means_kb());
    let mut object = json!({
        "jobs": sums.jobs,
        "asked_gib_hours": asked,
        "held_gib_hours": held,
        "unused_gib_hours": unused,
        "mean_asked_kb": asked_kb,
        "mean_peak_kb": held_kb,
        "largest_peak_kb": sums.largest_peak_kb,
        "enough_mem_mb": sums.enough_kb().map(|kb| kb / 1024),
    });
    row.labels().for_each(|(key, label)| object[key] = json!(label));
    row.uid().into_iter().for_each(|uid| object["uid"] = json!(uid));
    object
}

fn write_metrics(out: &mut impl Write, tally: &Tally, outcome: &Outcome) -> io::Result<()> {
    fn byte_seconds(sums: &Sums, which: usize) -> Option<u128> {
        Some((sums.gib_hours()[which] * (3600u64 << 30) as f64).round() as u128)
    }
    let series = Series::new(tally.rows().map(|row| (row.cells().collect(), row.sums)));
    series
        .write(out, "oom_peak_jobs", "Jobs whose peak was measured.", |it| Some(it.jobs.into()))?;
    series.write(
        out,
        "oom_asked_byte_seconds",
        "Their requests, times their run times.",
        |it| byte_seconds(it, 0),
    )?;
    series.write(out, "oom_unused_byte_seconds", "The part of that above their peaks.", |it| {
        byte_seconds(it, 2)
    })?;
    series.write(out, "oom_largest_peak_bytes", "The largest peak on a node.", |it| {
        Some(u128::from(it.largest_peak_kb) << 10)
    })?;
    write_one(out, "oom_peaks_damaged_lines", "Lines that could not be read.", outcome.damaged)?;
    write_one(
        out,
        "oom_peaks_input_ok",
        "1 if all of the input could be read.",
        (!outcome.has_failed).into(),
    )
}
