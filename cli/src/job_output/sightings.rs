//! The signs that a text has, with what their lines say.

use super::lines::searcher;
use super::pasted::without_labels;
use super::signs::{Kind, SIGNS, Sign};
use crate::terminal::{counted, shown};
use aho_corasick::AhoCorasick;
use oomreport::{Cure, Evidence, Need, Size};
use regex::bytes::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, OnceLock};

/// So many different lines are shown for each sign.
const MAX_DETAILS: usize = 5;
/// Taking a line apart is slow, so that is done for only so many.
const MAX_LINES: u64 = 1000;
/// Launchers spread one statement over several lines. Each of these begins one, and so many lines can follow.
pub const BLOCK_STARTS: [(&str, u8); 4] =
    [("noticed that process", 1), ("RUNNING AT", 1), ("host      :", 2), ("rank      :", 1)];
const HUGE_KB: u64 = 1 << 30;
const HUGE: &str = "Few nodes have so much memory, so a larger request is unlikely to help. Check the input, and the dimensions of that allocation. \
                    It may need a sparse or a chunked method, or a smaller input.";
const MAX_COMMAND_CHARS: usize = 100;
/// Of what the job used when it was found above its limit.
const MARGIN_PERCENT: u64 = 150;

/// The row of each of the table's marks.
static ROWS: LazyLock<Vec<usize>> = LazyLock::new(|| {
    SIGNS.iter().enumerate().flat_map(|(row, sign)| sign.marks.iter().map(move |_| row)).collect()
});

/// Most texts need none, so each is compiled at its first use.
fn pattern(row: usize) -> &'static Regex {
    static COMPILED: LazyLock<Vec<OnceLock<Regex>>> =
        LazyLock::new(|| vec![OnceLock::new(); SIGNS.len()]);
    COMPILED[row].get_or_init(|| {
        Regex::new(&format!("(?-u){}", SIGNS[row].pattern)).expect("the tests use each pattern")
    })
}

