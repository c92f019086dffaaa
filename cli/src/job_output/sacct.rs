//! Reads a table of `sacct` by its header, whatever its columns and their separator.

use super::pasted::{is_a_label, unquoted, without_labels};
use super::usage::{Usage, seconds};
use crate::terminal::shown;
use oomreport::{MemoryOption, Size};
use oomslurm::JobId;
use std::collections::HashMap;
use std::ops::Range;

pub const MARKS: [&str; 5] = ["JobID", "MaxRSS", "ReqMem", "ExitCode", "OUT_OF_ME"];
/// The columns that are read. A header has at least two of them.
const COLUMNS: [&str; 14] = [
    "jobid",
    "jobidraw",
    "state",
    "exitcode",
    "reqmem",
    "reqtres",
    "alloctres",
    "maxrss",
    "nnodes",
    "allocnodes",
    "ncpus",
    "alloccpus",
    "ntasks",
    "elapsed",
];
const STATES: [&str; 12] = [
    "OUT_OF_M", "COMPLET", "FAILED", "CANCEL", "TIMEOUT", "RUNNING", "PENDING", "NODE_F",
    "REQUEUE", "PREEMPT", "RESIZING", "DEADLINE",
];

const SEPARATORS: [char; 6] = [' ', '\t', '|', ',', ';', '"'];

enum Layout {
    Delimited(u8),
    /// With the places of the dashes under the header, if there are any.
    Aligned(Vec<Range<usize>>),
}

struct Header {
    /// In lower case.
    names: Vec<String>,
    layout: Layout,
    /// Each line starts with so many words that are no part of the table.
    labels: usize,
}

#[derive(Default)]
pub struct Sacct {
    header: Option<Header>,
    job: Option<Usage>,
}

type Row = HashMap<String, String>;

fn split(line: &str, delimiter: u8) -> Vec<String> {
    // Making a reader takes far longer than a line.
    if !line.contains('"') {
        return line
            .split(char::from(delimiter))
            .map(|field| field.trim().trim_matches('\'').into())
            .collect();
    }
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .delimiter(delimiter)
        .buffer_capacity(1024)
        .from_reader(line.as_bytes());
    let record = reader.records().next().and_then(Result::ok).unwrap_or_default();
    record.iter().map(|field| field.trim().trim_matches(['"', '\'']).into()).collect()
}

fn is_id(word: &str) -> bool {
    word.split('.').next().and_then(JobId::parse).is_some()
}

fn is_state(word: &str) -> bool {
    STATES.iter().any(|state| word.starts_with(state))
}

/// It keeps the alignment of what follows.
fn after_words(line: &str, count: usize) -> &str {
    let rest =
        (0..count).try_fold(line, |rest, _| Some(rest.trim_start().split_once([' ', '\t'])?.1));
    rest.map_or(line, unquoted)
}

impl Header {
    fn read(line: &str) -> Option<Self> {
        let lower_case = line.to_ascii_lowercase();
        ["jobid", "state", "maxrss"].iter().find(|&name| lower_case.contains(name))?;
        let is_a_column =
            |word: &str| COLUMNS.iter().any(|name| word.to_ascii_lowercase().contains(name));
        let before_the_columns =
            Vec::from_iter(line.split_whitespace().take_while(|word| !is_a_column(word)));
        // In a table of Markdown's, a bar is a separator.
        let is_the_last_label =
            |word: &&str| is_a_label(word) && (*word != "|" || line.matches('|').count() == 1);
        let labels = before_the_columns.iter().rposition(is_the_last_label).map_or(0, |at| at + 1);
        let line = after_words(line, labels).trim();
        let is_in_a_name = |it: char| it.is_ascii_alphanumeric() || "+_\"' ".contains(it);
        let (names, layout) = match line.chars().find(|&it| !is_in_a_name(it)) {
            Some(delimiter) => {
                u8::try_from(delimiter).ok().map(|it| (split(line, it), Layout::Delimited(it)))?
            }
            None => {
                (line.split_whitespace().map(String::from).collect(), Layout::Aligned(Vec::new()))
            }
        };
        let names = Vec::from_iter(names.iter().map(|name| name.to_lowercase()));
        (names.iter().filter(|name| COLUMNS.contains(&name.as_str())).count() >= 2)
            .then_some(Self { names, layout, labels })
    }

    fn row(&self, line: &str) -> Row {
        let words = Vec::from_iter(line.split_whitespace());
        let fields = match &self.layout {
            Layout::Delimited(delimiter) => split(line, *delimiter),
            Layout::Aligned(places) => {
                match cut_at(line, places).filter(|it| it.len() == self.names.len()) {
                    Some(fields) => fields,
                    None if words.len() == self.names.len() => {
                        words.iter().map(|&word| word.into()).collect()
                    }
                    None => return by_their_forms(&words, &self.names),
                }
            }
        };
        let row = Row::from_iter(self.names.iter().cloned().zip(fields));
        // A job's name can hold the separator, and so shift the fields after it.
        if row.get("state").is_none_or(|it| is_state(it)) {
            return row;
        }
        by_their_forms(&Vec::from_iter(line.split(SEPARATORS)), &self.names)
    }
}

/// `None` if the row is not aligned with its header.
fn cut_at(line: &str, places: &[Range<usize>]) -> Option<Vec<String>> {
    let chars = Vec::from_iter(line.chars());
    let is_gap = |at: usize| chars.get(at).is_none_or(|&it| it == ' ');
    let field = |place: &Range<usize>| {
        let text = String::from_iter(chars.iter().take(place.end).skip(place.start));
        is_gap(place.end).then(|| text.trim().into())
    };
    places.iter().map(field).collect()
}

