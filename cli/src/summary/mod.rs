//! `oom-detect summary`

mod page;
mod prometheus;
mod tally;

pub use tally::CAUSES;

use crate::args::{By, Summary, SummaryFormat};
use crate::input::{self, Consumer, Found};
use crate::terminal::{cell, local_time, table, warn};
use oomreport::Size;
use serde_json::json;
use std::io::{self, Write};
use tally::{Row, Tally, Value};

impl Consumer for Tally {
    fn take(&mut self, found: Found<'_>) -> io::Result<()> {
        self.add(&found.victim.record);
        Ok(())
    }
}

pub fn run(args: &Summary, out: &mut impl Write) -> io::Result<bool> {
    let format = if args.json { SummaryFormat::Json } else { args.format };
    if format == SummaryFormat::Html {
        return page::print(&args.inputs, out);
    }
    let mut tally = Tally::new(&args.by);
    let outcome = input::read(&args.inputs, &mut tally)?;
    let tally = tally.sorted();
    match (format, outcome.nothing_found()) {
        (SummaryFormat::Prometheus, _) => prometheus::write(out, &tally, !outcome.has_failed)?,
        (SummaryFormat::Json, Some(message)) => warn(message),
        (SummaryFormat::Json, None) => {
            tally.rows().try_for_each(|row| writeln!(out, "{}", as_json(&row)))?
        }
        (_, Some(message)) => writeln!(out, "{message}")?,
        _ if outcome.shown == 0 => {}
        _ => {
            let figures = ["KILLS", "LARGEST RSS", "LAST", "JOBS", "CAUSES"].map(String::from);
            let head = tally.by.iter().map(|by| by.word().to_uppercase()).chain(figures);
            table(out, head.collect(), tally.rows().map(|row| as_cells(&row)))?;
        }
    }
    Ok(!outcome.has_failed)
}

fn as_json(Row { values, counts }: &Row<'_>) -> serde_json::Value {
    let causes = counts.causes().into_iter().map(|(cause, kills)| (cause.word(), kills));
    let mut object = json!({
        "kills": counts.kills(),
        "jobs": counts.jobs,
        "causes": serde_json::Value::from_iter(causes),
        "largest_rss_kb": counts.largest_rss_kb,
        "last": counts.last.map(|time| time.to_string()),
    });
    for &(by, value) in values {
        let (number, text) = match value {
            Value::Number(number) => (Some(number), None),
            Value::Text(text) => (None, Some(text)),
            Value::Unknown => (None, None),
        };
        match by {
            By::Job => [object["job"], object["sluid"]] = [json!(number), json!(text)],
            By::User => [object["user"], object["uid"]] = [json!(by.label(value)), json!(number)],
            _ => object[by.word()] = json!(text),
        }
    }
    object
}

fn as_cells(row: &Row<'_>) -> Vec<String> {
    let counts = &row.counts;
    let last = counts.last.and_then(|time| jiff::Timestamp::from_microsecond(time.unix_us()).ok());
    let causes =
        counts.causes().into_iter().map(|(cause, kills)| format!("{} {kills}", cause.word()));
    let figures = [
        counts.kills().to_string(),
        cell(counts.largest_rss_kb.map(Size::kb)),
        cell(last.map(|time| local_time(time, "%F %R"))),
        counts.jobs.to_string(),
        Vec::from_iter(causes).join(", "),
    ];
    row.labels().chain(figures).collect()
}
