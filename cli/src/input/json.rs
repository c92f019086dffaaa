//! Lines of JSON: our own records, and the entries of `journalctl -o json`.

use super::stored;
use oomparse::{Stamp, Time};
use oomreport::Victim;
use serde::Deserialize;
use serde_json::Value;
use std::borrow::Cow;

pub enum Line<'a> {
    Record(Box<Victim>),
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
            return stored::parse(line).map(|victim| Line::Record(Box::new(victim)));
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
