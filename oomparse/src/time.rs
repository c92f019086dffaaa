//! When a line was logged, as far as the log says.

use crate::scan::Scan;

/// The clocks that a log line carries. It can have both, or none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stamp {
    /// The wall clock.
    pub time: Option<Time>,
    /// Microseconds since boot.
    pub uptime_us: Option<u64>,
}

/// A reading of the wall clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Time {
    /// Microseconds since 1970, UTC.
    Unix(i64),
    /// A date and time as written.
    Civil(Civil),
}

/// A date and time as written. The fields are not checked against the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Civil {
    /// Traditional syslog leaves the year out.
    pub year: Option<u16>,
    pub month: u8,
    pub day: u8,
    pub hour: u8,
    pub minute: u8,
    pub second: u8,
    pub microsecond: u32,
    pub zone: Zone,
}

/// The time zone of a [`Civil`] time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Zone {
    /// The log does not say.
    Unstated,
    /// Seconds east of UTC.
    Offset(i32),
    /// An abbreviation such as `CET`, padded with spaces.
    Named([u8; 5]),
}

impl Stamp {
    /// A stamp from either clock or both.
    pub fn new(time: Option<Time>, uptime_us: Option<u64>) -> Self {
        Self { time, uptime_us }
    }

    /// Whether two lines are at most `microseconds` apart, or `None` if they share no clock.
    pub(crate) fn is_near(&self, other: &Self, microseconds: u64) -> Option<bool> {
        if let Some((a, b)) = self.uptime_us.zip(other.uptime_us) {
            return Some(a.abs_diff(b) <= microseconds);
        }
        let (a, b) = self.time.zip(other.time)?;
        // A wall clock often counts whole seconds, and says when the line was read, not printed.
        Some(a.roughly_us().abs_diff(b.roughly_us()) <= microseconds.max(1_000_000))
    }

    pub(crate) fn is_before(&self, other: &Self) -> bool {
        let by_uptime = self.uptime_us.zip(other.uptime_us).map(|(a, b)| a < b);
        let by_time =
            || self.time.zip(other.time).is_some_and(|(a, b)| a.roughly_us() < b.roughly_us());
        by_uptime.unwrap_or_else(by_time)
    }
}

impl Time {
    /// Good only for the distance between two times of one log.
    fn roughly_us(self) -> i64 {
        let civil = match self {
            Self::Unix(microseconds) => return microseconds,
            Self::Civil(civil) => civil,
        };
        // Years that start in March put the leap day last.
        let year = i64::from(civil.year.unwrap_or(2001)) - i64::from(civil.month < 3);
        let month = (i64::from(civil.month) + 9) % 12;
        let days = year * 365 + year / 4 + (153 * month + 2) / 5 + i64::from(civil.day);
        let minutes = (days * 24 + i64::from(civil.hour)) * 60 + i64::from(civil.minute);
        (minutes * 60 + i64::from(civil.second)) * 1_000_000 + i64::from(civil.microsecond)
    }

    /// Reads a date of syslog, journalctl or dmesg. The cursor moves only if there is one.
    pub(crate) fn scan(scan: &mut Scan<'_>) -> Option<Self> {
        let mut start = *scan;
        if let [b'A'..=b'Z', _, _, b' ', ..] = start.0
            && name_index(b"MonTueWedThuFriSatSun", start.0).is_some()
        {
            start.0 = &start.0[4..];
        }
        let mut attempt = |format: fn(&mut Scan<'_>) -> Option<Self>| {
            let mut rest = start;
            format(&mut rest).inspect(|_| *scan = rest)
        };
        match start.0.first()? {
            b'0'..=b'9' => attempt(iso).or_else(|| attempt(unix)),
            _ => attempt(with_month_name),
        }
    }
}

