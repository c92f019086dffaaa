//! `summary` for node_exporter's textfile collector.
//!
//! These are gauges: they count what is in the input, and fall when a file is rotated away.

use super::tally::{Counts, Row, Tally};
use crate::args::By;
use indexmap::IndexMap;
use std::io::{self, Write};

/// Users choose their programs' names, and so could make any number of series.
const MAX_ROWS: usize = 100;

pub fn write(out: &mut impl Write, tally: &Tally, is_whole: bool) -> io::Result<()> {
    // A series that comes twice spoils the whole file, and a program can call itself "(unknown)".
    let mut rows = IndexMap::new();
    for row in tally.rows().take(MAX_ROWS) {
        rows.entry(labels(&row)).or_insert(row.counts);
    }
    let each = |value: fn(&Counts) -> Option<u64>| {
        Vec::from_iter(
            rows.iter().filter_map(|(labels, counts)| Some((labels.as_str(), value(counts)?))),
        )
    };
    let all = tally.rows().map(|row| row.counts.kills()).sum();
    let listed: u64 = rows.values().map(Counts::kills).sum();
    let metrics = [
        ("oom_kills", "Processes that were killed for memory.", each(|it| Some(it.kills()))),
        ("oom_jobs", "Jobs that lost a process.", each(|it| Some(it.jobs.into()))),
        (
            "oom_largest_rss_bytes",
            "The largest victim.",
            each(|it| it.largest_rss_kb?.checked_mul(1024)),
        ),
        (
            "oom_last_kill_timestamp_seconds",
            "The time of the latest kill.",
            each(|it| (it.last?.unix_us() / 1_000_000).try_into().ok()),
        ),
        ("oom_all_kills", "All kills in the input.", vec![("", all)]),
        ("oom_unlisted_kills", "Kills that oom_kills has no room for.", vec![("", all - listed)]),
        ("oom_input_ok", "1 if all of the input could be read.", vec![("", is_whole.into())]),
    ];
    for (name, help, samples) in metrics {
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} gauge")?;
        samples.iter().try_for_each(|(labels, value)| writeln!(out, "{name}{labels} {value}"))?;
    }
    Ok(())
}

fn labels(row: &Row<'_>) -> String {
    let label = |(&(by, _), value): (&(By, _), String)| {
        // Prometheus has a label "job" of its own.
        let name = if by == By::Job { "slurm_job" } else { by.word() };
        format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
    };
    format!("{{{}}}", Vec::from_iter(row.values.iter().zip(row.labels()).map(label)).join(","))
}