/// What one line says.
#[derive(Clone, Default, PartialEq, Eq)]
struct Details(BTreeMap<&'static str, String>);

#[derive(Default)]
struct Sighting {
    details: Vec<Details>,
    lines: u64,
}

#[derive(Default)]
pub struct Sightings {
    /// By their place in the table.
    by_row: BTreeMap<usize, Sighting>,
    /// The lines of a block so far, and how many more it can have.
    block: Option<(String, u8)>,
}

impl Details {
    fn read(row: usize, line: &str) -> Self {
        let Some(found) = pattern(row).captures(line.as_bytes()) else { return Self::default() };
        let parts = pattern(row).capture_names().flatten().filter_map(|name| {
            let text = shown(found.name(name)?.as_bytes());
            Some((name.split('_').next()?, text.chars().take(MAX_COMMAND_CHARS).collect()))
        });
        let mut parts = BTreeMap::from_iter(parts);
        let node = line.split_once("slurmstepd-").and_then(|(_, rest)| rest.split_once(':'));
        parts.extend(node.map(|(node, _)| ("node", shown(node))));
        if let Some((used, limit)) = sizes(SIGNS[row].kind, &parts, line) {
            parts
                .extend([("used", used.as_kb().to_string()), ("limit", limit.as_kb().to_string())]);
        }
        Self(parts)
    }

    fn kb(&self, part: &str) -> Option<u64> {
        self.0.get(part)?.parse().ok()
    }

    fn is_huge(&self) -> bool {
        let size = self.0.get("asked").map(|it| it.replace(',', ""));
        size.and_then(|it| Size::parse(it.trim_end_matches("bytes").trim(), 1))
            .is_some_and(|it| it.as_kb() >= HUGE_KB)
    }

    fn suggested(&self) -> Option<Size> {
        let cure = Cure::Estimate(self.kb("used")?.saturating_mul(MARGIN_PERCENT) / 100);
        let need = Need::from(Evidence::Short { had_kb: self.kb("limit")?, cure });
        need.size_per_node().map(|advice| Size::kb(advice.total_kb))
    }

    /// Such as `Job 4711.0, node n1: it used 50.4G, and its limit was 20G.`
    fn sentence(&self) -> Option<String> {
        let part = |name: &str| self.0.get(name).filter(|&it| name != "pid" || it != "0");
        let names = [
            ("job", "job"),
            ("node", "node"),
            ("task", "task"),
            ("rank", "rank"),
            ("local", "local rank"),
            ("pid", "pid"),
        ];
        let who = names.iter().filter_map(|(name, label)| Some(format!("{label} {}", part(name)?)));
        let who = Vec::from_iter(who.chain(part("command").map(|command| format!("`{command}`"))))
            .join(", ");
        let sizes = self.kb("used").zip(self.kb("limit"));
        let what = [
            self.kb("count").map(|count| counted(count, "kill")),
            part("asked").map(|size| {
                let of_bytes = size.strip_suffix("bytes").and_then(|it| Size::parse(it.trim(), 1));
                format!(
                    "it asked for {} at once",
                    of_bytes.map_or(size.clone(), |it| it.to_string())
                )
            }),
            sizes.map(|(used, limit)| {
                format!("it used {}, and its limit was {}", Size::kb(used), Size::kb(limit).exact())
            }),
        ];
        let parts =
            Some(who).filter(|it| !it.is_empty()).into_iter().chain(what.into_iter().flatten());
        let text = parts.reduce(|who, what| who + ": " + &what)?;
        let (first, rest) = text.split_at(1);
        Some(format!(
            "{}{rest}.",
            if text.starts_with("pid") { first.into() } else { first.to_uppercase() }
        ))
    }
}

/// Slurm names no unit. slurmstepd counted kB until 17.11, and bytes since. slurmd counts MiB.
fn sizes(kind: Kind, parts: &BTreeMap<&str, String>, line: &str) -> Option<(Size, Size)> {
    let (used, limit) = (parts.get("used")?, parts.get("limit")?);
    let is_multiple =
        |text: &str, unit| text.parse::<u64>().is_ok_and(|it| it.is_multiple_of(unit));
    let unit_bytes = match kind {
        Kind::SlurmsKill
            if line.contains("StepId=")
                || (is_multiple(used, 1 << 10) && is_multiple(limit, 1 << 20)) =>
        {
            1
        }
        Kind::SlurmsKill if line.contains("cancelling it") => 1 << 20,
        Kind::SlurmsKill => 1 << 10,
        _ => 1,
    };
    Size::parse(used, unit_bytes).zip(Size::parse(limit, unit_bytes))
}

impl Sightings {
    /// Returns whether the line is understood.
    pub fn add(&mut self, line: &str) -> bool {
        static STARTS: LazyLock<AhoCorasick> =
            LazyLock::new(|| searcher(BLOCK_STARTS.map(|(words, _)| words)));
        let start = STARTS.find(line).map(|found| BLOCK_STARTS[found.pattern().as_usize()].1);
        let block = match self.block.take() {
            Some((text, lines)) => Some((
                format!("{text} {}", without_labels(line).last().unwrap_or(line).trim_start()),
                lines - 1,
            )),
            None => start.map(|lines| (line.into(), lines)),
        };
        let whole = block.as_ref().map(|(text, _)| text.as_str()).filter(|&text| text != line);
        let is_understood =
            whole.into_iter().chain(without_labels(line)).any(|text| self.add_if_known(text));
        self.block = block.filter(|&(_, lines)| lines > 0 && !is_understood);
        is_understood
    }

    fn add_if_known(&mut self, line: &str) -> bool {
        let marked = BTreeSet::from_iter(
            super::MARKS.in_line(line).filter_map(|mark| ROWS.get(mark).copied()),
        );
        let Some(row) = marked.into_iter().find(|&row| pattern(row).is_match(line.as_bytes()))
        else {
            return false;
        };
        let sighting = self.by_row.entry(row).or_default();
        sighting.lines += 1;
        if !sighting.has_more() {
            sighting.add(Details::read(row, line));
        }
        true
    }

    pub fn is_empty(&self) -> bool {
        self.by_row.is_empty()
    }

    pub fn wants_the_next_line(&self) -> bool {
        self.block.is_some()
    }

    /// The strongest first. What only looks like a failure matters only if there is nothing else.
    fn in_order(&self) -> Vec<(&'static Sign, &Sighting)> {
        let mut all =
            Vec::from_iter(self.by_row.iter().map(|(&row, sighting)| (SIGNS[row], sighting)));
        all.sort_by_key(|(sign, _)| sign.kind);
        let strongest = all.first().map(|(sign, _)| sign.kind);
        all.retain(|(sign, _)| sign.kind != Kind::Harmless || strongest >= Some(Kind::Unproven));
        all
    }

    pub fn strongest(&self) -> Option<&'static Sign> {
        self.in_order().first().map(|&(sign, _)| sign)
    }

    /// The ids of the jobs that the lines name.
    pub fn jobs(&self) -> impl Iterator<Item = &str> {
        let details = self.in_order().into_iter().flat_map(|(_, sighting)| &sighting.details);
        details.filter_map(|details| details.0.get("job")?.split('.').next())
    }

    /// From the use that Slurm has measured.
    pub fn suggested_mb(&self) -> Option<u64> {
        let (sign, sighting) = *self.in_order().first()?;
        sighting
            .suggested()
            .filter(|_| sign.cure.contains("--mem={size}"))
            .map(|size| size.as_kb() / 1024)
    }

    /// A paragraph for each sign. `name` is the text's, and `known` the strongest kind that other evidence shows.
    pub fn describe(&self, name: &str, known: Option<Kind>) -> Vec<Vec<String>> {
        let all = self.in_order();
        let strongest = all.iter().map(|(sign, _)| sign.kind).chain(known).min();
        let mut paragraphs = Vec::new();
        for alike in all.chunk_by(|(a, _), (b, _)| a.shows == b.shows) {
            let (sign, first) = alike[0];
            let also = if paragraphs.is_empty() {
                format!("{name} shows")
            } else {
                "It also shows".into()
            };
            let mut lines = vec![format!("{also} that {}.", sign.shows)];
            for (_, sighting) in alike {
                let sentences =
                    sighting.details.iter().take(MAX_DETAILS).filter_map(Details::sentence);
                lines.extend(
                    sentences.chain(
                        sighting.has_more().then(|| "There are more lines like these.".into()),
                    ),
                );
            }
            lines.push(match (sign.kind, strongest) {
                (Kind::LostWorker, Some(Kind::LostWorker)) => {
                    "A kill for memory is a common cause, but this does not prove it. A crash looks the same. \
                     If it was memory, run fewer workers at once, or ask for more. Check the results, since a part can be missing."
                        .into()
                }
                (Kind::LostWorker, _) => "That may have followed from the above.".into(),
                (Kind::Unproven, Some(Kind::SlurmsKill | Kind::OthersKill)) => {
                    "That was most likely the kill for memory.".into()
                }
                (Kind::Unproven, Some(Kind::OtherEnd | Kind::Failure)) => {
                    "That may have followed from the above.".into()
                }
                (Kind::Unproven, _) => {
                    "Lack of memory is the likely cause, but this does not prove it. \
                                        A time limit, scancel or `kill -9` looks the same."
                        .into()
                }
                _ => first.cure(sign),
            });
            paragraphs.push(lines);
        }
        paragraphs
    }
}

impl Sighting {
    /// A launcher names one process in several lines.
    fn add(&mut self, details: Details) {
        let pid = details.0.get("pid").filter(|&pid| pid != "0");
        let is_the_same = |it: &Details| {
            pid.is_some()
                && it.0.get("pid") == pid
                && it
                    .0
                    .iter()
                    .all(|(name, value)| details.0.get(name).is_none_or(|new| new == value))
        };
        match self.details.iter().position(is_the_same) {
            Some(place) => self.details[place].0.extend(details.0),
            None if self.details.contains(&details) => {}
            None => self.details.push(details),
        }
    }

    fn has_more(&self) -> bool {
        self.details.len() > MAX_DETAILS || self.lines > MAX_LINES
    }
    fn suggested(&self) -> Option<Size> {
        self.details.iter().filter_map(Details::suggested).max_by_key(|size| size.as_kb())
    }

    fn cure(&self, sign: &Sign) -> String {
        match self.suggested() {
            _ if self.details.iter().any(Details::is_huge) => HUGE.into(),
            Some(size) => sign.cure.replace("{size}", &size.exact()),
            None => sign.cure.split(" Try ").next().unwrap_or_default().into(),
        }
    }
}
