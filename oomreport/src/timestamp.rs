use std::fmt;

/// An instant. It displays in RFC 3339, in UTC, to the microsecond.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(i64);

const YEAR_10000_US: i64 = 253_402_300_800_000_000;

impl Timestamp {
    /// From microseconds since 1970. `None` outside the years 1970 to 9999.
    pub fn from_unix_us(microseconds: i64) -> Option<Self> {
        (0..YEAR_10000_US).contains(&microseconds).then_some(Self(microseconds))
    }

    /// Microseconds since 1970.
    pub fn unix_us(self) -> i64 {
        self.0
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, fraction) = (self.0 / 1_000_000, self.0 % 1_000_000);
        let leap = |year: i64| i64::from(year % 4 == 0 && (year % 100 != 0 || year % 400 == 0));
        let leap_days_before = |year: i64| (year - 1) / 4 - (year - 1) / 100 + (year - 1) / 400;
        let start_of = |year| (year - 1970) * 365 + leap_days_before(year) - leap_days_before(1970);
        let (days, mut year, mut month) = (seconds / 86_400, 1970 + seconds / 86_400 / 365, 1);
        while start_of(year) > days {
            year -= 1;
        }
        let mut day = days - start_of(year);
        for length in [31, 28 + leap(year), 31, 30, 31, 30, 31, 31, 30, 31, 30] {
            if day < length {
                break;
            }
            (day, month) = (day - length, month + 1);
        }
        let (hour, minute, second) = (seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        let day = day + 1;
        write!(out, "{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{fraction:06}Z")
    }
}
