//! The files in use: those that a job maps, or reads again and again. It crawls if they do not fit into its limit.
//!
//! The cgroup's statistics show only what is charged to it, and a page belongs to the job that read it first.
//! So the processes are asked too.

use crate::gauge::Reading;
use crate::node::{DataFile, Transfers};
use std::collections::BTreeMap;

/// A smaller file is not looked for.
pub const SMALLEST_FILE_KB: u64 = 8 << 10;

/// What one process has shown.
#[derive(Clone, Debug, Default)]
pub struct ProcessFiles {
    /// The pages of files that it has mapped, with its code.
    pub resident_kb: u64,
    /// Its mappings of data files, largest first.
    mapped: Vec<DataFile>,
    resident_at_the_listing_kb: u64,
    /// The files that it has open for reading, and what it had read when that list last changed.
    open: Vec<DataFile>,
    read_before_kb: u64,
    read_kb: u64,
}

impl Transfers {
    /// What passes through a pipe or a filter is written once and read once.
    pub(crate) fn net_read_kb(self) -> u64 {
        self.read_kb.saturating_sub(self.written_kb)
    }

    pub(crate) fn and(self, other: Self) -> Self {
        Self {
            read_kb: self.read_kb.saturating_add(other.read_kb),
            written_kb: self.written_kb.saturating_add(other.written_kb),
            from_disk_kb: self.from_disk_kb.saturating_add(other.from_disk_kb),
        }
    }
}

impl ProcessFiles {
    /// At its limit, a process can map a new file while its resident pages stay as many.
    pub fn needs_a_list_of_mappings(&self, is_at_the_limit: bool) -> bool {
        let change_kb = self.resident_kb.abs_diff(self.resident_at_the_listing_kb);
        change_kb >= SMALLEST_FILE_KB.max(self.resident_kb / 4)
            || (is_at_the_limit && self.resident_kb >= SMALLEST_FILE_KB)
    }

    /// A database maps far more than its file has. So where the file is `open`, its size counts.
    pub fn note_mappings(&mut self, mut mapped: Vec<DataFile>, open: &[DataFile]) {
        for file in &mut mapped {
            let size_kb = open.iter().find(|it| it.inode == file.inode).map(|it| it.kb);
            file.kb = file.kb.min(size_kb.unwrap_or(u64::MAX));
        }
        mapped.sort_by_key(|file| std::cmp::Reverse(file.kb));
        (self.mapped, self.resident_at_the_listing_kb) = (mapped, self.resident_kb);
    }

    pub fn needs_a_list_of_open_files(&self, transfers: Transfers) -> bool {
        transfers.net_read_kb() >= self.read_kb + SMALLEST_FILE_KB
    }

    pub fn note_open_files(&mut self, open: Vec<DataFile>, transfers: Transfers) {
        self.read_kb = transfers.net_read_kb();
        if open != self.open {
            (self.open, self.read_before_kb) = (open, self.read_kb);
        }
    }

    /// Its open files, if it has read clearly more than they hold.
    fn read_again(&self) -> &[DataFile] {
        let size_kb = self.open.iter().fold(0u64, |sum, file| sum.saturating_add(file.kb));
        let read_kb = self.read_kb.saturating_sub(self.read_before_kb);
        if read_kb >= size_kb.saturating_add(size_kb / 4) { &self.open } else { &[] }
    }
}

/// A file that several processes use counts once.
fn distinct_kb(files: impl Iterator<Item = DataFile>) -> u64 {
    let mut largest = BTreeMap::new();
    for DataFile { inode, kb } in files {
        largest.entry(inode).and_modify(|it: &mut u64| *it = kb.max(*it)).or_insert(kb);
    }
    largest.into_values().fold(0, u64::saturating_add)
}

/// Sums since the step's start.
#[derive(Clone, Copy, Debug, Default)]
struct Flow {
    net_read_kb: u64,
    from_disk_kb: u64,
    /// What has entered the job's cache. Some network file systems count no reads from a disk.
    cached_kb: u64,
}

#[derive(Debug, Default)]
pub struct FilesInUse {
    /// The most so far.
    pub most_kb: u64,
    /// The whole of the data files that are mapped now, resident or not.
    pub mapped_data_kb: u64,
    /// From when the cache last took in much that was new.
    since: Flow,
}

impl FilesInUse {
    pub fn add_statistics(&mut self, reading: &Reading) {
        self.most_kb = self.most_kb.max(reading.mapped_files_kb());
    }

