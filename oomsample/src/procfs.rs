//! One process's files in `/proc`.

use crate::cmdline::Command;
use crate::node::{DataFile, Mapping, Sizes, Stat, Transfers};
use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, fstatat};
use oomparse::Name;
use rustix::fs::{Dir, FileType, StatxFlags, readlinkat, statat, statx};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

const MAX_LINE_BYTES: usize = 2048;
const MAX_CMDLINE_BYTES: usize = 32 << 10;
const MAX_ENVIRON_BYTES: usize = 128 << 10;
const MAX_MAPS_BYTES: usize = 256 << 10;
const MAX_STATUS_BYTES: usize = 16 << 10;
const MAX_DESCRIPTORS: usize = 256;
/// Of each process, so many of the largest areas are probed, and of each area so many allocations.
const MAX_AREAS: usize = 4;
const MAX_ALLOCATIONS: usize = 16;

/// Its folder, which never leads to a later process with its pid.
#[derive(Debug)]
pub struct ProcFolder(File);

fn page_bytes() -> u64 {
    rustix::param::page_size() as u64
}

impl ProcFolder {
    pub fn open(pid: u32) -> Option<Self> {
        File::open(format!("/proc/{pid}")).ok().map(Self)
    }

    /// Looking a file up does not touch the process's memory.
    pub fn is_alive(&self) -> bool {
        fstatat(&self.0, "cgroup", AtFlags::empty()).is_ok()
    }

    fn file(&self, name: &str) -> Option<File> {
        openat(&self.0, name, OFlag::O_RDONLY | OFlag::O_CLOEXEC, Mode::empty())
            .ok()
            .map(File::from)
    }

    /// A file that cannot be read is empty.
    fn read(&self, name: &str, most: usize) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(MAX_LINE_BYTES);
        let read =
            self.file(name).and_then(|file| file.take(most as u64).read_to_end(&mut bytes).ok());
        read.map_or(Vec::new(), |_| bytes)
    }

    pub fn stat(&self) -> Option<Stat> {
        parse_stat(&self.read("stat", MAX_LINE_BYTES), rustix::param::clock_ticks_per_second())
    }

    /// `None` for a process whose memory is gone.
    pub fn sizes(&self) -> Option<Sizes> {
        let line = self.read("statm", MAX_LINE_BYTES);
        let mut kb = str::from_utf8(&line)
            .ok()?
            .split(' ')
            .map(|it| Some(it.parse::<u64>().ok()? * (page_bytes() / 1024)));
        let (total_vm_kb, resident_kb, shared_kb) = (kb.next()??, kb.next()??, kb.next()??);
        (total_vm_kb > 0)
            .then_some(Sizes { total_vm_kb, anon_kb: resident_kb.saturating_sub(shared_kb) })
    }

    pub fn command(&self) -> Option<Command> {
        let cmdline = self.read("cmdline", MAX_CMDLINE_BYTES);
        Command::parse(
            &cmdline,
            cmdline.len() == MAX_CMDLINE_BYTES,
            &self.read("environ", MAX_ENVIRON_BYTES),
        )
    }

    pub fn resident_files_kb(&self) -> Option<u64> {
        let status = self.read("status", MAX_STATUS_BYTES);
        Some(field(&status, "RssFile")?.saturating_sub(field(&status, "VmLck")?))
    }

    pub fn mapped_files(&self, least_kb: u64) -> Vec<DataFile> {
        data_files(&self.read("maps", MAX_MAPS_BYTES), least_kb)
    }

    pub fn transfers(&self) -> Option<Transfers> {
        self.transfers_in("io")
    }

    /// Without those of its own threads.
    pub fn transfers_of_children(&self) -> Option<Transfers> {
        let threads = Dir::read_from(self.file("task")?).ok()?.map_while(Result::ok);
        let of = |name: &CStr| {
            self.transfers_in(&format!("task/{}/io", name.to_str().ok()?.parse::<u32>().ok()?))
        };
        let own =
            threads.filter_map(|it| of(it.file_name())).fold(Transfers::default(), Transfers::and);
        let all = self.transfers()?;
        Some(Transfers { read_kb: all.read_kb.saturating_sub(own.read_kb), ..all })
    }

    fn transfers_in(&self, name: &str) -> Option<Transfers> {
        let io = self.read(name, MAX_LINE_BYTES);
        let kb = |key| Some(field(&io, key)? / 1024);
        Some(Transfers {
            read_kb: kb("rchar")?,
            written_kb: kb("wchar")?,
            from_disk_kb: kb("read_bytes")?,
        })
    }

    pub fn open_files(&self, least_kb: u64) -> Vec<DataFile> {
        let Some(folder) = self.file("fd") else { return Vec::new() };
        let entries = Dir::read_from(&folder).into_iter().flatten().map_while(Result::ok);
        let files =
            entries.take(MAX_DESCRIPTORS).filter_map(|it| open_file(&folder, it.file_name()));
        let by_inode = BTreeMap::from_iter(files.map(|file| (file.inode, file)));
        by_inode.into_values().filter(|file| file.kb >= least_kb).collect()
    }

    /// `smaps` would say this too, but it walks every page while the process cannot map any. This looks at a few dozen.
    pub fn partly_filled(&self, least_kb: u64) -> Vec<Mapping> {
        let mut areas = private_areas(&self.read("maps", MAX_MAPS_BYTES));
        areas.retain(|area| area.end - area.start >= least_kb * 1024);
        areas.sort_by_key(|area| std::cmp::Reverse(area.end - area.start));
        let Some(pages) = areas.first().and_then(|_| self.file("pagemap")) else {
            return Vec::new();
        };
        let space = AddressSpace { pages, memory: self.file("mem") };
        let mappings = areas.into_iter().take(MAX_AREAS).flat_map(|area| space.allocations(area));
        mappings
            .filter(|it| it.size_kb >= least_kb && (1..it.size_kb).contains(&it.filled_kb))
            .collect()
    }
}

