use std::fmt;

/// An amount of memory in kB. It displays as Slurm's options spell it, rounded down: `180M`, `11.2G`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(u64);

impl Size {
    /// From kB.
    pub fn kb(kb: u64) -> Self {
        Self(kb)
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

/// Twice the amount, as a value that Slurm's options take.
pub(crate) fn doubled(kb: u64) -> String {
    let twice = kb.saturating_mul(2);
    match twice > 1 << 21 {
        true => format!("{}G", twice.div_ceil(1 << 20)),
        false => exact(twice.div_ceil(1 << 10).max(1) << 10),
    }
}
