//! Sleeps for as long as the job has no room for us.
//!
//! At the limit, any allocation or page fault of ours can call the OOM killer. Just after a kill, that costs the job a
//! second process. So this code is locked in memory, has its files open, and allocates nothing.

use oomsample::cgroups::Hierarchy;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::pread;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::BorrowedFd;
use std::time::Duration;

const SHORT_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };
const LONG_PAUSE: Timespec = Timespec { tv_sec: 0, tv_nsec: 250_000_000 };
/// So many short pauses are about a second.
const SHORT_PAUSES: u32 = 50;
const SCARCE_BYTES: u64 = 1 << 20;
const LOCKED_CODE_BYTES: usize = 8 << 10;

struct Limit {
    usage: File,
    stats: File,
    bytes: u64,
    /// So much room does not fill up while we look.
    ample_bytes: u64,
    last_room_bytes: u64,
    /// The usage when it last had grown notably. It follows the usage down.
    mark_bytes: u64,
}

pub struct Guard {
    limits: Vec<Limit>,
    counters: Vec<File>,
    /// The keys of the cached files in `memory.stat`.
    cache_keys: [[u8; 24]; 2],
    kills: u64,
    /// For so many pauses after a kill, only memory that is really free counts.
    wary_pauses: u32,
    has_grown: bool,
    buffer: [u8; 4096],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Room,
    Signal,
    /// Its patience has run out.
    NoRoom,
}

/// A constant could lie in a page that is not locked.
const fn key(text: &[u8]) -> [u8; 24] {
    let mut key = [0; 24];
    key.split_at_mut(text.len()).0.copy_from_slice(text);
    key
}

impl Guard {
    pub fn new(hierarchy: &Hierarchy, limited: &[&[u8]], counted: &[&[u8]]) -> Box<Self> {
        let limit = |cgroup: &&[u8]| {
            let bytes = hierarchy.limit(cgroup).ok()?.kb()?.saturating_mul(1024);
            let usage = hierarchy.either("memory.usage_in_bytes", "memory.current");
            Some(Limit {
                usage: File::open(hierarchy.file(cgroup, usage)).ok()?,
                stats: File::open(hierarchy.file(cgroup, "memory.stat")).ok()?,
                bytes,
                ample_bytes: (bytes / 8).clamp(4 << 20, 256 << 20),
                last_room_bytes: u64::MAX,
                mark_bytes: 0,
            })
        };
        let counters = counted.iter().filter_map(|it| File::open(hierarchy.counter_file(it)).ok());
        let cache_keys = [
            hierarchy.either("\ntotal_inactive_file ", "\ninactive_file "),
            hierarchy.either("\ntotal_active_file ", "\nactive_file "),
        ];
        let mut guard = Box::new(Self {
            limits: limited.iter().filter_map(limit).collect(),
            counters: counters.collect(),
            cache_keys: cache_keys.map(|text| key(text.as_bytes())),
            kills: 0,
            wary_pauses: 0,
            has_grown: false,
            buffer: [0; 4096],
        });
        // The kernel allocates a file's buffer at the first read.
        for file in guard.limits.iter().flat_map(|it| [&it.usage, &it.stats]) {
            read(file, &mut guard.buffer);
        }
        guard.kills = guard.count_kills();
        guard.lock_in_memory();
        guard
    }

    /// The usual `RLIMIT_MEMLOCK` allows it.
    #[allow(unsafe_code)]
    fn lock_in_memory(&self) {
        // SAFETY: mlock changes no memory, and fails for a range that is not mapped.
        unsafe {
            libc::mlock((Self::sleep as *const ()).cast(), LOCKED_CODE_BYTES);
            libc::mlock(std::ptr::from_ref(self).cast(), size_of::<Self>());
        }
    }

    /// Sleeps so long, and then until there is room or a signal.
    pub fn wait(&mut self, signals: BorrowedFd<'_>, time: Duration) -> Wake {
        self.sleep(Some(signals), time.try_into().unwrap_or(LONG_PAUSE), u32::MAX)
    }

    /// Before the last lines. A job can stay full, as with files in tmpfs.
    pub fn wait_briefly(&mut self) {
        self.sleep(None, Timespec::default(), SHORT_PAUSES + 5);
    }

    /// Whether the usage has risen by an eighth of a limit since the last call.
    pub fn take_growth(&mut self) -> bool {
        std::mem::take(&mut self.has_grown)
    }

