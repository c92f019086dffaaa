//! Reads the line that the plugin sends to syslog for each victim.

use crate::terminal::shown;
use oomparse::Stamp;
use oomreport::{Cause, Record, Role, Source};
use std::collections::HashMap;

/// Every such line has it.
pub const MARK: &str = " cause=";

pub fn parse(line: &[u8]) -> Option<(Record, Stamp)> {
    let line = String::from_utf8_lossy(line.trim_ascii_end());
    let (prefix, pairs) = line.split_at(line.find("job=")?);
    if !(prefix.contains("oom-detect") || matches!(prefix.trim(), "" | "MESSAGE=")) {
        return None;
    }
    let (pairs, comm) =
        pairs.split_once(" comm=").map_or((pairs, None), |(pairs, comm)| (pairs, Some(comm)));
    let values: HashMap<_, _> = pairs.split(' ').filter_map(|pair| pair.split_once('=')).collect();
    let small = |key| values.get(key)?.parse::<u32>().ok();
    let kb = |key| values.get(key)?.parse::<u64>().ok();

    let mut record =
        Record { source: Source::from_word(values.get("source")?)?, ..Record::default() };
    record.cause = Cause::from_word(values.get("cause")?).unwrap_or_default();
    record.role = values.get("role").and_then(|word| Role::from_word(word));
    [record.step, record.node] = ["step", "node"].map(|key| values.get(key).map(shown));
    [record.job, record.task, record.uid, record.pid] = ["job", "task", "uid", "pid"].map(small);
    [record.total_vm_kb, record.rss_kb, record.limit_kb] =
        ["total_vm_kb", "rss_kb", "limit_kb"].map(kb);
    record.comm = comm.and_then(|quoted| serde_json::from_str::<String>(quoted).ok()).map(shown);
    Some((record, Stamp::in_prefix(prefix.as_bytes())))
}
