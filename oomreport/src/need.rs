//! From evidence to a size. Every size that a report, a command or a page advises comes from `Need::size`.

use crate::estimate::{BLIND_PERCENT, MARGIN_PERCENT, percent};
use crate::size::{rounded_down, rounded_up, whole_mib};
use crate::{MemoryOption, Peak};

/// Slurm's usual `MinRAMSpace`, below which a request changes nothing.
const SMALLEST_KB: u64 = 30 << 10;
/// The kernel keeps an index of each cached file, and charges it to the job.
const FILES_PERCENT: u64 = 103;

/// What a job asked for on one node, and what it may ask for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MemoryRequest {
    /// The memory that Slurm set aside.
    pub allocated_kb: Option<u64>,
    /// The limit of the job's cgroup.
    pub limit_kb: Option<u64>,
    pub option: Option<MemoryOption>,
    /// The job may have been given another option, or another value.
    pub option_is_unsure: bool,
    /// The most that Slurm or the site gives a job on this node.
    pub ceiling_kb: Option<u64>,
    pub node_kb: Option<u64>,
}

/// What a run used on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub peak: Peak,
    /// Files that it mapped or read again and again.
    pub files_kb: u64,
    /// Room that it did not fill: for writeback, for workers that can peak together, and for a heap that follows the limit.
    pub spare_kb: u64,
}

/// What one run shows of a job's need.
#[derive(Clone, Copy, Debug)]
pub enum Evidence {
    /// It succeeded undisturbed.
    Fitted(Usage, MemoryRequest),
    /// It succeeded undisturbed, and had or was told this size. `used_kb` is its peak and its files, or 0.
    Enough { kb: u64, used_kb: u64 },
    /// It crashed or was cancelled. That can raise a size, and never lowers one.
    Unfinished(Usage, MemoryRequest),
    /// It was killed, slowed down or warned at this size.
    Short { had_kb: u64, cure: Cure },
}

/// The size to try after a run that was short of memory.
#[derive(Clone, Copy, Debug)]
pub enum Cure {
    /// Nothing shows where the need ends.
    Blind,
    Estimate(u64),
    /// The user has been told this size, so it is not rounded again.
    Advised(u64),
    /// No size is known to help.
    None,
}

/// The sum of the evidence on one job, or on several that are alike. The sizes are requests, for one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Need {
    enough_kb: Option<u64>,
    /// The most that a successful run has used.
    used_kb: u64,
    unfinished_kb: u64,
    short_kb: Option<u64>,
    cure_kb: Option<u64>,
    /// The largest size that the user knows already. Rounding does not go past it.
    known_kb: u64,
}

/// A size to ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advice {
    pub option: MemoryOption,
    /// What that comes to on the node.
    pub total_kb: u64,
    /// Successful runs support it. Otherwise it is only a size to try.
    pub is_enough: bool,
    /// The job cannot get as much as the evidence asks for.
    pub is_at_the_ceiling: bool,
}

impl MemoryRequest {
    /// With `--mem=0`, only the limit shows what the job has.
    pub fn had_kb(&self) -> Option<u64> {
        self.allocated_kb.filter(|&kb| kb > 0).or(self.limit_kb)
    }

    /// The request that gives a job this limit. With `AllowedRAMSpace` below 100, that is more.
    pub(crate) fn for_limit(&self, kb: u64) -> u64 {
        // Slurm also cuts a limit down to the node's RAM, and a smaller request would not be cut.
        let is_a_share = |&kb: &u64| self.node_kb.is_none_or(|node_kb| kb < node_kb - node_kb / 10);
        let Some((asked_kb, limit_kb)) = self.had_kb().zip(self.limit_kb.filter(is_a_share)) else {
            return kb;
        };
        let scaled =
            u128::from(kb) * u128::from(asked_kb.max(limit_kb)) / u128::from(limit_kb.max(1));
        scaled.try_into().unwrap_or(u64::MAX)
    }

    /// Where Slurm's own figure is unknown, or more than the node has, a tenth is left for the system.
    pub(crate) fn most_kb(&self) -> Option<u64> {
        let of_site = self.ceiling_kb.filter(|&kb| self.node_kb.is_none_or(|node| kb <= node));
        of_site.or(self.node_kb.map(|kb| rounded_down(kb - kb / 10))).map(whole_mib)
    }

    /// The job's own option if that is sure, and how many times its value makes up the request.
    fn option_and_units(&self) -> (MemoryOption, u64) {
        let had_kb = self.had_kb().unwrap_or(0);
        match self.option.filter(|_| !self.option_is_unsure) {
            Some(option @ (MemoryOption::PerCpu(mb) | MemoryOption::PerGpu(mb))) => {
                (option, had_kb.checked_div(mb.saturating_mul(1024)).unwrap_or(0).max(1))
            }
            _ => (MemoryOption::PerNode(had_kb / 1024), 1),
        }
    }
}

