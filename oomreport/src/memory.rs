//! What a cgroup holds: the one model behind the samples, the warning, the report and the peak.

use serde::{Deserialize, Serialize};

/// A cgroup's memory by kind, from `memory.stat` of either version or from the kernel's report.
#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Memory {
    /// All that is charged to it. This is exact, while the kinds below can be 2 s old.
    pub usage_kb: Option<u64>,
    /// Its processes' private memory.
    pub anon_kb: Option<u64>,
    /// Its files in memory, with the next three.
    pub file_kb: Option<u64>,
    /// Shared memory, and files in tmpfs.
    pub shmem_kb: Option<u64>,
    /// Files that a process has locked.
    pub locked_kb: Option<u64>,
    /// Data that waits for the disk, or is being written.
    pub dirty_kb: Option<u64>,
    /// Kernel memory, with the next two.
    pub kernel_kb: Option<u64>,
    /// Caches that the kernel can drop, such as that of file names.
    pub kernel_cache_kb: Option<u64>,
    /// Pages of drivers and pipes, which have no key of their own. `None` if the kernel gives only a sum.
    pub kernel_other_kb: Option<u64>,
    /// Pages of hugetlbfs, where those are charged.
    pub hugetlb_kb: Option<u64>,
    /// It is no part of the usage.
    pub swap_kb: Option<u64>,
}

/// The keys of `memory.stat` that matter here, in kB.
#[derive(Default)]
struct Keys {
    anon: Option<u64>,
    file: Option<u64>,
    shmem: Option<u64>,
    active_file: Option<u64>,
    inactive_file: Option<u64>,
    unevictable: Option<u64>,
    dirty: Option<u64>,
    writeback: Option<u64>,
    kernel: Option<u64>,
    slab_reclaimable: Option<u64>,
    sock: Option<u64>,
    hugetlb: Option<u64>,
    swap: Option<u64>,
    /// The sum of the kinds of kernel memory that have a key.
    named_kernel: Option<u64>,
}

impl Keys {
    /// On v1 each key comes again with `total_` in front. That one includes the descendants, and so wins.
    fn add(&mut self, key: &[u8], kb: u64) {
        let field = match key.strip_prefix(b"total_").unwrap_or(key) {
            b"anon" | b"rss" => &mut self.anon,
            b"file" | b"cache" => &mut self.file,
            b"shmem" => &mut self.shmem,
            b"active_file" => &mut self.active_file,
            b"inactive_file" => &mut self.inactive_file,
            b"unevictable" => &mut self.unevictable,
            b"file_dirty" | b"dirty" => &mut self.dirty,
            b"file_writeback" | b"writeback" => &mut self.writeback,
            b"kernel" => &mut self.kernel,
            b"slab_reclaimable" => &mut self.slab_reclaimable,
            b"sock" => &mut self.sock,
            b"hugetlb" => &mut self.hugetlb,
            b"swap" => &mut self.swap,
            b"kernel_stack" | b"pagetables" | b"sec_pagetables" | b"percpu" | b"vmalloc"
            | b"zswap" | b"slab" => {
                self.named_kernel = Some(self.named_kernel.unwrap_or(0).saturating_add(kb));
                return;
            }
            _ => return,
        };
        *field = Some(kb);
    }

    /// `unevictable` also has locked private memory. Locked files are those on neither list of the cache.
    fn locked(&self) -> Option<u64> {
        let evictable = self.active_file?.saturating_add(self.inactive_file?);
        let files = self.file?.saturating_sub(self.shmem?);
        Some(files.saturating_sub(evictable).min(self.unevictable?))
    }
}

fn sum<const N: usize>(parts: [Option<u64>; N]) -> u64 {
    parts.into_iter().flatten().fold(0, u64::saturating_add)
}

