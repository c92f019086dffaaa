//! The rows that `squeue` and `sacct` print.
//!
//! They escape nothing, and a name, comment or path can hold any byte. So each call gets a new, random
//! delimiter. No stored text can have it, and so none can pose as a field or a row.

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStringExt;
use std::str::FromStr;

pub struct Table<'a> {
    columns: &'a [&'a str],
    pub delimiter: String,
}

pub struct Row<'a> {
    columns: &'a [&'a str],
    fields: Vec<&'a [u8]>,
}

impl<'a> Table<'a> {
    pub fn new(columns: &'a [&'a str]) -> Self {
        Self { columns, delimiter: format!("|{:016x}|", RandomState::new().hash_one(0)) }
    }

    /// Each field ends with the delimiter, and each row then with a newline.
    pub fn rows(&self, mut output: &'a [u8]) -> Vec<Row<'a>> {
        let (finder, mut rows) = (memchr::memmem::Finder::new(&self.delimiter), Vec::new());
        loop {
            let next_field = |_| {
                let (field, rest) = output.split_at(finder.find(output)?);
                output = &rest[self.delimiter.len()..];
                Some(field)
            };
            let Some(fields) = self.columns.iter().map(next_field).collect() else { return rows };
            rows.push(Row { columns: self.columns, fields });
            output = output.strip_prefix(b"\n").unwrap_or(output);
        }
    }
}

impl<'a> Row<'a> {
    /// Empty for a column that was not asked for, and for Slurm's words for "none".
    pub fn bytes(&self, column: &str) -> &'a [u8] {
        let field =
            self.columns.iter().position(|&it| it == column).map(|index| self.fields[index]);
        field.filter(|&it| !matches!(it, b"N/A" | b"n/a" | b"(null)")).unwrap_or_default()
    }

    pub fn text(&self, column: &str) -> String {
        String::from_utf8_lossy(self.bytes(column)).into()
    }

    pub fn os_string(&self, column: &str) -> OsString {
        OsString::from_vec(self.bytes(column).into())
    }

    pub fn parse<T: FromStr>(&self, column: &str) -> Option<T> {
        str::from_utf8(self.bytes(column)).ok()?.parse().ok()
    }
}

/// One value of a list such as `cpu=4,mem=200M`. In a limit, `N` is none and the usage follows in brackets.
pub fn tres(list: &str, kind: &str) -> Option<u64> {
    let value = list.split(',').find_map(|it| it.strip_prefix(kind)?.strip_prefix('='))?;
    oomreport::Size::parse_mb(value.split('(').next()?)
}
