//! Reads a stored record of a kill.

use crate::terminal::shown;
use oomreport::Victim;
use serde_json::Value;

/// Null stands for "not known" under any key. Anybody can have edited a file, so its text is made safe to print.
fn clean(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(|it: char| !matches!(it, ' '..='~')) => {
            *text = shown(&text)
        }
        Value::Array(items) => items.iter_mut().for_each(clean),
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(clean);
        }
        _ => {}
    }
}

fn part<T: serde::de::DeserializeOwned>(value: Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| format!("a damaged record (see its {})", shown(error.path().to_string())))
}

pub fn read(mut object: Value) -> Result<Victim, String> {
    clean(&mut object);
    let facts = object.as_object_mut().and_then(|members| members.remove("facts"));
    let mut victim =
        Victim { facts: facts.map(part).transpose()?.unwrap_or_default(), record: part(object)? };
    // The first records had only the parts.
    let record = &mut victim.record;
    let sum =
        record.anon_rss_kb.zip(record.file_rss_kb).map(|(anon, file)| anon.saturating_add(file));
    record.rss_kb =
        record.rss_kb.or(sum.map(|kb| kb.saturating_add(record.shmem_rss_kb.unwrap_or(0))));
    Ok(victim)
}