    pub fn add_processes<'a>(&mut self, all: impl Iterator<Item = &'a ProcessFiles> + Clone) {
        let resident = all.clone().filter_map(|process| {
            Some(DataFile { kb: process.resident_kb, ..*process.mapped.first()? })
        });
        let read_again = all.clone().flat_map(ProcessFiles::read_again).copied();
        // Programs share most of their code, and the resident pages above include it.
        let largest_kb = all.clone().map(|process| process.resident_kb).max().unwrap_or(0);
        let code_kb = largest_kb.saturating_sub(distinct_kb(resident.clone()));
        let in_use_kb = distinct_kb(resident.chain(read_again)).saturating_add(code_kb);
        self.most_kb = self.most_kb.max(in_use_kb);
        self.mapped_data_kb = distinct_kb(all.flat_map(|it| it.mapped.iter().copied()));
    }

    /// `transfers` are those of all of the step's processes, also the ones that have ended.
    /// A job that has read half of its cache once more uses that cache.
    pub fn add_transfers(&mut self, transfers: Transfers, reading: &Reading) {
        let cache_kb = reading.cached_files_kb();
        let now = Flow {
            net_read_kb: transfers.net_read_kb(),
            from_disk_kb: transfers.from_disk_kb,
            cached_kb: cache_kb.saturating_add(reading.activity.reclaimed_kb.unwrap_or(0)),
        };
        let rise = |of: fn(Flow) -> u64| of(now).saturating_sub(of(self.since));
        let new_kb = rise(|it| it.from_disk_kb).max(rise(|it| it.cached_kb));
        if rise(|it| it.net_read_kb).saturating_sub(new_kb) >= cache_kb / 2 {
            self.most_kb = self.most_kb.max(cache_kb);
            self.since = now;
        } else if new_kb > cache_kb / 4 {
            self.since = now;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use oomreport::Memory;

    /// Each sample is what was read, written, read from the disk and cached, in MiB.
    fn by_transfers(samples: &[[u64; 4]]) -> u64 {
        let mut files = FilesInUse::default();
        for [read_kb, written_kb, from_disk_kb, kb] in
            samples.iter().map(|it| it.map(|mb| mb << 10))
        {
            let memory = Memory { file_kb: Some(kb), ..Memory::default() };
            let reading = Reading { memory, ..Reading::default() };
            files.add_transfers(Transfers { read_kb, written_kb, from_disk_kb }, &reading);
        }
        files.most_kb >> 10
    }

    #[test]
    fn only_a_cache_that_is_read_again_is_in_use() {
        assert_eq!(by_transfers(&[[100, 0, 100, 100], [700, 0, 700, 200]]), 0);
        assert_eq!(by_transfers(&[[700, 0, 0, 700]]), 0);
        assert_eq!(by_transfers(&[[3700, 3000, 700, 700]]), 0);
        assert_eq!(by_transfers(&[[0, 400, 0, 400], [400, 400, 0, 400]]), 0);
        assert_eq!(by_transfers(&[[160, 0, 160, 160], [600, 0, 160, 160]]), 160);
        assert_eq!(by_transfers(&[[5000, 0, 10, 10], [5700, 0, 710, 710]]), 10);
    }

    #[test]
    fn a_file_counts_once_whoever_has_cached_it() {
        let file = |inode, mb: u64| DataFile { inode, kb: mb << 10 };
        let mapping = |inode, resident_mb: u64| {
            let mut process = ProcessFiles { resident_kb: resident_mb << 10, ..Default::default() };
            process.note_mappings(vec![file(inode, 1000)], &[file(inode, 300)]);
            process
        };
        let reader = |read_mb: u64| {
            let mut process = ProcessFiles::default();
            for read_kb in [10 << 10, read_mb << 10] {
                process.note_open_files(
                    vec![file(9, 160)],
                    Transfers { read_kb, ..Default::default() },
                );
            }
            process
        };
        let in_use = |all: &[ProcessFiles]| {
            let mut files = FilesInUse::default();
            files.add_processes(all.iter());
            (files.most_kb >> 10, files.mapped_data_kb >> 10)
        };
        assert_eq!(in_use(&[mapping(1, 200), mapping(1, 250), mapping(2, 50)]), (300, 600));
        assert_eq!(in_use(&[reader(160)]), (0, 0));
        assert_eq!(in_use(&[reader(600), reader(600)]), (160, 0));
    }
}
