//! The record as a line of JSON, schema 1.

use crate::facts::{Facts, Victim};
use crate::record::Record;
use serde::Serialize;

#[derive(Serialize)]
struct Stored<'a> {
    schema: u32,
    #[serde(flatten)]
    record: &'a Record,
    facts: Option<&'a Facts>,
}

impl Stored<'_> {
    fn append_to(&self, out: &mut Vec<u8>) {
        // Neither these types nor a `Vec` can fail.
        let _ = serde_json::to_writer(&mut *out, self);
        out.push(b'\n');
    }
}

impl Record {
    /// Appends the record with its newline, and without `facts`.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        Stored { schema: 1, record: self, facts: None }.append_to(out);
    }
}

impl Victim {
    /// Appends the record with its `facts`, from which the same report can be made again.
    pub fn write_json(&self, out: &mut Vec<u8>) {
        Stored { schema: 1, record: &self.record, facts: Some(&self.facts) }.append_to(out);
    }
}
