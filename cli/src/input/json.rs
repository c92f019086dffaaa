//! Lines of JSON: our own records, the journal's entries, and whatever else holds a log's lines.

use super::stored;
use oomparse::{Stamp, Time};
use oomreport::{PeakRecord, Victim};
use serde_json::Value;

const HOST_KEYS: [&str; 5] = ["host", "hostname", "host.name", "node", "nodename"];
const TIME_KEYS: [&str; 4] = ["@timestamp", "timestamp", "time", "date"];
const PROGRAM_KEYS: [&str; 6] =
    ["ident", "program", "programname", "appname", "app_name", "process"];
const MESSAGE_KEYS: [&str; 7] = ["message", "msg", "log", "line", "text", "short_message", "_raw"];

pub enum Found<'a> {
    Record(Box<Victim>),
    Peak(Box<PeakRecord>),
    /// A whole message of the kernel's.
    Kernel {
        host: Option<&'a [u8]>,
        stamp: Stamp,
        text: &'a [u8],
    },
    /// Lines that may have prefixes.
    Text {
        source: Source<'a>,
        text: &'a str,
    },
}

/// What the objects around a text say of it.
#[derive(Clone, Copy, Default)]
pub struct Source<'a> {
    pub host: Option<&'a str>,
    pub time: Option<Time>,
    pub is_user_spaces: bool,
}

type Take<'a> = &'a mut dyn FnMut(Found<'_>);

/// An error says what could not be read. JSON of other programs is no error.
pub fn parse(line: &[u8], take: Take<'_>) -> Result<(), String> {
    let value: Value = match serde_json::from_slice(line) {
        Ok(value) => value,
        Err(error) if may_have_had_a_kill(line) => {
            return Err(format!("a damaged line of JSON ({error})"));
        }
        Err(_) => return Ok(()),
    };
    match &value["schema"] {
        // The file of peaks is not what these commands are for, so its damage is none of their concern.
        _ if value.get("peak_kb").is_some() => {
            serde_json::from_value(value).into_iter().for_each(|peak| take(Found::Peak(peak)))
        }
        schema if schema == 1 => take(Found::Record(Box::new(stored::read(value)?))),
        schema if schema.is_u64() => {
            return Err(format!("a record of schema {schema}, which needs a later release"));
        }
        _ if value.get("anon_rss_kb").is_some() => {
            return Err("a record without a number as its schema".into());
        }
        _ if value.get("MESSAGE").is_some() => journal_entry(&value, take),
        _ => texts(&value, Source::default(), take),
    }
    Ok(())
}

fn may_have_had_a_kill(line: &[u8]) -> bool {
    ["\"schema\"", "Killed process"]
        .iter()
        .any(|words| memchr::memmem::find(line, words.as_bytes()).is_some())
}

fn journal_entry(entry: &Value, take: Take<'_>) {
    let is = |key, wanted| entry[key].as_str().is_none_or(|value| value == wanted);
    let number = |key| entry[key].as_str()?.parse::<u64>().ok();
    let host = entry["_HOSTNAME"].as_str().filter(|host| host.len() <= 255);
    let time = number("__REALTIME_TIMESTAMP").and_then(|us| us.try_into().ok()).map(Time::Unix);
    // The journal writes a message that is not printable text as an array of bytes.
    let bytes = entry["MESSAGE"]
        .as_array()
        .map(|_| serde_json::from_value::<Vec<u8>>(entry["MESSAGE"].clone()));
    let bytes = bytes.and_then(Result::ok);
    let text = entry["MESSAGE"].as_str();
    if is("_TRANSPORT", "kernel") && is("SYSLOG_FACILITY", "0") {
        let stamp = Stamp::new(time, number("_SOURCE_MONOTONIC_TIMESTAMP"));
        let text = text.map(str::as_bytes).or(bytes.as_deref()).unwrap_or_default();
        take(Found::Kernel { host: host.map(str::as_bytes), stamp, text });
    } else if let Some(text) = text.filter(|_| is("_UID", "0")) {
        take(Found::Text { source: Source { host, time, is_user_spaces: true }, text });
    }
}

/// A shipper often keeps a line twice. So an object with a usual key for it gives that alone.
fn texts<'a>(value: &'a Value, mut source: Source<'a>, take: Take<'_>) {
    match value {
        Value::String(text) => take(Found::Text { source, text }),
        Value::Array(items) => items.iter().for_each(|item| texts(item, source, take)),
        Value::Object(members) => {
            let text = |keys: &[&str]| {
                let named = |value: &'a Value| value.as_str().or(value["name"].as_str());
                keys.iter().find_map(|key| named(value.get(key)?))
            };
            let time = text(&TIME_KEYS).and_then(|time| Stamp::in_prefix(time.as_bytes()).time);
            source.time = time.or(source.time);
            source.host = text(&HOST_KEYS).filter(|host| host.len() <= 255).or(source.host);
            source.is_user_spaces |= text(&PROGRAM_KEYS).is_some_and(|program| program != "kernel");
            match text(&MESSAGE_KEYS) {
                Some(text) => take(Found::Text { source, text }),
                None => members.values().for_each(|member| texts(member, source, take)),
            }
        }
        _ => {}
    }
}