/// From lines such as `RssFile:   120 kB`.
fn field(text: &[u8], key: &str) -> Option<u64> {
    let mut lines = text.split(|&byte| byte == b'\n');
    let value = lines.find_map(|line| line.strip_prefix(key.as_bytes())?.strip_prefix(b":"))?;
    str::from_utf8(value).ok()?.split_whitespace().next()?.parse().ok()
}

/// Shared memory is held, and a device is no file in the cache.
fn is_on_a_disk(path: &[u8]) -> bool {
    path.starts_with(b"/")
        && ![&b"/dev/"[..], b"/memfd:", b"/SYSV"].iter().any(|it| path.starts_with(it))
}

fn open_file(folder: &File, descriptor: &CStr) -> Option<DataFile> {
    use rustix::fs::AtFlags;
    // The link's mode is that of the descriptor.
    let link = statat(folder, descriptor, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    let path = readlinkat(folder, descriptor, Vec::new()).ok()?;
    if link.st_mode & libc::S_IRUSR == 0 || !is_on_a_disk(path.as_bytes()) {
        return None;
    }
    // A network file system then answers from its cache, and does not ask its server.
    let wanted = StatxFlags::TYPE | StatxFlags::INO | StatxFlags::SIZE;
    let file = statx(folder, descriptor, AtFlags::STATX_DONT_SYNC, wanted).ok()?;
    (FileType::from_raw_mode(file.stx_mode.into()) == FileType::RegularFile)
        .then_some(DataFile { inode: file.stx_ino, kb: file.stx_size / 1024 })
}

/// From `maps`. A file with an executable part is code.
fn data_files(maps: &[u8], least_kb: u64) -> Vec<DataFile> {
    let mut files = BTreeMap::<u64, (u64, bool)>::new();
    for line in String::from_utf8_lossy(maps).lines() {
        let words = Vec::from_iter(line.split_whitespace().take(6));
        if let [range, mode, _, _, inode, path] = words[..]
            && is_on_a_disk(path.as_bytes())
            && let Some((range, inode)) = address_range(range).zip(inode.parse().ok())
        {
            let (kb, is_code) = files.entry(inode).or_default();
            *kb += (range.end - range.start) / 1024;
            *is_code |= mode.contains('x');
        }
    }
    let data = files.into_iter().filter(|&(_, (kb, is_code))| kb >= least_kb && !is_code);
    data.map(|(inode, (kb, _))| DataFile { inode, kb }).collect()
}

fn address_range(text: &str) -> Option<Range<u64>> {
    let (start, end) = text.split_once('-')?;
    Some(u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?)
}

fn parse_stat(line: &[u8], ticks_per_second: u64) -> Option<Stat> {
    // A name can hold any byte, also a bracket.
    let open = line.iter().position(|&byte| byte == b'(')?;
    let close = line.iter().rposition(|&byte| byte == b')')?;
    let fields: Vec<_> = str::from_utf8(&line[close + 1..]).ok()?.split_whitespace().collect();
    // proc(5) counts from 1, and the name is the second.
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        name: Name::new(line.get(open + 1..close)?),
        parent: field(4)?.try_into().ok()?,
        started: Duration::from_millis(
            field(22)?.saturating_mul(1000).checked_div(ticks_per_second)?,
        ),
        caught: field(34)?,
        faults: field(10)?,
        faults_of_children: field(11)?,
        arguments: field(48).zip(field(49)).unwrap_or_default(),
    })
}

