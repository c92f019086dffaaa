//! The text that node_exporter's textfile collector reads.
//!
//! All our metrics are gauges: they sum up what is in the input, and fall when a file is rotated away.

use indexmap::IndexMap;
use std::io::{self, Write};

/// Users choose the names of their programs and jobs, and so could make any number of series.
const MAX_ROWS: usize = 100;

/// The first rows of a table, by their labels.
pub struct Series<T>(IndexMap<String, T>);

impl<T> Series<T> {
    /// Each row comes with the names and the values of its keys.
    pub fn new(rows: impl Iterator<Item = (Vec<(&'static str, String)>, T)>) -> Self {
        let label = |(name, value): (&str, String)| {
            // Prometheus has a label "job" of its own.
            let name = if name == "job" { "slurm_job" } else { name };
            format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""))
        };
        // A series that comes twice spoils the whole file, and a program can call itself "(unknown)".
        let mut series = IndexMap::new();
        for (keys, row) in rows.take(MAX_ROWS) {
            series
                .entry(format!("{{{}}}", Vec::from_iter(keys.into_iter().map(label)).join(",")))
                .or_insert(row);
        }
        Self(series)
    }

    pub fn rows(&self) -> impl Iterator<Item = &T> {
        self.0.values()
    }

    pub fn write(
        &self,
        out: &mut impl Write,
        name: &str,
        help: &str,
        value: fn(&T) -> Option<u128>,
    ) -> io::Result<()> {
        writeln!(out, "# HELP {name} {help}\n# TYPE {name} gauge")?;
        let mut samples = self.0.iter().filter_map(|(labels, row)| Some((labels, value(row)?)));
        samples.try_for_each(|(labels, value)| writeln!(out, "{name}{labels} {value}"))
    }
}

pub fn write_one(out: &mut impl Write, name: &str, help: &str, value: u64) -> io::Result<()> {
    Series(IndexMap::from([(String::new(), value)]))
        .write(out, name, help, |&value| Some(value.into()))
}
