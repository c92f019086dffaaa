//! `oom-detect summary`

mod page;
mod tally;

use crate::args::{By, Summary, SummaryFormat};
use crate::doctor::is_trial;
use crate::input::{self, Consumer, Detail, Found};
use crate::prometheus::{Series, write_one};
use crate::terminal::{cell, local_time, table, warn};
use oomreport::{Size, Victim};
use serde_json::json;
use std::io::{self, Write};
use tally::{Counts, Row, Tally, Value};

impl Consumer for Tally {
    const DETAIL: Detail = Detail::Victim;

    fn ignores(victim: &Victim) -> bool {
        is_trial(victim)
    }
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
        (SummaryFormat::Prometheus, _) => write_metrics(out, &tally, !outcome.has_failed)?,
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

fn write_metrics(out: &mut impl Write, tally: &Tally, is_whole: bool) -> io::Result<()> {
    let series =
        Series::new(tally.rows().map(|row| {
            (tally.by.iter().map(|by| by.word()).zip(row.labels()).collect(), row.counts)
        }));
    series.write(out, "oom_kills", "Processes that were killed for memory.", |it| {
        Some(it.kills().into())
    })?;
    series.write(out, "oom_jobs", "Jobs that lost a process.", |it| Some(it.jobs.into()))?;
    series.write(out, "oom_largest_rss_bytes", "The largest victim.", |it| {
        Some(u128::from(it.largest_rss_kb?) << 10)
    })?;
    series.write(out, "oom_last_kill_timestamp_seconds", "The time of the latest kill.", |it| {
        it.last?.as_second().try_into().ok()
    })?;
    let (all, listed): (u64, u64) =
        (tally.rows().map(|row| row.counts.kills()).sum(), series.rows().map(Counts::kills).sum());
    write_one(out, "oom_all_kills", "All kills in the input.", all)?;
    write_one(out, "oom_unlisted_kills", "Kills that oom_kills has no room for.", all - listed)?;
    write_one(out, "oom_input_ok", "1 if all of the input could be read.", is_whole.into())
}

fn as_json(Row { values, counts, .. }: &Row<'_>) -> serde_json::Value {
    let causes = counts.causes().into_iter().map(|(cause, kills)| (cause.word(), kills));
    let mut object = json!({
        "kills": counts.kills(),
        "jobs": counts.jobs,
        "causes": serde_json::Value::from_iter(causes),
        "largest_rss_kb": counts.largest_rss_kb,
        "last": counts.last.map(|time| format!("{time:.6}")),
    });
    for &(by, value) in values {
        let (number, text) = match value {
            Value::Number(number) => (Some(number), None),
            Value::Element { array, index, job } => {
                [object["array_job"], object["array_task"]] = [json!(array), json!(index)];
                (Some(job), None)
            }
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

    let causes =
        counts.causes().into_iter().map(|(cause, kills)| format!("{} {kills}", cause.word()));
    let figures = [
        counts.kills().to_string(),
        cell(counts.largest_rss_kb.map(Size::kb)),
        cell(counts.last.map(|time| local_time(time, "%F %R"))),
        counts.jobs.to_string(),
        Vec::from_iter(causes).join(", "),
    ];
    row.labels().chain(figures).collect()
}
