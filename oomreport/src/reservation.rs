//! Memory that was reserved and not yet filled, which often tells the need.

use crate::{Process, Victim};

/// What the victim and other processes would still have filled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reservation {
    /// Of all of them together.
    pub unfilled_kb: u64,
    /// How many have a notable part in that.
    pub processes: u32,
    /// Samples showed the victim filling its part. Otherwise that may be address space without use.
    pub was_seen_filling: bool,
}

impl Reservation {
    /// Starts from the victim's own unfilled part, and adds that of the other `processes`.
    ///
    /// One of the victim's program and size is taken to be a worker that does the same.
    pub fn around(victim: &Victim, unfilled_kb: u64, was_seen_filling: bool) -> Self {
        let Victim { record, facts } = victim;
        let size_kb = record.total_vm_kb.unwrap_or(0);
        let idle_kb =
            size_kb.saturating_sub(record.rss_kb.unwrap_or(0)).saturating_sub(unfilled_kb);
        let is_alike = |other: &Process| {
            unfilled_kb > 0
                && other.total_vm_kb.abs_diff(size_kb) <= (size_kb - idle_kb) / 8
                && Some(other.name.to_string()) == record.comm
        };
        let mut all = Self { unfilled_kb, processes: u32::from(unfilled_kb > 0), was_seen_filling };
        for other in facts.processes.iter().filter(|other| Some(other.pid) != record.pid) {
            let kb = if is_alike(other) {
                other.total_vm_kb.saturating_sub(other.rss_kb).saturating_sub(idle_kb)
            } else {
                other.unfilled_kb
            };
            all.unfilled_kb = all.unfilled_kb.saturating_add(kb);
            all.processes += u32::from(kb > unfilled_kb / 16);
        }
        all
    }

    /// From the kernel's figures alone. A JVM and slurmstepd always reserve far more than they use.
    pub(crate) fn by_address_space(victim: &Victim) -> Option<Self> {
        let record = &victim.record;
        let unfilled_kb = record.total_vm_kb?.checked_sub(record.rss_kb?)?;
        let is_idle_space = record.comm.as_deref() == Some("java") || record.is_slurmstepd();
        (!is_idle_space).then(|| Self::around(victim, unfilled_kb, false))
    }
}