/// For a row that has lost its alignment, and with it its empty fields.
fn by_their_forms(words: &[&str], names: &[String]) -> Row {
    let id = words.iter().find(|word| !word.is_empty()).filter(|word| is_id(word));
    let state = words.iter().find(|word| is_state(word));
    let mut row = Row::from_iter(
        [("jobid", id), ("state", state)]
            .map(|(name, word)| (name.into(), word.map_or(String::new(), |&it| it.into()))),
    );
    let is_size = |word: &&&str| {
        word.ends_with(['K', 'M', 'G', 'T', 'n', 'c'])
            && Size::parse(word.trim_end_matches(['n', 'c']), 1).is_some()
    };
    let sizes = Vec::from_iter(words.iter().filter(is_size));
    let has_a_size = |name: &&String| {
        ["mem", "rss", "vmsize", "diskread", "diskwrite"].iter().any(|end| name.ends_with(end))
    };
    let mut columns = Vec::from_iter(names.iter().filter(has_a_size));
    // A job's row has only the request, and a step's only what was measured.
    if sizes.len() != columns.len() {
        columns.retain(|&name| (name == "reqmem") != id.is_some_and(|id| id.contains('.')));
    }
    if sizes.len() == columns.len() {
        row.extend(columns.into_iter().cloned().zip(sizes.into_iter().map(|&size| size.into())));
    }
    row
}

impl Sacct {
    pub fn is_in_a_table(&self) -> bool {
        self.header.is_some()
    }

    /// Returns the job before, when the line begins another.
    pub fn add(&mut self, line: &str) -> Option<Usage> {
        if let Some(header) = Header::read(line.trim()) {
            self.header = Some(header);
            return self.job.take();
        }
        let line = after_words(line, self.header.as_ref().map_or(0, |it| it.labels));
        let row = match &mut self.header {
            Some(header)
                if line.contains("--") && line.chars().all(|it| "-|+:=, \t".contains(it)) =>
            {
                if let Layout::Aligned(places) = &mut header.layout {
                    let start = |dashes: &str| dashes.as_ptr().addr() - line.as_ptr().addr();
                    *places =
                        line.split_whitespace().map(|it| start(it)..start(it) + it.len()).collect();
                }
                return None;
            }
            Some(header) => header.row(line),
            None if line.contains("OUT_OF_ME") && !line.contains("State:") => {
                let mut rows = without_labels(line)
                    .map(|it| by_their_forms(&Vec::from_iter(it.split(SEPARATORS)), &[]));
                let whole = rows.next().unwrap_or_default();
                std::iter::once(whole.clone())
                    .chain(rows)
                    .find(|row| !row["jobid"].is_empty())
                    .unwrap_or(whole)
            }
            None => return None,
        };
        let id = row.get("jobid").or(row.get("jobidraw")).map(|id| id.trim_end_matches('+'));
        if !id.is_some_and(is_id) && !row.get("state").is_some_and(|it| is_state(it)) {
            self.header = None;
            return None;
        }
        let (job, is_a_step) = id.map_or(("", false), |id| {
            id.split_once('.').map_or((id, false), |(job, _)| (job, true))
        });
        let before = self.job.take_if(|it| it.job != job || (id.is_some() && !is_a_step));
        add_row(
            self.job.get_or_insert_with(|| Usage { job: shown(job), ..Usage::default() }),
            &row,
        );
        before
    }

    pub fn finish(&mut self) -> Option<Usage> {
        self.job.take()
    }
}

fn add_row(job: &mut Usage, row: &Row) {
    let field = |names: &[&str]| {
        names.iter().find_map(|&name| row.get(name)).map(String::as_str).filter(|it| !it.is_empty())
    };
    let number = |names| field(names)?.parse::<u64>().ok();
    let state = field(&["state"]).and_then(|it| it.split([' ', '+']).next()).map(shown);
    job.states.extend(
        state.filter(|state| !job.states.contains(state) && job.states.len() < STATES.len()),
    );
    job.had_sigkill |=
        field(&["exitcode"]).is_some_and(|code| code == "137:0" || code.ends_with(":9"));
    job.nodes = job.nodes.or(number(&["nnodes", "allocnodes"]));
    job.cpus = job.cpus.or(number(&["alloccpus", "ncpus"]));
    job.has_several_tasks |= number(&["ntasks"]) > Some(1);
    job.seconds = job.seconds.or(field(&["elapsed"]).and_then(seconds));
    job.used_kb =
        job.used_kb.max(field(&["maxrss"]).and_then(|it| Size::parse(it, 1)).map(Size::as_kb));
    // Until Slurm 21.08 a letter said whether the request was per node or per CPU. Since then it is the whole job's.
    let request = field(&["reqmem"]).unwrap_or_default();
    let per = |letter| Size::parse_mb(request.strip_suffix(letter)?).filter(|&mb| mb > 0);
    job.option =
        job.option.or(per('n').map(MemoryOption::PerNode)).or(per('c').map(MemoryOption::PerCpu));
    let in_tres = |kind: &str| {
        field(&["alloctres", "reqtres"])?.split(',').find_map(|it| it.strip_prefix(kind))
    };
    let total = Size::parse(request, 1 << 20).or_else(|| Size::parse(in_tres("mem=")?, 1 << 20));
    job.total_kb = job.total_kb.or(total.map(Size::as_kb));
    job.nodes = job.nodes.or(in_tres("node=").and_then(|it| it.parse().ok()));
}
