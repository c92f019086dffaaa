//! Where the memory is set in the tool that has run the job.

use super::lines::searcher;
use crate::terminal::shown;
use aho_corasick::AhoCorasick;
use indexmap::IndexMap;
use regex::bytes::Regex;
use std::sync::{LazyLock, OnceLock};

const MAX_NAMES: usize = 3;
const MAX_NAME_CHARS: usize = 150;

struct Tool {
    marks: &'static [&'static str],
    /// Its first group that matches is the name of the step that failed.
    pattern: &'static str,
    /// `{}` stands for those names, after a space.
    place: &'static str,
}

const TOOLS: [Tool; 4] = [
    Tool {
        marks: &["executing process >", "` terminated ", ".command.sh: line", ".command.run: line"],
        pattern: r"executing process > '([^' ]+)|Process `([^` ]+)[^`]*` terminated|\.command\.(?:sh|run): line",
        place: "In Nextflow, the request is the `memory` directive of the process{}. A `withName` block in nextflow.config can override it.",
    },
    Tool {
        marks: &["Error in rule "],
        pattern: r"Error in rule (\w+):",
        place: "In Snakemake, the request is `mem_mb` in the `resources` of the rule{}. `--set-resources RULE:mem_mb=N` overrides it.",
    },
    Tool {
        marks: &["exited with return code", "cromwell-executions/"],
        pattern: r"Job ([\w.]+):\w+:\d+ exited with return code|cromwell-executions/\S*/call-(\w+)",
        place: "In Cromwell, the request is `memory` in the `runtime` section of the task{}.",
    },
    Tool {
        marks: &["java -", "gatk ", "picard "],
        pattern: r"Killed +(?:\S*/)?(?:java|gatk|picard)\b",
        place: "Java fills its heap up to -Xmx, whatever the job's limit is. Keep -Xmx at about three quarters of the request.",
    },
];

pub fn marks() -> impl Iterator<Item = &'static str> {
    TOOLS.iter().flat_map(|tool| tool.marks).copied()
}

/// By their place in the table, with the names of their steps.
#[derive(Default)]
pub struct Tools(IndexMap<usize, Vec<String>>);

impl Tools {
    pub fn add(&mut self, line: &str) {
        static PATTERNS: [OnceLock<Regex>; TOOLS.len()] = [const { OnceLock::new() }; TOOLS.len()];
        static MARKS: LazyLock<AhoCorasick> = LazyLock::new(|| searcher(marks()));
        let tools = TOOLS
            .iter()
            .enumerate()
            .filter(|(_, tool)| tool.marks.iter().any(|mark| line.contains(mark)));
        for (row, tool) in MARKS.is_match(line).then_some(tools).into_iter().flatten() {
            let pattern = PATTERNS[row].get_or_init(|| {
                Regex::new(&format!("(?-u){}", tool.pattern)).expect("the tests use each pattern")
            });
            let Some(found) = pattern
                .is_match(line.as_bytes())
                .then(|| pattern.captures(line.as_bytes()))
                .flatten()
            else {
                continue;
            };
            let name = found
                .iter()
                .skip(1)
                .flatten()
                .next()
                .map(|it| shown(it.as_bytes()).chars().take(MAX_NAME_CHARS).collect());
            let names = self.0.entry(row).or_default();
            names.extend(name.filter(|name| !names.contains(name) && names.len() < MAX_NAMES));
        }
    }

    pub fn places(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(&row, names)| {
            let names = Vec::from_iter(names.iter().map(|name| format!(" {name}")));
            TOOLS[row].place.replace("{}", &names.join(" or"))
        })
    }
}
