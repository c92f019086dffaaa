//! The options of `srun`, `sbatch` and `salloc`.

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

pub const USUAL_RETRIES: u8 = 2;
pub const MOST_RETRIES: u8 = 10;
pub const PEAK_FORM: &str = "Use --oom-peak, or --oom-peak=no";
pub const RETRY_FORM: &str = "Use --oom-retry, --oom-retry=N with an N from 0 to 10, --oom-retry=always or --oom-retry=N:always";

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Options {
    pub warning: Option<Warning>,
    pub action: Option<Action>,
    /// `--oom-retry[=N]`, or 0.
    pub retries: u8,
    /// `--oom-retry=[N:]always`: the script is safe to run again from any point.
    pub retries_always: bool,
    /// `--oom-peak[=no]`
    pub peak: Option<bool>,
}

impl Options {
    pub fn action(&self, sites_default: Action) -> Action {
        self.action.unwrap_or(if self.retries > 0 { Action::Stop } else { sites_default })
    }
}

/// `--oom-action`: what a step does after a kill.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default, Serialize, Deserialize)]
pub enum Action {
    #[default]
    Continue,
    Stop,
}

impl Action {
    pub const FORM: &str = "Use --oom-action=continue or --oom-action=stop";

    pub fn parse(value: &[u8]) -> Option<Self> {
        match value {
            b"continue" => Some(Self::Continue),
            b"stop" => Some(Self::Stop),
            _ => None,
        }
    }
}

/// How often, and whether always. Slurm passes a missing value on as `(null)`.
pub fn retries(value: &[u8]) -> Option<(u8, bool)> {
    let count = |text: &str| text.parse().ok().filter(|&count| count <= MOST_RETRIES);
    match str::from_utf8(value).ok()? {
        "" | "(null)" => Some((USUAL_RETRIES, false)),
        "always" => Some((USUAL_RETRIES, true)),
        text => match text.strip_suffix(":always") {
            Some(number) => Some((count(number)?, true)),
            None => Some((count(text)?, false)),
        },
    }
}

pub fn peak(value: &[u8]) -> Option<bool> {
    match value {
        b"" | b"(null)" | b"yes" => Some(true),
        b"no" => Some(false),
        _ => None,
    }
}

/// `--oom-warn=PERCENT[:SIGNAL]`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub percent: u8,
    signal: Option<i32>,
}

impl Warning {
    pub const FORM: &str = "Use --oom-warn=PERCENT[:SIGNAL], with a PERCENT from 1 to 99, \
                            such as --oom-warn=90 or --oom-warn=80:USR1";

    pub fn parse(value: &[u8]) -> Option<Self> {
        let value = str::from_utf8(value).ok()?;
        let (percent, signal) = match value.split_once(':') {
            Some((percent, name)) => (percent, Some(signal(name)? as i32)),
            None => (value, None),
        };
        let percent = percent.strip_suffix('%').unwrap_or(percent).parse().ok()?;
        (1..100).contains(&percent).then_some(Self { percent, signal })
    }

    pub fn signal(self) -> Option<Signal> {
        self.signal?.try_into().ok()
    }
}

/// As `--signal` takes it: a number, or a name with or without its `SIG`.
fn signal(text: &str) -> Option<Signal> {
    if let Ok(number) = text.parse::<i32>() {
        return number.try_into().ok();
    }
    let name = text.to_uppercase();
    format!("SIG{}", name.strip_prefix("SIG").unwrap_or(&name)).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_are_a_small_number_or_two() {
        let good = ["", "(null)", "0", "10", "always", "5:always"];
        let expected = [(2, false), (2, false), (0, false), (10, false), (2, true), (5, true)];
        assert_eq!(good.map(|value| retries(value.as_bytes())), expected.map(Some));
        for bad in ["11", "-1", "1;id", "two", ":always", "11:always", "always:2", "2:"] {
            assert_eq!(retries(bad.as_bytes()), None, "{bad}");
        }
    }

    #[test]
    fn a_warning_is_a_percentage_and_maybe_a_signal() {
        let parse =
            |value: &str| Warning::parse(value.as_bytes()).map(|it| (it.percent, it.signal()));
        assert_eq!(parse("90"), Some((90, None)));
        for value in ["80:USR1", "80%:sigusr1", "80:10"] {
            assert_eq!(parse(value), Some((80, Some(Signal::SIGUSR1))), "{value}");
        }
        for value in
            ["", "0", "100", "-5", "0.8", "80:", "80:0", "80:USR9", ":USR1", "80:USR1:2", "(null)"]
        {
            assert_eq!(parse(value), None, "{value}");
        }
    }
}
