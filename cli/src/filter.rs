//! Which kills to show.

use crate::input::Found;
use crate::summary::CAUSES;
use crate::users;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::{Span, Timestamp, ZonedDateTime, civil, tz::TimeZone};
use oomreport::{Cause, Record};
use oomwatch::slurm_conf::{lists, split_list};

/// Under this name, clap takes a list as the value of one argument.
type Jobs = Vec<Job>;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only these jobs: 4711, a step such as 4711.0, an array's 10_2 or 10_[1-4], or a SLUID
    #[arg(long, value_parser = Job::parse_list)]
    job: Vec<Jobs>,
    /// Only these users, by name or uid
    #[arg(long, value_delimiter = ',', value_parser = users::parse)]
    user: Vec<u32>,
    /// Only these nodes, such as node[1-4],gpu7; a short name matches any domain
    #[arg(long, value_parser = parse_nodes)]
    node: Vec<String>,
    /// Only these causes
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(CAUSES.map(Cause::word)).map(|word| Cause::from_word(&word).unwrap_or_default()))]
    cause: Vec<Cause>,
    /// Only from then on: 2026-03-01, "2026-03-01 14:00", an RFC 3339 time, now-2days, 12h, today or yesterday
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only up to then, in the same forms
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

#[derive(Clone, Debug)]
enum Id {
    Number(u32),
    Sluid(String),
    /// The array, and a list of indexes in brackets.
    Elements(u32, String),
}

#[derive(Clone, Debug)]
struct Job {
    id: Id,
    step: Option<String>,
}

impl Job {
    fn parse_list(text: &str) -> Result<Jobs, &'static str> {
        split_list(text).map(Self::parse).collect()
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        const FORM: &str = "expected a job id such as 4711, 4711.0, 10_2 or 10_[1-4], or a SLUID";
        let (id, step) =
            text.split_once('.').map_or((text, None), |(id, step)| (id, Some(step.into())));
        let id = match id.split_once('_') {
            Some((array, indexes)) => {
                let indexes =
                    format!("[{}]", indexes.trim_start_matches('[').trim_end_matches(']'));
                Id::Elements(
                    array.parse().map_err(|_| FORM)?,
                    parse_nodes(&indexes).map_err(|_| FORM)?,
                )
            }
            None if id.len() == 14 && id.starts_with('s') => Id::Sluid(id.into()),
            None if id.contains('+') => {
                return Err("logs have only the plain id: see sacct -o JobID,JobIDRaw");
            }
            None => Id::Number(id.parse().map_err(|_| FORM)?),
        };
        Ok(Self { id, step })
    }

    fn matches(&self, record: &Record) -> Option<bool> {
        let is_job = match &self.id {
            Id::Number(number) => record.job? == *number || record.array_job == Some(*number),
            Id::Sluid(sluid) => record.sluid.as_ref()?.eq_ignore_ascii_case(sluid),
            Id::Elements(array, indexes) => {
                record.array_job? == *array && lists(indexes, &record.array_task?.to_string())
            }
        };
        Some(is_job && (self.step.is_none() || self.step == record.step))
    }
}

fn parse_nodes(text: &str) -> Result<String, &'static str> {
    let is_range = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first.parse::<u64>().is_ok_and(|first| last.parse().is_ok_and(|last| first <= last))
    };
    let mut brackets = text.split('[').skip(1).map(|rest| rest.split_once(']').map(|it| it.0));
    let is_sound = brackets.all(|ranges| ranges.is_some_and(|it| it.split(',').all(is_range)))
        && text.matches('[').count() == text.matches(']').count();
    is_sound.then(|| text.to_lowercase()).ok_or("expected names, or a list such as node[1-4,7]")
}

fn is_among(nodes: &str, record: &Record) -> Option<bool> {
    let short = |name| str::split(name, '.').next().unwrap_or_default();
    let node = record.node.as_deref()?.to_lowercase();
    let is_it = |pattern| {
        lists(pattern, &node) || lists(pattern, short(&node)) || lists(short(pattern), &node)
    };
    Some(split_list(nodes).any(is_it))
}

fn parse_time(text: &str) -> Result<Timestamp, &'static str> {
    let now = ZonedDateTime::now();
    let ago = |age: &str| {
        // Slurm counts in seconds where it is given no unit.
        let span =
            age.parse().map_or_else(|_| age.parse::<Span>(), |it: i64| Span::new().try_seconds(it));
        now.checked_sub(span.ok()?.abs()).ok()
    };
    let local = match text {
        "now" => Some(now.clone()),
        "today" => now.start_of_day().ok(),
        "yesterday" => now.yesterday().and_then(|day| day.start_of_day()).ok(),
        _ => match (text.strip_prefix("now-"), text.parse::<civil::DateTime>()) {
            (Some(age), _) => ago(age),
            (_, Ok(time)) => time.to_zoned_datetime(TimeZone::system()).ok(),
            _ => ago(text).filter(|_| text.parse::<i64>().is_err()),
        },
    };
    let time = text.parse().ok().or(local.map(|time| time.timestamp()));
    time.ok_or("expected a date such as 2026-03-01 or \"2026-03-01 14:00\", or an age such as now-2days or 12h")
}

/// `None` if the kill does not say.
fn any<T>(
    wanted: impl IntoIterator<Item = T>,
    matches: impl Fn(T) -> Option<bool>,
) -> Option<bool> {
    let mut wanted = wanted.into_iter().peekable();
    if wanted.peek().is_none() {
        Some(true)
    } else {
        wanted.filter_map(matches).reduce(|a, b| a || b)
    }
}

impl Filter {
    /// Why no kill can match, whatever the input.
    pub fn contradiction(&self) -> Option<&'static str> {
        match (self.since, self.until) {
            (Some(since), Some(until)) if since > until => Some("--since is later than --until"),
            (Some(since), _) if since > Timestamp::now() => Some("--since is in the future"),
            _ => None,
        }
    }

    /// An error says what the kill lacks, if nothing else rules it out.
    pub fn admits(&self, found: &Found<'_>) -> Result<bool, &'static str> {
        let (record, jobs) = (&found.victim.record, || self.job.iter().flatten());
        let job = match jobs().any(|job| matches!(job.id, Id::Elements(..))) {
            true => "an array's id; try the JobIDRaw that sacct shows",
            false => "the job's id",
        };
        let verdicts = [
            (any(jobs(), |job| job.matches(record)), job),
            (any(&self.user, |&uid| Some(record.uid? == uid)), "the user"),
            (any(&self.node, |nodes| is_among(nodes, record)), "the node's name"),
            (any(&self.cause, |&cause| Some(record.cause == cause)), "the cause"),
            (any(self.since, |since| Some(found.when? >= since)), "the date"),
            (any(self.until, |until| Some(found.when? <= until)), "the date"),
        ];
        if verdicts.iter().any(|(verdict, _)| *verdict == Some(false)) {
            return Ok(false);
        }
        verdicts
            .iter()
            .find(|(verdict, _)| verdict.is_none())
            .map_or(Ok(true), |&(_, lack)| Err(lack))
    }
}