/// `2026-12-25T09:43:35.123+00:00`, or `2026-12-25 09:43:35 CET`.
fn iso(scan: &mut Scan<'_>) -> Option<Time> {
    let year = scan.number_then(b"-")?;
    let month = scan.number_then(b"-")?;
    let day = scan.number()?;
    (scan.eat(b"T") || scan.eat(b" ")).then_some(())?;
    let mut civil = clock(scan, Some(year), month, day)?;
    civil.zone = zone(scan).unwrap_or(Zone::Unstated);
    Some(Time::Civil(civil))
}

/// `Dec  4 15:24:33`, which `dmesg -T` follows with the year.
fn with_month_name(scan: &mut Scan<'_>) -> Option<Time> {
    let month = name_index(b"JanFebMarAprMayJunJulAugSepOctNovDec", scan.0)? + 1;
    scan.0 = &scan.0[3..];
    let day = scan.spaces().number_then(b" ")?;
    let mut civil = clock(scan, None, month, day)?;
    let mut rest = *scan;
    if let Some(year @ 1970..) = rest.spaces().number()
        && rest.0.starts_with(b"]")
    {
        (civil.year, *scan) = (Some(year), rest);
    }
    Some(Time::Civil(civil))
}

/// `1675334953.015489`
fn unix(scan: &mut Scan<'_>) -> Option<Time> {
    let microseconds = seconds_as_us(scan).filter(|&us| us >= 1_000_000_000_000_000)?;
    microseconds.try_into().ok().map(Time::Unix)
}

/// `518.050606`
pub(crate) fn seconds_as_us(scan: &mut Scan<'_>) -> Option<u64> {
    let seconds: u64 = scan.number_then(b".")?;
    seconds.checked_mul(1_000_000)?.checked_add(fraction(scan).into())
}

#[inline(always)]
fn clock(scan: &mut Scan<'_>, year: Option<u16>, month: u8, day: u8) -> Option<Civil> {
    let hour = scan.number_then(b":")?;
    let minute = scan.number_then(b":")?;
    let second = scan.number()?;
    let microsecond = if scan.eat(b".") || scan.eat(b",") { fraction(scan) } else { 0 };
    Some(Civil { year, month, day, hour, minute, second, microsecond, zone: Zone::Unstated })
}

fn fraction(scan: &mut Scan<'_>) -> u32 {
    let digits = scan.take_while(|byte| byte.is_ascii_digit());
    (0..6).fold(0, |sum, at| sum * 10 + digits.get(at).map_or(0, |digit| u32::from(digit - b'0')))
}

fn zone(scan: &mut Scan<'_>) -> Option<Zone> {
    let mut rest = *scan;
    let spaced = rest.eat(b" ");
    let zone = if let [sign @ (b'+' | b'-'), tail @ ..] = rest.0 {
        rest.0 = tail;
        let mut pair = || {
            let [tens @ b'0'..=b'9', ones @ b'0'..=b'9', tail @ ..] = rest.0 else {
                return None;
            };
            rest.0 = tail.strip_prefix(b":").unwrap_or(tail);
            Some(i32::from((tens - b'0') * 10 + ones - b'0'))
        };
        let seconds = pair()? * 3600 + pair().unwrap_or(0) * 60;
        Zone::Offset(if *sign == b'-' { -seconds } else { seconds })
    } else {
        match rest.take_while(|byte| byte.is_ascii_uppercase()) {
            b"Z" | b"UTC" | b"GMT" => Zone::Offset(0),
            name @ [_, _, .., b'T'] if spaced && name.len() <= 5 && rest.0.starts_with(b" ") => {
                let mut padded = [b' '; 5];
                padded[..name.len()].copy_from_slice(name);
                Zone::Named(padded)
            }
            _ => return None,
        }
    };
    *scan = rest;
    Some(zone)
}

fn name_index(names: &[u8], text: &[u8]) -> Option<u8> {
    let start = text.get(..3)?;
    names.chunks_exact(3).position(|name| name == start).map(|index| index as u8)
}
