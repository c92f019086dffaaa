//! `oom-detect summary`

use crate::args::{By, Summary};
use crate::input::{self, Consumer, Found};
use crate::terminal::{cell, table, warn};
use crate::users;
use oomreport::{Cause, Record, Size, Timestamp};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Number(u32),
    Text(String),
    Unknown,
}

#[derive(Default)]
struct Row {
    kills: u64,
    causes: BTreeMap<&'static str, u64>,
    largest_rss_kb: Option<u64>,
    last: Option<Timestamp>,
}

struct Rows {
    by: By,
    rows: BTreeMap<Key, Row>,
}

impl By {
    fn word(self) -> &'static str {
        match self {
            Self::User => "user",
            Self::Job => "job",
            Self::Program => "program",
            Self::Node => "node",
            Self::Cause => "cause",
        }
    }

    fn key(self, record: Record) -> Option<Key> {
        match self {
            Self::User => record.uid.map(Key::Number),
            Self::Job => record.job.map(Key::Number).or(record.sluid.map(Key::Text)),
            Self::Program => record.comm.map(Key::Text),
            Self::Node => record.node.map(Key::Text),
            Self::Cause => Some(Key::Text(record.cause.word().into())),
        }
    }

    fn label(self, key: &Key) -> Option<String> {
        match key {
            Key::Number(uid) if self == Self::User => users::name(*uid).or(Some(uid.to_string())),
            Key::Number(number) => Some(number.to_string()),
            Key::Text(text) => Some(text.clone()),
            Key::Unknown => None,
        }
    }
}

impl Consumer for Rows {
    fn wants_details(&self) -> bool {
        false
    }

    fn take(&mut self, found: Found<'_>) -> io::Result<()> {
        let Record { cause, rss_kb, time, .. } = found.victim.record;
        let row =
            self.rows.entry(self.by.key(found.victim.record).unwrap_or(Key::Unknown)).or_default();
        row.kills += 1;
        *row.causes.entry(Cause::word(cause)).or_default() += 1;
        (row.largest_rss_kb, row.last) = (row.largest_rss_kb.max(rss_kb), row.last.max(time));
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn run(args: &Summary, out: &mut impl Write) -> io::Result<bool> {
    let mut counted = Rows { by: args.by, rows: BTreeMap::new() };
    let outcome = input::read(&args.inputs, &mut counted)?;
    let mut rows: Vec<_> = counted.rows.into_iter().collect();
    rows.sort_by_key(|(_, row)| Reverse(row.kills));
    match outcome.nothing_found() {
        Some(message) if args.json => warn(message),
        Some(message) => writeln!(out, "{message}")?,
        None if args.json => rows
            .iter()
            .try_for_each(|(key, row)| writeln!(out, "{}", as_json(args.by, key, row)))?,
        None if rows.is_empty() => {}
        None => {
            let cells: Vec<_> = rows.iter().map(|(key, row)| as_cells(args.by, key, row)).collect();
            table(
                out,
                [&args.by.word().to_uppercase(), "KILLS", "LARGEST RSS", "LAST", "CAUSES"],
                &cells,
            )?;
        }
    }
    Ok(!outcome.has_failed)
}

fn as_json(by: By, key: &Key, row: &Row) -> Value {
    let mut object = json!({
        by.word(): by.label(key),
        "kills": row.kills,
        "causes": row.causes,
        "largest_rss_kb": row.largest_rss_kb,
        "last": row.last.map(|time| time.to_string()),
    });
    match (by, key) {
        (By::User, Key::Number(uid)) => object["uid"] = json!(uid),
        (By::User, _) => object["uid"] = Value::Null,
        (By::Job, Key::Number(job)) => [object["job"], object["sluid"]] = [json!(job), Value::Null],
        (By::Job, _) => object["sluid"] = object["job"].take(),
        _ => {}
    }
    object
}

fn as_cells(by: By, key: &Key, row: &Row) -> [String; 5] {
    let mut causes: Vec<_> = row.causes.iter().collect();
    causes.sort_by_key(|&(_, count)| Reverse(count));
    let last = row.last.and_then(|time| jiff::Timestamp::from_microsecond(time.unix_us()).ok());
    [
        by.label(key).unwrap_or("(unknown)".into()),
        row.kills.to_string(),
        cell(row.largest_rss_kb.map(Size::kb)),
        cell(last.map(|time| {
            time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %R").to_string()
        })),
        causes
            .iter()
            .map(|(cause, count)| format!("{cause} {count}"))
            .collect::<Vec<_>>()
            .join(", "),
    ]
}
