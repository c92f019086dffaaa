//! A trend over time, as columns.

use super::charts::{Bar, columns};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, ToSpan};
use maud::{Markup, html};
use std::collections::BTreeMap;

/// So many still fit a phone.
const MAX_COLUMNS: usize = 72;

pub struct Timeline {
    zone: TimeZone,
    /// A value and its solid part, in local time.
    by_hour: BTreeMap<DateTime, (f64, f64)>,
}

impl Timeline {
    pub fn new() -> Self {
        Self { zone: TimeZone::system(), by_hour: BTreeMap::new() }
    }

    pub fn add(&mut self, time: Timestamp, value: f64, solid: f64) {
        let time = self.zone.to_datetime(time);
        let sums = self.by_hour.entry(time.date().at(time.hour(), 0, 0, 0)).or_default();
        *sums = (sums.0 + value, sums.1 + solid);
    }

    /// Such as `From 2026-03-01 to 2026-03-07.`
    pub fn period(&self) -> Option<String> {
        let (first, last) =
            (self.by_hour.keys().next()?.date(), self.by_hour.keys().next_back()?.date());
        Some(if first == last {
            format!("On {first}.")
        } else {
            format!("From {first} to {last}.")
        })
    }

    /// In the shortest unit of time that needs few enough columns. `what` comes before "per day", and `rest` after it.
    pub fn chart(
        &self,
        what: &str,
        rest: &str,
        in_words: impl Fn(f64, f64) -> String,
    ) -> Option<Markup> {
        let (&first, &last) = (self.by_hour.keys().next()?, self.by_hour.keys().next_back()?);
        let day = first.start_of_day();
        let units: [(_, _, Span, _); 5] = [
            ("hour", first, 1.hour(), "%F %R"),
            ("day", day, 1.day(), "%F"),
            ("week", day, 1.week(), "%F"),
            ("month", day.first_of_month(), 1.month(), "%Y-%m"),
            ("year", day.first_of_year(), 1.year(), "%Y"),
        ];
        let fits = |&(_, start, step, _): &(_, DateTime, Span, _)| {
            start.series(step).nth(MAX_COLUMNS).is_none_or(|end| end > last)
        };
        let (unit, start, step, form) = units.into_iter().find(fits).unwrap_or(units[4]);
        let bars =
            Vec::from_iter(start.series(step).take_while(|&from| from <= last).map(|from| {
                let hours = self.by_hour.range(from..from.saturating_add(step));
                let (value, solid) =
                    hours.fold((0.0, 0.0), |sums, (_, hour)| (sums.0 + hour.0, sums.1 + hour.1));
                Bar::new(from.strftime(form).to_string(), value, in_words(value, solid))
                    .with_solid(solid)
            }));
        Some(html! { p.place { (what) " per " (unit) ". " (rest) } (columns(&bars)) })
    }
}
