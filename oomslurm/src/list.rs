//! Slurm's lists of hosts, such as `login,rack[1-4]n[01-16,20]`, and of an array's indexes.

use std::collections::HashSet;
use std::ops::RangeInclusive;

/// Splits at the commas outside brackets.
pub fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    list.split(move |char| {
        is_in_brackets = char == '[' || (is_in_brackets && char != ']');
        char == ',' && !is_in_brackets
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Range {
    numbers: RangeInclusive<u64>,
    step: u64,
    /// Shorter numbers have zeros in front.
    width: usize,
}

/// What stands in brackets: `1-4,7`, and for an array also `1-9:2` and a throttle such as `%2`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ranges(Vec<Range>);

impl Range {
    fn parse(text: &str) -> Option<Self> {
        let (range, step) = text.split_once(':').unwrap_or((text, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (numbers, step) = (first.parse().ok()?..=last.parse().ok()?, step.parse().ok()?);
        (!numbers.is_empty() && step > 0).then_some(Self { numbers, step, width: first.len() })
    }

    fn count(&self) -> u64 {
        (self.numbers.end() - self.numbers.start()) / self.step + 1
    }

    fn contains(&self, number: u64) -> bool {
        self.numbers.contains(&number) && (number - self.numbers.start()).is_multiple_of(self.step)
    }
}

impl Ranges {
    pub fn parse(text: &str) -> Option<Self> {
        text.split('%').next()?.split(',').map(Range::parse).collect::<Option<_>>().map(Self)
    }

    pub fn contains(&self, number: u64) -> bool {
        self.0.iter().any(|range| range.contains(number))
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(Range::count).sum()
    }

    fn digits_at(&self, mut index: u64) -> String {
        for range @ Range { numbers, step, width } in &self.0 {
            match index.checked_sub(range.count()) {
                Some(rest) => index = rest,
                None => return format!("{:0width$}", numbers.start() + index * step),
            }
        }
        String::new()
    }

    fn has_digits(&self, digits: &str) -> bool {
        let is_padded = |it: &Range| {
            digits.len() == it.width || (digits.len() > it.width && !digits.starts_with('0'))
        };
        digits
            .parse()
            .is_ok_and(|number| self.0.iter().any(|it| it.contains(number) && is_padded(it)))
    }
}

/// A name with brackets: each pair with the text before it, and then the rest.
#[derive(Clone, Debug)]
struct Pattern {
    parts: Vec<(String, Ranges)>,
    end: String,
}

impl Pattern {
    fn parse(mut text: &str) -> Option<Self> {
        let mut parts = Vec::new();
        while let Some((before, rest)) = text.split_once('[') {
            let ranges;
            (ranges, text) = rest.split_once(']').filter(|_| !before.contains(']'))?;
            parts.push((before.into(), Ranges::parse(ranges)?));
        }
        (!text.contains(']')).then(|| Self { parts, end: text.into() })
    }

    fn names(self) -> impl Iterator<Item = String> {
        let Self { parts, end } = self;
        let count = parts.iter().fold(1, |all: u64, (_, it)| all.saturating_mul(it.count()));
        (0..count).map(move |mut index| {
            // The last brackets count fastest.
            parts.iter().rev().fold(end.clone(), |name, (before, ranges)| {
                let digits = ranges.digits_at(index % ranges.count());
                index /= ranges.count();
                format!("{before}{digits}{name}")
            })
        })
    }

    fn matches_from(&self, part: usize, name: &str) -> bool {
        let Some((before, ranges)) = self.parts.get(part) else { return name == self.end };
        let Some(name) = name.strip_prefix(before) else { return false };
        let digit_count = name.bytes().take_while(u8::is_ascii_digit).count();
        let mut splits = (1..=digit_count).map(|count| name.split_at(count));
        splits.any(|(digits, rest)| ranges.has_digits(digits) && self.matches_from(part + 1, rest))
    }
}

#[derive(Clone, Debug, Default)]
pub struct HostList {
    names: HashSet<String>,
    patterns: Vec<Pattern>,
}

impl HostList {
    pub fn parse(list: &str) -> Option<Self> {
        let mut hosts = Self::default();
        for pattern in split_list(list).map(Pattern::parse) {
            match pattern? {
                Pattern { parts, end } if parts.is_empty() => _ = hosts.names.insert(end),
                pattern => hosts.patterns.push(pattern),
            }
        }
        Some(hosts)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.names.contains(name) || self.patterns.iter().any(|it| it.matches_from(0, name))
    }

    /// The first name in a list.
    pub fn first(list: &str) -> Option<String> {
        Self::names(list).next()
    }

    /// Each name in a list, in order.
    pub fn names(list: &str) -> impl Iterator<Item = String> {
        split_list(list).map_while(Pattern::parse).flat_map(Pattern::names)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_expanded_in_order() {
        let names = Vec::from_iter(HostList::names("a,r[1-2]n[09-10,3]x"));
        assert_eq!(names.join(" "), "a r1n09x r1n10x r1n3x r2n09x r2n10x r2n3x");
    }

    #[test]
    fn host_lists_match_with_their_zeros() {
        let list = HostList::parse("login,r[1-4]n[01-16,20]-ib,c[8-12]").unwrap();
        for name in ["login", "r2n07-ib", "r4n20-ib", "c8", "c12"] {
            assert!(list.contains(name), "{name}");
        }
        for name in ["r2n7-ib", "r5n07-ib", "r2n07", "c08", "c1", "c", ""] {
            assert!(!list.contains(name), "{name}");
        }
        assert_eq!(HostList::first("r[2-4]n[07,09]-ib,login").unwrap(), "r2n07-ib");
        assert!(["n[1", "n1]", "n[4-1]", "n[a]"].iter().all(|it| HostList::parse(it).is_none()));
    }

    #[test]
    fn an_arrays_indexes_can_have_a_step_and_a_throttle() {
        let indexes = Ranges::parse("3-9:2,20%4").unwrap();
        assert_eq!(indexes.count(), 5);
        assert_eq!([5, 6].map(|index| indexes.contains(index)), [true, false]);
    }
}
