//! The record as JSON. It is flat, so writing it here keeps a serializer out of slurmstepd.

use crate::{Record, Role};
use std::fmt::{self, Display, Write};

/// Text in double quotes, escaped as JSON has it.
pub(crate) struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_char('"')?;
        let mut rest = self.0;
        let is_special = |byte| matches!(byte, ..b' ' | b'"' | b'\\');
        // Without a branch per byte, the compiler checks many at once.
        let has_special = rest.bytes().fold(false, |any, byte| any | is_special(byte));
        while has_special && let Some(at) = rest.bytes().position(is_special) {
            out.write_str(&rest[..at])?;
            match rest.as_bytes()[at] {
                control @ ..b' ' => write!(out, "\\u{control:04x}")?,
                special => write!(out, "\\{}", char::from(special))?,
            }
            rest = &rest[at + 1..];
        }
        out.write_str(rest)?;
        out.write_char('"')
    }
}

#[inline]
fn field(out: &mut String, key: &str, value: Option<impl Display>) {
    out.push_str(",\"");
    out.push_str(key);
    out.push_str("\":");
    match value {
        // Writing to a `String` cannot fail.
        Some(value) => drop(write!(out, "{value}")),
        None => out.push_str("null"),
    }
}

impl Record {
    /// Appends the record as one line of JSON, with its newline.
    pub fn write_json(&self, out: &mut String) {
        out.push_str("{\"schema\":1");
        field(out, "time", self.time.map(|time| format!("\"{time}\"")));
        field(out, "node", self.node.as_deref().map(Quoted));
        field(out, "job", self.job);
        field(out, "step", self.step.as_deref().map(Quoted));
        field(out, "sluid", self.sluid.as_deref().map(Quoted));
        field(out, "task", self.task);
        field(out, "role", self.role.map(Role::word).map(Quoted));
        field(out, "uid", self.uid);
        field(out, "pid", self.pid);
        field(out, "comm", self.comm.as_deref().map(Quoted));
        field(out, "cgroup", self.cgroup.as_deref().map(Quoted));
        field(out, "total_vm_kb", self.total_vm_kb);
        field(out, "rss_kb", self.rss_kb);
        field(out, "anon_rss_kb", self.anon_rss_kb);
        field(out, "file_rss_kb", self.file_rss_kb);
        field(out, "shmem_rss_kb", self.shmem_rss_kb);
        field(out, "limit_kb", self.limit_kb);
        field(out, "cause", Some(Quoted(self.cause.word())));
        field(out, "source", Some(Quoted(self.source.word())));
        out.push_str("}\n");
    }
}
