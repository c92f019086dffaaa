use std::fmt;

const MIB: u64 = 1 << 10;
const GIB: u64 = 1 << 20;

/// An amount of memory in kB. It displays as Slurm's options spell it, rounded down: `180M`, `11.2G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(u64);

impl Size {
    /// From kB.
    pub fn kb(kb: u64) -> Self {
        Self(kb)
    }

    pub fn as_kb(self) -> u64 {
        self.0
    }

    /// Reads a size such as `300M`, `1.50G` or `250GB`. A plain number counts `unit_bytes`.
    pub fn parse(text: &str, unit_bytes: u64) -> Option<Self> {
        let digits = text.bytes().take_while(|it| it.is_ascii_digit() || *it == b'.').count();
        let (number, unit) = text.split_at(digits);
        let unit_bytes = match unit.trim_start().to_ascii_uppercase().as_bytes() {
            [] => unit_bytes,
            [letter] | [letter, b'B'] | [letter, b'I', b'B'] => {
                1 << (10 * b"BKMGTP".iter().position(|it| it == letter)?)
            }
            _ => return None,
        };
        let kb = number.parse::<f64>().ok()? * unit_bytes as f64 / 1024.0;
        (kb < u64::MAX as f64).then(|| Self(kb.ceil() as u64))
    }

    /// In MiB, which is the unit of a plain number in Slurm's text.
    pub fn parse_mb(text: &str) -> Option<u64> {
        Self::parse(text, 1 << 20).map(|size| size.0.saturating_add(MIB / 2) / MIB)
    }

    /// Unrounded, as an option takes it.
    pub fn exact(self) -> String {
        exact(self.0)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, letter) = match self.0 {
            ..0x400 => return write!(out, "{}K", self.0),
            0x400..0x10_0000 => return write!(out, "{}M", self.0 >> 10),
            0x10_0000..0x4000_0000 => (1 << 20, 'G'),
            _ => (1 << 30, 'T'),
        };
        match (self.0 / unit, self.0 % unit * 10 / unit) {
            (whole, 0) => write!(out, "{whole}{letter}"),
            (whole, tenths) => write!(out, "{whole}.{tenths}{letter}"),
        }
    }
}

/// A limit, unrounded, so that users know it again: `--mem=4000` is `4000M`, not `3.9G`.
pub(crate) fn exact(kb: u64) -> String {
    match kb {
        _ if kb.is_multiple_of(1 << 20) && kb > 0 => format!("{}G", kb >> 20),
        _ if kb >= 1 << 10 => format!("{}M", kb >> 10),
        _ => format!("{kb}K"),
    }
}

/// The roundest size that is a little above the amount, and that Slurm's options take.
pub(crate) fn rounded_up(kb: u64) -> u64 {
    let to = |unit: u64, slack: u64| {
        kb.checked_next_multiple_of(unit).filter(|rounded| rounded - kb <= kb / slack)
    };
    let rounded = to(GIB, 18).or(to(100 * MIB, 25)).or(to(10 * MIB, 25));
    rounded.or(kb.max(1).checked_next_multiple_of(MIB)).unwrap_or(kb)
}

pub(crate) fn rounded_down(kb: u64) -> u64 {
    let unit = if kb >= 16 * GIB || kb.is_multiple_of(GIB) { GIB } else { 10 * MIB };
    kb / unit * unit
}

pub(crate) fn whole_mib(kb: u64) -> u64 {
    kb / MIB * MIB
}
