//! Turns what a log says of the time into an instant.

use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp, civil};
use oomparse::{Civil, Stamp, Time, Zone};
use std::time::SystemTime;

pub struct Clock {
    local: TimeZone,
    /// No line is later than this, which settles a missing year.
    end: Timestamp,
    /// For this node's own log, whose lines count from its boot.
    boot: Option<Timestamp>,
}

#[derive(Default)]
pub struct Reading {
    pub when: Option<Timestamp>,
    /// The log's own words, if `when` is missing or is a guess.
    pub partial: Option<String>,
}

impl Clock {
    pub fn of_file(modified: Option<SystemTime>) -> Self {
        let end = modified.and_then(|time| time.try_into().ok()).unwrap_or_else(Timestamp::now);
        Self { local: TimeZone::system(), end, boot: None }
    }

    pub fn since_boot(uptime: std::time::Duration) -> Self {
        Self { boot: Timestamp::now().checked_sub(uptime).ok(), ..Self::of_file(None) }
    }

    pub fn read(&self, stamp: Stamp) -> Reading {
        match (stamp.time, stamp.uptime_us, self.boot) {
            (Some(Time::Unix(us)), ..) => {
                Reading { when: Timestamp::from_microsecond(us).ok(), partial: None }
            }
            (Some(Time::Civil(civil)), ..) => self.read_civil(civil),
            (_, Some(us), Some(boot)) => Reading {
                when: boot.checked_add(std::time::Duration::from_micros(us)).ok(),
                partial: None,
            },
            (_, Some(us), None) => {
                Reading { when: None, partial: Some(format!("{} s after boot", us / 1_000_000)) }
            }
            _ => Reading::default(),
        }
    }

    fn read_civil(&self, time: Civil) -> Reading {
        let latest = self.end.saturating_add(SignedDuration::from_hours(24)).unwrap_or(self.end);
        let this_year = self.local.to_datetime(latest).year();
        let in_year = |year| self.in_year(time, year);
        let found = match time.year {
            Some(year) => year.try_into().ok().and_then(in_year),
            // February 29 can be eight years back.
            None => (0..=8)
                .filter_map(|back| in_year(this_year - back))
                .find(|(_, when)| *when <= latest),
        };
        let Some((written, when)) = found else { return Reading::default() };
        let partial = match (time.year, time.zone) {
            (None, _) => Some(written.strftime("%b %d %T").to_string()),
            (_, Zone::Named(name)) => {
                let name = String::from_utf8_lossy(name.trim_ascii());
                let is_local = self.local.to_offset_info(when).abbreviation() == name;
                (!is_local).then(|| format!("{} {name}", written.strftime("%F %T")))
            }
            _ => None,
        };
        Reading { when: Some(when), partial }
    }

    /// A time without an offset is taken to be local.
    fn in_year(&self, time: Civil, year: i16) -> Option<(civil::DateTime, Timestamp)> {
        let [month, day, hour, minute, second] =
            [time.month, time.day, time.hour, time.minute, time.second].map(|part| part as i8);
        let nanosecond = i32::try_from(time.microsecond).ok()?.checked_mul(1000)?;
        let written =
            civil::DateTime::new(year, month, day, hour, minute, second, nanosecond).ok()?;
        let when = match time.zone {
            Zone::Offset(seconds) => Offset::from_seconds(seconds).ok()?.to_timestamp(written),
            _ => self.local.to_timestamp(written),
        };
        Some((written, when.ok()?))
    }
}
