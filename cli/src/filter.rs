//! Which kills or peaks to show.

use crate::users;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::{Span, Timestamp, ZonedDateTime, civil, tz::TimeZone};
use oomreport::{Cause, PeakRecord};
use oomslurm::{HostList, JobId, JobSelection, split_list};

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
    #[arg(long, value_parser = Nodes::parse)]
    node: Vec<Nodes>,
    /// Only these causes
    #[arg(long, value_delimiter = ',', value_parser = PossibleValuesParser::new(Cause::ALL.map(Cause::word)).map(|word| Cause::from_word(&word).unwrap_or_default()))]
    cause: Vec<Cause>,
    /// Only from then on: 2026-03-01, "2026-03-01 14:00", an RFC 3339 time, now-2days, 12h, today or yesterday
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<Timestamp>,
    /// Only up to then, in the same forms
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<Timestamp>,
}

/// What the filters can ask of a kill or a peak.
pub struct Subject<'a> {
    pub job: Option<u32>,
    /// The array, and the index in it.
    pub element: Option<(u32, u32)>,
    pub sluid: Option<&'a str>,
    pub step: Option<&'a str>,
    pub uid: Option<u32>,
    pub node: Option<&'a str>,
    pub cause: Option<Cause>,
    pub when: Option<Timestamp>,
}

impl<'a> Subject<'a> {
    pub fn of_peak(peak: &'a PeakRecord) -> Self {
        Self {
            job: Some(peak.job),
            element: peak.array_job.zip(peak.array_task),
            sluid: None,
            step: peak.step.as_deref(),
            uid: Some(peak.uid),
            node: Some(&peak.node),
            cause: None,
            when: peak.time,
        }
    }
}

#[derive(Clone, Debug)]
enum Job {
    Id(JobSelection),
    Sluid(String, Option<String>),
}

impl Job {
    fn parse_list(text: &str) -> Result<Jobs, &'static str> {
        split_list(text).map(Self::parse).collect()
    }

    fn parse(text: &str) -> Result<Self, &'static str> {
        let (id, step) =
            text.split_once('.').map_or((text, None), |(id, step)| (id, Some(step.into())));
        match JobSelection::parse(text) {
            Some(JobSelection { job: JobId::Component { .. }, .. }) => {
                Err("logs have only the plain id: see sacct -o JobID,JobIDRaw")
            }
            Some(selection) => Ok(Self::Id(selection)),
            None if id.len() == 14 && id.starts_with('s') => Ok(Self::Sluid(id.into(), step)),
            None => Err("give a job's id such as 4711, 4711.0, 10_2 or 10_[1-4], or a SLUID"),
        }
    }

    fn is_in_an_array(&self) -> bool {
        matches!(self, Self::Id(it) if it.job.array().is_some())
    }

    fn matches(&self, subject: &Subject) -> Option<bool> {
        let (is_job, step) = match self {
            Self::Sluid(sluid, step) => (subject.sluid?.eq_ignore_ascii_case(sluid), step),
            Self::Id(JobSelection { job: JobId::Plain(number), step, .. }) => (
                subject.job? == *number
                    || subject.element.is_some_and(|(array, _)| array == *number),
                step,
            ),
            Self::Id(JobSelection { job, step, .. }) => {
                let (array, index) = subject.element?;
                (job.array() == Some(array) && job.includes(&JobId::Element { array, index }), step)
            }
        };
        Some(is_job && (step.is_none() || step.as_deref() == subject.step))
    }
}

/// In lower case: as they were given, and without their domains.
#[derive(Clone, Debug)]
struct Nodes {
    whole: HostList,
    short: HostList,
}

fn without_domain(name: &str) -> &str {
    name.split('.').next().unwrap_or_default()
}

impl Nodes {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.to_lowercase();
        let short = Vec::from_iter(split_list(&text).map(without_domain)).join(",");
        let lists = HostList::parse(&text).zip(HostList::parse(&short));
        lists
            .map(|(whole, short)| Self { whole, short })
            .ok_or("give names, or a list such as node[1-4,7]")
    }

    fn contains(&self, node: &str) -> bool {
        let node = node.to_lowercase();
        self.whole.contains(&node)
            || self.whole.contains(without_domain(&node))
            || self.short.contains(&node)
    }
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
    time.ok_or("give a date such as 2026-03-01 or \"2026-03-01 14:00\", or an age such as now-2days or 12h")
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

    pub fn is_empty(&self) -> bool {
        let lists = [self.job.len(), self.user.len(), self.node.len(), self.cause.len()];
        lists == [0; 4] && self.since.or(self.until).is_none()
    }

    /// An error says what it lacks, if nothing else rules it out.
    pub fn admits(&self, subject: &Subject) -> Result<bool, &'static str> {
        let jobs = || self.job.iter().flatten();
        let job = match jobs().any(Job::is_in_an_array) {
            true => "an array's id; try the JobIDRaw that sacct shows",
            false => "the job's id",
        };
        let verdicts = [
            (any(jobs(), |job| job.matches(subject)), job),
            (any(&self.user, |&uid| Some(subject.uid? == uid)), "the user"),
            (any(&self.node, |nodes| Some(nodes.contains(subject.node?))), "the node's name"),
            (any(&self.cause, |&cause| Some(subject.cause? == cause)), "the cause"),
            (any(self.since, |since| Some(subject.when? >= since)), "the date"),
            (any(self.until, |until| Some(subject.when? <= until)), "the date"),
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
