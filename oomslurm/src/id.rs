//! Job ids, as Slurm prints them.

use crate::list::Ranges;
use std::fmt;

/// As text it has only digits and signs, and so can be no option of a command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobId {
    /// `12`, which can also stand for a whole array.
    Plain(u32),
    /// `10_2`
    Element { array: u32, index: u32 },
    /// `10_[3-9]`. Elements that have not started share one id.
    Elements { array: u32, indexes: Ranges, text: String },
    /// `12+1`, in a heterogeneous job.
    Component { leader: u32, offset: u32 },
}

impl Default for JobId {
    fn default() -> Self {
        Self::Plain(0)
    }
}

impl JobId {
    pub fn parse(text: &str) -> Option<Self> {
        let number = |text: &str| text.parse().ok().filter(|_| !text.starts_with('+'));
        if let Some((array, list)) = text.split_once("_[") {
            let list = list.strip_suffix(']')?;
            let is_plain = list.bytes().all(|it| it.is_ascii_digit() || b",-:%".contains(&it));
            let indexes = Ranges::parse(list).filter(|_| is_plain)?;
            Some(Self::Elements { array: number(array)?, indexes, text: list.into() })
        } else if let Some((array, index)) = text.split_once('_') {
            Some(Self::Element { array: number(array)?, index: number(index)? })
        } else if let Some((leader, offset)) = text.split_once('+') {
            Some(Self::Component { leader: number(leader)?, offset: number(offset)? })
        } else {
            number(text).map(Self::Plain)
        }
    }

    pub fn array(&self) -> Option<u32> {
        match *self {
            Self::Element { array, .. } | Self::Elements { array, .. } => Some(array),
            _ => None,
        }
    }

    /// How many jobs it stands for.
    pub fn count(&self) -> u64 {
        if let Self::Elements { indexes, .. } = self { indexes.count() } else { 1 }
    }

    /// What to ask Slurm for, which takes no list of indexes.
    pub fn query(&self) -> Self {
        if let Self::Elements { array, .. } = *self { Self::Plain(array) } else { self.clone() }
    }

    /// Whether it means a job that Slurm gave for its query.
    pub fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Elements { indexes, .. }, &Self::Element { index, .. })
            | (&Self::Element { index, .. }, Self::Elements { indexes, .. }) => {
                indexes.contains(index.into())
            }
            (Self::Element { .. }, Self::Element { .. }) => self == other,
            _ => true,
        }
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(job) => write!(out, "{job}"),
            Self::Element { array, index } => write!(out, "{array}_{index}"),
            Self::Elements { array, text, .. } => write!(out, "{array}_[{text}]"),
            Self::Component { leader, offset } => write!(out, "{leader}+{offset}"),
        }
    }
}

/// An id as a user types it.
#[derive(Clone, Debug)]
pub struct JobSelection {
    pub job: JobId,
    pub step: Option<String>,
    pub cluster: Option<String>,
}

impl JobSelection {
    pub fn parse(text: &str) -> Option<Self> {
        // sbatch --parsable puts the cluster after a semicolon.
        let (text, cluster) = text.trim().split_once(';').unwrap_or((text.trim(), ""));
        let cluster = (!cluster.is_empty()).then(|| cluster.into());
        let (job, step) =
            text.split_once('.').map_or((text, None), |(job, step)| (job, Some(step.into())));
        Some(Self { job: JobId::parse(job)?, step, cluster })
    }
}