    /// The OOM killer counts mapped code too. With all that the start has touched, we would be its next choice.
    #[allow(unsafe_code)]
    pub fn shrink(&self) {
        unsafe extern "C" fn unmap_code(
            object: *mut libc::dl_phdr_info,
            _: usize,
            _: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a valid object. A segment that cannot be written comes back from its file unchanged.
            unsafe {
                let (object, page) = (&*object, rustix::param::page_size());
                let segments =
                    std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
                for segment in segments
                    .iter()
                    .filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W == 0)
                {
                    let start = (object.dlpi_addr + segment.p_vaddr) as usize;
                    let (first, end) = (
                        start.next_multiple_of(page),
                        (start + segment.p_filesz as usize) / page * page,
                    );
                    libc::madvise(
                        first as *mut c_void,
                        end.saturating_sub(first),
                        libc::MADV_DONTNEED,
                    );
                }
            }
            0
        }
        // SAFETY: neither call changes what any memory holds.
        unsafe {
            libc::munlockall();
            libc::dl_iterate_phdr(Some(unmap_code), std::ptr::null_mut());
        }
        self.lock_in_memory();
    }

    /// The sum of its counters, as of the last wait.
    pub fn kills(&self) -> u64 {
        self.kills
    }

    #[inline(never)]
    fn sleep(
        &mut self,
        signals: Option<BorrowedFd<'_>>,
        mut pause: Timespec,
        patience: u32,
    ) -> Wake {
        let mut fds = signals.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        for round in 0..patience {
            if poll(fds.as_mut_slice(), Some(&pause)).is_ok_and(|ready| ready > 0) {
                return Wake::Signal;
            }
            if self.has_room() {
                return Wake::Room;
            }
            let is_short = round < SHORT_PAUSES || self.wary_pauses > 0;
            pause = if is_short { SHORT_PAUSE } else { LONG_PAUSE };
        }
        Wake::NoRoom
    }

    #[inline(always)]
    fn count_kills(&mut self) -> u64 {
        let mut kills = 0;
        for file in &self.counters {
            kills += value_after(read(file, &mut self.buffer), &const { key(b"\noom_kill ") });
        }
        kills
    }

    #[inline(always)]
    fn has_room(&mut self) -> bool {
        let kills = self.count_kills();
        self.wary_pauses =
            if kills == self.kills { self.wary_pauses.saturating_sub(1) } else { SHORT_PAUSES };
        self.kills = kills;
        let mut has_room = true;
        for limit in &mut self.limits {
            let usage = number(read(&limit.usage, &mut self.buffer));
            let has_grown = usage >= limit.mark_bytes + limit.bytes / 8;
            if has_grown || usage < limit.mark_bytes / 2 {
                limit.mark_bytes = usage;
            }
            self.has_grown |= has_grown;
            let mut room = limit.bytes.saturating_sub(usage);
            if room < limit.ample_bytes && self.wary_pauses == 0 {
                let stats = read(&limit.stats, &mut self.buffer);
                room += value_after(stats, &self.cache_keys[0])
                    + value_after(stats, &self.cache_keys[1]);
            }
            let before = std::mem::replace(&mut limit.last_room_bytes, room);
            let is_steady = room >= SCARCE_BYTES.max(before - before / 8) && self.wary_pauses == 0;
            has_room &= room >= limit.ample_bytes || is_steady;
        }
        has_room
    }
}

#[inline(always)]
fn read<'a>(file: &File, buffer: &'a mut [u8; 4096]) -> &'a [u8] {
    let length = pread(file, &mut buffer[..], 0).unwrap_or(0);
    buffer.get(..length).unwrap_or_default()
}

/// oomparse has such readers too, but its code is not locked.
#[inline(always)]
fn number(text: &[u8]) -> u64 {
    let digits = text.iter().take_while(|it| it.is_ascii_digit());
    digits.fold(0u64, |sum, digit| sum.wrapping_mul(10).wrapping_add(u64::from(digit - b'0')))
}

/// `key` starts with a line feed, and ends before its first zero.
#[inline(always)]
fn value_after(text: &[u8], key: &[u8; 24]) -> u64 {
    let mut matched = 0;
    for (at, &byte) in text.iter().enumerate() {
        match key.get(matched) {
            None | Some(0) => return number(text.get(at..).unwrap_or_default()),
            Some(&wanted) if wanted == byte => matched += 1,
            Some(_) => matched = usize::from(byte == b'\n'),
        }
    }
    0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_matches_only_a_whole_word() {
        let text = b"oom_kill_disable 9\ninactive_file 4096\nactive_file 7\noom_kill 3\n";
        let value = |name: &[u8]| value_after(text, &key(name));
        assert_eq!([value(b"\noom_kill "), value(b"\nactive_file "), value(b"\nfile ")], [3, 7, 0]);
    }
}
