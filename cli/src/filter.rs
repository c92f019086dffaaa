//! Which kills to show.

use crate::input::Found;
use crate::users;
use jiff::{Span, Timestamp, ZonedDateTime, civil, tz::TimeZone};
use oomreport::Record;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only these jobs: 4711, a step such as 4711.0, or a SLUID
    #[arg(long, value_delimiter = ',', value_parser = Job::parse)]
    job: Vec<Job>,
    /// Only these users, by name or uid
    #[arg(long, value_delimiter = ',', value_parser = users::parse)]
    user: Vec<u32>,
    /// Only these nodes; a short name matches any domain
    #[arg(long, value_delimiter = ',')]
    node: Vec<String>,
    /// Only from then on: 2026-03-01, "2026-03-01 14:00", an RFC 3339 time, 12h, 7d, today or yesterday
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    since: Option<Timestamp>,
}

#[derive(Clone, Debug)]
struct Job {
    id: Result<u32, String>,
    step: Option<String>,
}

impl Job {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (id, step) =
            text.split_once('.').map_or((text, None), |(id, step)| (id, Some(step.into())));
        match id.parse() {
            Ok(number) => Ok(Self { id: Ok(number), step }),
            Err(_) if id.len() == 14 && id.starts_with('s') => {
                Ok(Self { id: Err(id.into()), step })
            }
            Err(_) if id.contains(['_', '+']) => {
                Err("logs have only the plain id: see sacct -o JobID,JobIDRaw")
            }
            Err(_) => Err("expected a job id, JOB.STEP or a SLUID"),
        }
    }

    fn matches(&self, record: &Record) -> Option<bool> {
        let is_job = match &self.id {
            Ok(number) => record.job? == *number,
            Err(sluid) => record.sluid.as_ref()?.eq_ignore_ascii_case(sluid),
        };
        Some(is_job && (self.step.is_none() || self.step == record.step))
    }
}

fn parse_since(text: &str) -> Result<Timestamp, &'static str> {
    let now = ZonedDateTime::now();
    let local = match text {
        "today" => now.start_of_day().ok(),
        "yesterday" => now.yesterday().and_then(|day| day.start_of_day()).ok(),
        _ => (text
            .parse::<civil::DateTime>()
            .and_then(|time| time.to_zoned_datetime(TimeZone::system())))
        .or_else(|_| now.checked_sub(text.parse::<Span>()?.abs()))
        .ok(),
    };
    let time = text.parse().ok().or(local.map(|time| time.timestamp()));
    time.ok_or(
        "expected a date such as 2026-03-01 or \"2026-03-01 14:00\", or an age such as 12h or 7d",
    )
}

/// `None` if the kill does not say.
fn any<T>(wanted: &[T], matches: impl Fn(&T) -> Option<bool>) -> Option<bool> {
    match wanted {
        [] => Some(true),
        _ => wanted.iter().filter_map(matches).reduce(|a, b| a || b),
    }
}

impl Filter {
    /// `None` if nothing rules the kill out, but it lacks something that is asked about.
    pub fn admits(&self, found: &Found<'_>) -> Option<bool> {
        let record = &found.victim.record;
        let is_node = |wanted: &String| {
            let node = record.node.as_deref()?;
            let is_short_for = |short: &str, long: &str| {
                long.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(short))
            };
            Some(
                node.eq_ignore_ascii_case(wanted)
                    || is_short_for(wanted, node)
                    || is_short_for(node, wanted),
            )
        };
        let verdicts = [
            any(&self.job, |job| job.matches(record)),
            any(&self.user, |&uid| Some(record.uid? == uid)),
            any(&self.node, is_node),
            any(self.since.as_slice(), |&since| Some(found.when? >= since)),
        ];
        match verdicts.contains(&Some(false)) {
            true => Some(false),
            false => (!verdicts.contains(&None)).then_some(true),
        }
    }
}
