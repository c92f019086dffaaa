//! What is remembered of one process, and what its sizes say of its need.

use super::command::Command;
use super::pid_counter::PidCounter;
use oomparse::Name;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

const MAX_SIZES: usize = 8;
/// Less growth than this is no sign of anything.
const NOISE_KB: u64 = 2 << 10;
/// A reservation that has not been touched for so long is not being filled.
const IDLE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sizes {
    pub total_vm_kb: u64,
    /// Its private, writable address space. That leaves out files, and the JVM's, Go's and CUDA's reserves.
    pub data_kb: u64,
    pub anon_kb: u64,
}

/// The line of `/proc/PID/stat`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub name: Name,
    pub parent: u32,
    /// Since the node's boot.
    pub started: Duration,
    /// A bit for each signal that it has a handler for, from signal 1.
    pub caught: u64,
    /// Where its arguments lie, which changes with nearly every `exec`.
    pub arguments: (u64, u64),
}

#[derive(Debug)]
pub struct Process {
    /// Its folder in `/proc`, which never leads to a later process with its pid.
    pub(super) folder: Arc<OwnedFd>,
    /// From a moment before it was last seen alive.
    pub(super) counter: Option<PidCounter>,
    pub stat: Stat,
    pub command: Option<Command>,
    sizes: SizeHistory,
}

/// The latest allocation that a process was filling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filling {
    pub allocation_kb: u64,
    pub unfilled_kb: u64,
    /// A sample lies between the allocation and more of its filling.
    pub was_seen: bool,
}

impl Process {
    pub(super) fn new(folder: Arc<OwnedFd>, stat: Stat, command: Option<Command>) -> Self {
        Self { folder, counter: None, stat, command, sizes: SizeHistory::default() }
    }

    pub(super) fn add_sizes(&mut self, sizes: Sizes) {
        self.sizes.add(sizes, Instant::now());
    }

    /// As of the latest sample in which it had changed.
    pub fn latest_filling(&self) -> Filling {
        let latest = self.sizes.points.last().zip(self.sizes.changed_at);
        latest
            .map(|(sizes, at)| self.filling(sizes.total_vm_kb, sizes.anon_kb, at))
            .unwrap_or_default()
    }

    /// Given its sizes at the time of a kill, which the kernel's log has.
    pub fn filling(&self, total_vm_kb: u64, anon_kb: u64, at: Instant) -> Filling {
        self.sizes.filling(total_vm_kb, anon_kb, at)
    }
}

impl Stat {
    pub(super) fn parse(line: &[u8], tick: Duration) -> Option<Self> {
        // A name can hold any byte, also a bracket.
        let open = line.iter().position(|&byte| byte == b'(')?;
        let close = line.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<_> = str::from_utf8(&line[close + 1..]).ok()?.split_whitespace().collect();
        // proc(5) counts from 1, and the name is the second.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        Some(Self {
            name: Name::new(line.get(open + 1..close)?),
            parent: field(4)?.try_into().ok()?,
            started: tick.mul_f64(field(22)? as f64),
            caught: field(34)?,
            arguments: field(48).zip(field(49)).unwrap_or_default(),
        })
    }
}

impl Sizes {
    /// From `/proc/PID/statm`. `None` for a process whose memory is gone.
    pub(super) fn parse(line: &[u8], page_kb: u64) -> Option<Self> {
        let numbers = str::from_utf8(line).ok()?.split_whitespace().map(|word| word.parse().ok());
        let pages: Vec<u64> = numbers.collect::<Option<_>>()?;
        let &[total @ 1..=u64::MAX, resident, shared, _, _, data, ..] = &pages[..] else {
            return None;
        };
        Some(Self {
            total_vm_kb: total.saturating_mul(page_kb),
            data_kb: data.saturating_mul(page_kb),
            anon_kb: resident.saturating_sub(shared).saturating_mul(page_kb),
        })
    }
}

#[derive(Debug, Default)]
struct SizeHistory {
    points: Vec<Sizes>,
    changed_at: Option<Instant>,
}

impl SizeHistory {
    /// The samples on both sides of a large allocation are the last to go.
    fn add(&mut self, sizes: Sizes, at: Instant) {
        let points = &mut self.points;
        if points.last() == Some(&sizes) {
            return;
        }
        if points.len() == MAX_SIZES {
            let after = |index: usize| points.get(index + 1).unwrap_or(&sizes).data_kb;
            let rise_across = |&index: &usize| points[index - 1].data_kb.abs_diff(after(index));
            points.remove((1..MAX_SIZES).min_by_key(rise_across).unwrap_or(0));
        }
        points.push(sizes);
        self.changed_at = Some(at);
    }

