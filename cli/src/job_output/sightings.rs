//! The signs that a text has, with what their lines say.

use super::signs::{Kind, SIGNS, Sign};
use crate::terminal::{counted, shown};
use aho_corasick::AhoCorasick;
use indexmap::IndexSet;
use oomreport::{Cure, Evidence, Need, Size};
use regex::bytes::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, OnceLock};

/// So many different lines are shown for each sign.
const MAX_DETAILS: usize = 5;
/// Taking a line apart is slow, so that is done for only so many.
const MAX_LINES: u64 = 1000;
pub const MPIRUNS_START: &str = "noticed that process";
const MAX_COMMAND_CHARS: usize = 100;
/// Of what the job used when it was found above its limit.
const MARGIN_PERCENT: u64 = 150;

/// All marks, and the row of each.
static MARKS: LazyLock<(AhoCorasick, Vec<usize>)> = LazyLock::new(|| {
    let marks = SIGNS
        .iter()
        .enumerate()
        .flat_map(|(row, sign)| sign.marks.iter().map(move |&mark| (mark, row)));
    let (marks, rows): (Vec<_>, _) = marks.unzip();
    (AhoCorasick::new(marks).expect("a few short words fit"), rows)
});

/// Most texts need none, so each is compiled at its first use.
fn pattern(row: usize) -> &'static Regex {
    static COMPILED: [OnceLock<Regex>; SIGNS.len()] = [const { OnceLock::new() }; SIGNS.len()];
    COMPILED[row].get_or_init(|| {
        Regex::new(&format!("(?-u){}", SIGNS[row].pattern)).expect("the tests use each pattern")
    })
}

/// What one line says.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Details(BTreeMap<&'static str, String>);

#[derive(Default)]
struct Sighting {
    details: IndexSet<Details>,
    lines: u64,
}

#[derive(Default)]
pub struct Sightings {
    /// By their place in the table.
    by_row: BTreeMap<usize, Sighting>,
    unfinished: Option<String>,
}

impl Details {
    fn read(row: usize, line: &str) -> Self {
        let Some(found) = pattern(row).captures(line.as_bytes()) else { return Self::default() };
        // A pattern can use a name only once, so `pid_again` stands for `pid`.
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

    fn suggested(&self) -> Option<Size> {
        let cure = Cure::Estimate(self.kb("used")?.saturating_mul(MARGIN_PERCENT) / 100);
        let need = Need::from(Evidence::Short { had_kb: self.kb("limit")?, cure });
        need.size_per_node().map(|advice| Size::kb(advice.total_kb))
    }

    /// Such as `Job 4711.0, node n1: it used 50.4G, and its limit was 20G.`
    fn sentence(&self) -> Option<String> {
        let part = |name: &str| self.0.get(name).filter(|&it| name != "pid" || it != "0");
        let who = ["job", "node", "task", "rank", "pid"]
            .iter()
            .filter_map(|name| Some(format!("{name} {}", part(name)?)));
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
    pub fn add(&mut self, line: &str) {
        // Open MPI 5 breaks its sentence in two.
        let joined = self.unfinished.take().map(|start| start + " " + line);
        let line = joined.as_deref().unwrap_or(line);
        self.unfinished =
            (line.contains(MPIRUNS_START) && !line.contains("signal ") && joined.is_none())
                .then(|| line.into());
        let (marks, rows) = &*MARKS;
        let marked = BTreeSet::from_iter(
            marks.find_overlapping_iter(line).map(|found| rows[found.pattern()]),
        );
        let Some(row) = marked.into_iter().find(|&row| pattern(row).is_match(line.as_bytes()))
        else {
            return;
        };
        let sighting = self.by_row.entry(row).or_default();
        sighting.lines += 1;
        if !sighting.has_more() {
            sighting.details.insert(Details::read(row, line));
        }
    }

    pub fn wants_the_next_line(&self) -> bool {
        self.unfinished.is_some()
    }

    /// The strongest first. What only looks like a failure matters only if there is nothing else.
    fn in_order(&self) -> Vec<(&'static Sign, &Sighting)> {
        let mut all =
            Vec::from_iter(self.by_row.iter().map(|(&row, sighting)| (&SIGNS[row], sighting)));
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
    fn has_more(&self) -> bool {
        self.details.len() > MAX_DETAILS || self.lines > MAX_LINES
    }
    fn suggested(&self) -> Option<Size> {
        self.details.iter().filter_map(Details::suggested).max_by_key(|size| size.as_kb())
    }

    fn cure(&self, sign: &Sign) -> String {
        match self.suggested() {
            Some(size) => sign.cure.replace("{size}", &size.exact()),
            None => sign.cure.split(" Try ").next().unwrap_or_default().into(),
        }
    }
}
