//! Lines of JSON: our own records, and the entries of `journalctl -o json`.

use crate::terminal::shown;
use oomparse::{Stamp, Time};
use oomreport::{Cause, Record, Role, Source};
use serde::Deserialize;
use serde_json::Value;
use std::borrow::Cow;

pub enum Line<'a> {
    Record(Box<Record>),
    Kernel { host: Option<Cow<'a, [u8]>>, stamp: Stamp, text: Cow<'a, [u8]> },
    Other,
}

/// The journal writes a field that is not printable text as an array of bytes.
#[derive(Deserialize)]
#[serde(untagged)]
enum Field<'a> {
    Text(#[serde(borrow)] Cow<'a, str>),
    Bytes(Vec<u8>),
    Other(serde::de::IgnoredAny),
}

#[derive(Deserialize)]
struct Entry<'a> {
    schema: Option<Value>,
    #[serde(rename = "MESSAGE", borrow)]
    message: Option<Field<'a>>,
    #[serde(rename = "_HOSTNAME", borrow)]
    host: Option<Field<'a>>,
    #[serde(rename = "_TRANSPORT", borrow)]
    transport: Option<Field<'a>>,
    #[serde(rename = "SYSLOG_FACILITY", borrow)]
    facility: Option<Field<'a>>,
    #[serde(rename = "__REALTIME_TIMESTAMP", borrow)]
    time: Option<Field<'a>>,
    #[serde(rename = "_SOURCE_MONOTONIC_TIMESTAMP", borrow)]
    uptime: Option<Field<'a>>,
}

#[derive(Deserialize)]
struct Stored {
    time: Option<String>,
    node: Option<String>,
    job: Option<u32>,
    step: Option<String>,
    sluid: Option<String>,
    task: Option<u32>,
    role: Option<String>,
    uid: Option<u32>,
    pid: Option<u32>,
    comm: Option<String>,
    cgroup: Option<String>,
    total_vm_kb: Option<u64>,
    rss_kb: Option<u64>,
    anon_rss_kb: Option<u64>,
    file_rss_kb: Option<u64>,
    shmem_rss_kb: Option<u64>,
    limit_kb: Option<u64>,
    cause: Option<String>,
    source: Option<String>,
}

fn bytes(field: Option<Field<'_>>) -> Option<Cow<'_, [u8]>> {
    match field? {
        Field::Text(Cow::Borrowed(text)) => Some(text.as_bytes().into()),
        Field::Text(Cow::Owned(text)) => Some(text.into_bytes().into()),
        Field::Bytes(bytes) => Some(bytes.into()),
        Field::Other(_) => None,
    }
}

fn number<T: std::str::FromStr>(field: Option<Field<'_>>) -> Option<T> {
    str::from_utf8(&bytes(field)?).ok()?.parse().ok()
}

/// An error says what could not be read. JSON of other programs is no error.
pub fn parse(line: &[u8]) -> Result<Line<'_>, String> {
    let mentions = |word: &str| String::from_utf8_lossy(line).contains(word);
    let entry: Entry<'_> = match serde_json::from_slice(line) {
        Ok(entry) => entry,
        Err(error) if mentions("\"schema\"") || mentions("Killed process") => {
            return Err(format!("a damaged line of JSON ({error})"));
        }
        Err(_) => return Ok(Line::Other),
    };
    match entry.schema {
        Some(schema) if schema == 1 => {
            return record(line).map(|record| Line::Record(Box::new(record)));
        }
        Some(Value::Number(schema)) if schema.is_u64() => {
            return Err(format!("a record of schema {schema}, which needs a later release"));
        }
        _ if entry.message.is_none() && mentions("\"anon_rss_kb\"") => {
            return Err("a record without a number as its schema".into());
        }
        _ => {}
    }
    let is = |field, wanted: &[u8]| bytes(field).is_none_or(|value| *value == *wanted);
    Ok(match bytes(entry.message) {
        Some(text) if is(entry.transport, b"kernel") && is(entry.facility, b"0") => Line::Kernel {
            host: bytes(entry.host).filter(|host| host.len() <= 255),
            stamp: Stamp::new(number(entry.time).map(Time::Unix), number(entry.uptime)),
            text,
        },
        _ => Line::Other,
    })
}

fn record(line: &[u8]) -> Result<Record, String> {
    let stored: Stored =
        serde_json::from_slice(line).map_err(|error| format!("a damaged record ({error})"))?;
    let time = stored.time.and_then(|time| time.parse::<jiff::Timestamp>().ok());
    let parts = [stored.anon_rss_kb, stored.file_rss_kb, stored.shmem_rss_kb];
    let mut record = Record::default();
    record.time = time.and_then(|time| oomreport::Timestamp::from_unix_us(time.as_microsecond()));
    [record.node, record.step, record.sluid, record.comm, record.cgroup] =
        [stored.node, stored.step, stored.sluid, stored.comm, stored.cgroup]
            .map(|text| text.map(shown));
    [record.job, record.task, record.uid, record.pid] =
        [stored.job, stored.task, stored.uid, stored.pid];
    [record.anon_rss_kb, record.file_rss_kb, record.shmem_rss_kb] = parts;
    record.rss_kb = stored.rss_kb.or(parts.into_iter().flatten().reduce(u64::saturating_add));
    (record.total_vm_kb, record.limit_kb) = (stored.total_vm_kb, stored.limit_kb);
    record.role = stored.role.as_deref().and_then(Role::from_word);
    record.cause = stored.cause.as_deref().and_then(Cause::from_word).unwrap_or_default();
    record.source = stored.source.as_deref().and_then(Source::from_word).unwrap_or_default();
    Ok(record)
}