impl Memory {
    /// From each key of `memory.stat`, with its value in bytes.
    pub fn from_stats<'a>(stats: impl Iterator<Item = (&'a [u8], u64)>) -> Self {
        let mut keys = Keys::default();
        stats.for_each(|(key, bytes)| keys.add(key, bytes / 1024));
        let if_any = |kb: Option<u64>| kb.filter(|&kb| kb > 0);
        Self {
            usage_kb: None,
            anon_kb: keys.anon,
            file_kb: keys.file,
            shmem_kb: keys.shmem,
            locked_kb: if_any(keys.locked()),
            dirty_kb: if_any(Some(sum([keys.dirty, keys.writeback]))),
            kernel_kb: keys.kernel.or(keys.named_kernel).map(|kb| sum([Some(kb), keys.sock])),
            kernel_cache_kb: if_any(keys.slab_reclaimable),
            kernel_other_kb: keys
                .kernel
                .zip(keys.named_kernel)
                .map(|(all, named)| all.saturating_sub(named)),
            hugetlb_kb: if_any(keys.hugetlb),
            swap_kb: if_any(keys.swap),
        }
    }

    /// What the kernel can drop, at the latest when the disk has taken it.
    pub fn cache_kb(&self) -> u64 {
        let files = sum([self.file_kb]).saturating_sub(sum([self.shmem_kb, self.locked_kb]));
        sum([Some(files), self.kernel_cache_kb])
    }

    /// What it cannot drop, as far as the statistics show.
    pub fn held_kb(&self) -> u64 {
        let mapped = sum([self.anon_kb, self.shmem_kb, self.locked_kb]);
        let kernel = match self.kernel_kb {
            Some(all) => all.saturating_sub(sum([self.kernel_cache_kb])),
            // v1 mixes kernel memory with its caches. Page tables are the part that follows from the rest.
            None => mapped / 512,
        };
        sum([Some(mapped), Some(kernel), self.hugetlb_kb])
    }

    /// The most that it may be unable to drop: whatever is not known to be cache.
    pub fn most_held_kb(&self) -> u64 {
        sum([self.usage_kb]).saturating_sub(self.cache_kb()).max(self.held_kb())
    }

    /// What it would hold if nothing had been swapped out.
    pub fn need_kb(&self) -> u64 {
        sum([Some(self.held_kb()), self.swap_kb])
    }

    /// The part of the usage that no kind explains, or by which the kinds exceed it.
    pub fn unexplained_kb(&self) -> Option<u64> {
        let kinds =
            sum([Some(self.anon_kb?), Some(self.file_kb?), self.kernel_kb, self.hugetlb_kb]);
        Some(kinds.abs_diff(self.usage_kb?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From pairs of a key and MiB.
    fn memory(stat: &str) -> Memory {
        let words: Vec<_> = stat.split(' ').collect();
        let pair = |pair: &[&'_ str]| pair[1].parse::<u64>().unwrap() << 20;
        Memory::from_stats(words.chunks(2).map(|it| (it[0].as_bytes(), pair(it))))
    }

    #[test]
    fn locked_files_huge_pages_and_the_kernels_own_are_held_and_caches_are_not() {
        let job = memory(
            "anon 100 file 500 kernel 30 sock 1 shmem 50 file_dirty 20 hugetlb 64 inactive_file 200 \
             active_file 50 unevictable 260 slab_reclaimable 10 slab 12 pagetables 2",
        );
        assert_eq!((job.locked_kb, job.kernel_other_kb), (Some(200 << 10), Some(16 << 10)));
        assert_eq!((job.held_kb() >> 10, job.cache_kb() >> 10), (100 + 50 + 200 + 21 + 64, 260));
    }

    #[test]
    fn on_v1_the_totals_count_and_a_large_job_has_its_page_tables() {
        let job = memory("cache 0 rss 1 swap 0 total_cache 8 total_rss 512000 total_swap 400");
        assert_eq!((job.held_kb() >> 10, job.need_kb() >> 10), (513_000, 513_400));
        let with_more_kernel = Memory { usage_kb: Some(515_008 << 10), ..job };
        assert_eq!(with_more_kernel.most_held_kb() >> 10, 515_000);
    }
}