/// The writable mappings of no file, from `maps`. Those that touch are joined, since `madvise` splits an allocation.
fn private_areas(maps: &[u8]) -> Vec<Range<u64>> {
    let area = |line: &[u8]| {
        let words = Vec::from_iter(str::from_utf8(line).ok()?.split_whitespace());
        let [range, "rw-p", _, _, "0"] = words[..] else { return None };
        address_range(range)
    };
    let mut areas = Vec::<Range<u64>>::new();
    for area in maps.split(|&byte| byte == b'\n').filter_map(area) {
        match areas.last_mut() {
            Some(last) if last.end == area.start => last.end = area.end,
            _ => areas.push(area),
        }
    }
    areas
}

/// glibc starts a large allocation with a zero and its size, in which bit 1 is set. From 2.43, that size lacks the header.
fn size_in_header([zero, size]: [u64; 2], page_bytes: u64) -> Option<u64> {
    let (bytes, header_bytes) = (size.checked_sub(2).filter(|&it| zero == 0 && it > 0)?, 16);
    [bytes, bytes.checked_add(header_bytes)?].into_iter().find(|it| it.is_multiple_of(page_bytes))
}

struct AddressSpace {
    pages: File,
    memory: Option<File>,
}

impl AddressSpace {
    /// In memory, or in swap.
    fn is_filled(&self, address: u64) -> bool {
        let mut entry = [0; 8];
        self.pages.read_exact_at(&mut entry, address / page_bytes() * 8).is_ok()
            && u64::from_ne_bytes(entry) >> 62 != 0
    }

    /// Only a page that is there is read.
    fn allocation_bytes(&self, address: u64) -> Option<u64> {
        let mut header = [[0; 8]; 2];
        self.memory
            .as_ref()
            .filter(|_| self.is_filled(address))?
            .read_exact_at(header.as_flattened_mut(), address)
            .ok()?;
        size_in_header(header.map(u64::from_ne_bytes), page_bytes())
    }

    /// The kernel joins mappings that touch. Without such headers, an area cannot be taken apart again.
    fn allocations(&self, Range { mut start, end }: Range<u64>) -> Vec<Mapping> {
        let mut found = Vec::new();
        while start < end && found.len() < MAX_ALLOCATIONS {
            let own_bytes = self.allocation_bytes(start).filter(|&bytes| bytes <= end - start);
            let bytes = own_bytes.unwrap_or(end - start);
            let filled_kb = self.filled_bytes(start, bytes) / 1024;
            found.push(Mapping {
                address: start,
                size_kb: bytes / 1024,
                filled_kb,
                is_one_allocation: own_bytes.is_some(),
            });
            start += bytes;
        }
        found
    }

    /// How far it is filled from its start, by doubling steps and then by halving.
    fn filled_bytes(&self, start: u64, bytes: u64) -> u64 {
        let has_page = |page: u64| self.is_filled(start + page * page_bytes());
        let (count, mut filled, mut empty) = (bytes / page_bytes(), 0, 0);
        while empty < count && has_page(empty) {
            (filled, empty) = (empty + 1, (empty * 2 + 1).min(count));
        }
        while filled < empty {
            let middle = filled.midpoint(empty);
            if has_page(middle) { filled = middle + 1 } else { empty = middle }
        }
        filled * page_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pose_as_fields() {
        let numbers: Vec<_> = (4..=52).map(|field| field.to_string()).collect();
        let stat =
            parse_stat(format!("7 (a) S 1 (b) R {}\n", numbers.join(" ")).as_bytes(), 1).unwrap();
        assert_eq!(stat.name.as_bytes(), b"a) S 1 (b");
        assert_eq!((stat.parent, stat.started.as_secs(), stat.caught), (4, 22, 34));
    }

    #[test]
    fn the_headers_of_glibc_before_and_from_2_43_give_the_same_size() {
        for size in [0x1900_1002, 0x1900_0ff2] {
            assert_eq!(size_in_header([0, size], 4096), Some(0x1900_1000));
        }
        for other in [[0, 0], [0, 2], [0, 0x1900_1001], [1, 0x1900_1002], [0, u64::MAX]] {
            assert_eq!(size_in_header(other, 4096), None);
        }
    }

    #[test]
    fn an_array_is_told_from_the_untouched_one_beside_it() {
        let idle = Vec::<u8>::with_capacity(1500 << 20);
        let mut array = Vec::<u8>::with_capacity(240 << 20);
        array.resize(40 << 20, 1);
        let mappings = ProcFolder::open(std::process::id()).unwrap().partly_filled(200 << 10);
        let found = mappings.iter().find(|it| it.address == array.as_ptr() as u64 - 16).unwrap();
        assert_eq!((found.size_kb >> 10, found.is_one_allocation), (240, true));
        assert!((40..=42).contains(&(found.filled_kb >> 10)), "{found:?}");
        drop(std::hint::black_box((idle, array)));
    }
}
