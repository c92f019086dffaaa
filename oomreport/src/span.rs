use std::fmt;

/// A length of time in milliseconds. It displays in at most two units: `0.4 s`, `2 h 5 min`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span(pub u64);

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0 / 1000;
        let (minutes, hours) = (seconds / 60, seconds / 3600);
        match seconds {
            ..10 => write!(out, "{seconds}.{} s", self.0.max(100) % 1000 / 100),
            10..120 => write!(out, "{seconds} s"),
            120..7200 => write!(out, "{minutes} min"),
            7200..172_800 => write!(out, "{hours} h {} min", minutes % 60),
            _ => write!(out, "{} days {} h", hours / 24, hours % 24),
        }
    }
}