    /// In steady growth a process reserves as much as it fills, and whatever lies idle beside that
    /// stays the same. So only what it last reserved and has not filled since counts.
    fn filling(&self, total_vm_kb: u64, anon_kb: u64, at: Instant) -> Filling {
        let (Some(latest), Some(changed_at)) = (self.points.last(), self.changed_at) else {
            return Filling::default();
        };
        if anon_kb < latest.anon_kb + NOISE_KB / 2
            && at.saturating_duration_since(changed_at) > IDLE
        {
            return Filling::default();
        }
        let data_kb = total_vm_kb.saturating_add(latest.data_kb).saturating_sub(latest.total_vm_kb);
        let notable_kb = NOISE_KB.max(anon_kb / 8);
        let reserved_since = |then: &Sizes| data_kb.saturating_sub(then.data_kb);
        let filled_since = |then: &Sizes| anon_kb.saturating_sub(then.anon_kb);
        let precedes_it =
            |then: &Sizes| reserved_since(then) >= notable_kb.max(filled_since(then) / 2);
        let (before, after) = match self.points.iter().rposition(precedes_it) {
            Some(index) => (self.points[index], &self.points[index + 1..]),
            None => (Sizes::default(), &self.points[..]),
        };
        Filling {
            allocation_kb: reserved_since(&before),
            unfilled_kb: reserved_since(&before).saturating_sub(filled_since(&before)),
            was_seen: after.iter().any(|then| filled_since(then) >= notable_kb),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Samples of `(data, anon)` in MiB, beside 2 GiB of other address space. The last is the kill's.
    /// Returns the unfilled MiB, and whether the filling was seen.
    fn unfilled(course: impl IntoIterator<Item = (u64, u64)>, idle_seconds: u64) -> (u64, bool) {
        let sizes = |(data, anon): (u64, u64)| Sizes {
            total_vm_kb: (data + 2048) << 10,
            data_kb: data << 10,
            anon_kb: anon << 10,
        };
        let mut course: Vec<_> = course.into_iter().map(sizes).collect();
        let (last, mut history, now) =
            (course.pop().unwrap(), SizeHistory::default(), Instant::now());
        course.into_iter().for_each(|sizes| history.add(sizes, now));
        assert!(history.points.len() <= MAX_SIZES);
        let killed_at = now + Duration::from_secs(idle_seconds);
        let filling = history.filling(last.total_vm_kb, last.anon_kb, killed_at);
        (filling.unfilled_kb >> 10, filling.was_seen)
    }

    #[test]
    fn an_array_that_is_being_filled_counts_without_the_idle_memory_before_it() {
        let filling = (20..=100).map(|anon| (550, anon));
        assert_eq!(unfilled([(5, 4), (50, 10)].into_iter().chain(filling), 0), (410, true));
        assert_eq!(unfilled([(500, 30), (500, 100)], 0), (400, true));
    }

    #[test]
    fn an_allocation_after_the_last_sample_is_not_seen_filling() {
        assert_eq!(unfilled([(50, 10), (550, 100)], 9), (410, false));
    }

    #[test]
    fn steady_growth_reserves_nothing_whatever_lies_beside_it() {
        for idle in [0, 256, 13_000] {
            let course = (10..=100).step_by(3).map(|anon| (anon + idle, anon));
            assert_eq!(unfilled([(5, 5)].into_iter().chain(course), 0), (0, false), "{idle}");
        }
        let in_chunks = (10..=100).map(|anon: u64| (13_000 + anon.next_multiple_of(32), anon));
        assert!(unfilled(in_chunks, 0).0 <= 32);
    }

    #[test]
    fn a_reservation_that_has_lain_untouched_is_no_evidence() {
        assert_eq!(unfilled([(5, 5), (900, 20), (900, 60), (900, 60)], 60), (0, false));
    }

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let numbers: Vec<_> = (4..=52).map(|field| field.to_string()).collect();
        let line = format!("7 (a) S 1 (b) R {}\n", numbers.join(" "));
        let stat = Stat::parse(line.as_bytes(), Duration::from_secs(1)).unwrap();
        assert_eq!(stat.name.as_bytes(), b"a) S 1 (b");
        assert_eq!((stat.parent, stat.started.as_secs(), stat.caught), (4, 22, 34));
        assert_eq!(Sizes::parse(b"0 0 0 0 0 0 0\n", 4), None);
    }
}