pub(crate) fn room_for_files(files_kb: u64) -> u64 {
    percent(files_kb, FILES_PERCENT)
}

impl Usage {
    /// Of a run whose peak is known exactly, and nothing else.
    pub fn of_peak(kb: u64) -> Self {
        Self { peak: Peak { least_kb: kb, most_kb: kb }, ..Self::default() }
    }

    /// The limit under which such a run has room.
    pub(crate) fn wanted_kb(&self) -> u64 {
        percent(self.peak.most_kb, MARGIN_PERCENT)
            .saturating_add(room_for_files(self.files_kb))
            .saturating_add(self.spare_kb)
    }
}

impl FromIterator<Evidence> for Need {
    fn from_iter<I: IntoIterator<Item = Evidence>>(all: I) -> Self {
        all.into_iter().map(Self::from).fold(Self::default(), Self::and)
    }
}

impl From<Evidence> for Need {
    fn from(evidence: Evidence) -> Self {
        let nothing = Self::default();
        match evidence {
            Evidence::Fitted(usage, request) => {
                let wanted_kb = request.for_limit(usage.wanted_kb().max(SMALLEST_KB));
                let used_kb = usage.peak.least_kb.saturating_add(usage.files_kb);
                // Files that another job had cached, and swap, can have taken it past its request.
                let proven_kb = request.had_kb().filter(|&kb| used_kb <= kb);
                Self {
                    enough_kb: Some(wanted_kb.min(proven_kb.unwrap_or(u64::MAX))),
                    used_kb: request.for_limit(used_kb),
                    known_kb: proven_kb.unwrap_or(0),
                    ..nothing
                }
            }
            Evidence::Enough { kb, used_kb } => {
                Self { enough_kb: Some(kb), used_kb, known_kb: kb, ..nothing }
            }
            Evidence::Unfinished(usage, request) => {
                Self { unfinished_kb: request.for_limit(usage.wanted_kb()), ..nothing }
            }
            Evidence::Short { had_kb, cure } => {
                let (cure_kb, known_kb) = match cure {
                    Cure::Blind => (Some(percent(had_kb, BLIND_PERCENT)), 0),
                    Cure::Estimate(kb) => (Some(kb), 0),
                    Cure::Advised(kb) => (Some(kb), kb),
                    Cure::None => (None, 0),
                };
                Self { short_kb: Some(had_kb), cure_kb, known_kb, ..nothing }
            }
        }
    }
}

impl Need {
    /// The evidence of both.
    pub fn and(self, other: Self) -> Self {
        Self {
            enough_kb: self.enough_kb.max(other.enough_kb),
            used_kb: self.used_kb.max(other.used_kb),
            unfinished_kb: self.unfinished_kb.max(other.unfinished_kb),
            short_kb: self.short_kb.max(other.short_kb),
            cure_kb: self.cure_kb.max(other.cure_kb),
            known_kb: self.known_kb.max(other.known_kb),
        }
    }

    /// The same size, in a form that no other job's success can lower. The elements of an array differ.
    pub fn settled(self) -> Self {
        let kb = self.size(&MemoryRequest::default()).map(|advice| advice.total_kb);
        Self { enough_kb: kb, used_kb: 0, cure_kb: None, known_kb: kb.unwrap_or(0), ..self }
    }

    /// In the form of that request. It is always above every size at which a run was short.
    /// `None` if the evidence gives no such size, or if the job cannot get one.
    pub fn size(&self, request: &MemoryRequest) -> Option<Advice> {
        // A success that used less than the short run had does not show what that run needed.
        let is_enough =
            self.short_kb.is_none_or(|kb| self.used_kb > kb && self.enough_kb > Some(kb));
        let cure_kb = self.cure_kb.filter(|_| !is_enough);
        let wanted_kb = self.enough_kb.max(cure_kb)?.max(self.unfinished_kb);

        let (option, units) = request.option_and_units();
        let mut value_kb = rounded_up(wanted_kb.div_ceil(units));
        if self.known_kb >= wanted_kb {
            value_kb = value_kb.min(self.known_kb.div_ceil(units).next_multiple_of(1024));
        }
        // The job has got what it has, whatever we take the ceiling to be.
        let most_kb = request.most_kb().map(|kb| kb.max(request.allocated_kb.unwrap_or(0)));
        let allowed_kb = most_kb.map_or(value_kb, |kb| whole_mib(kb / units).min(value_kb));
        let total_kb = allowed_kb.saturating_mul(units);
        let is_more = |short_kb: u64| total_kb > short_kb.saturating_add(short_kb / 50);
        self.short_kb.is_none_or(is_more).then_some(Advice {
            option: option.with_mb(allowed_kb / 1024),
            total_kb,
            is_enough,
            is_at_the_ceiling: allowed_kb < value_kb,
        })
    }

    /// For `--mem`, where nothing is known of the request.
    pub fn size_per_node(&self) -> Option<Advice> {
        self.size(&MemoryRequest::default())
    }
}
