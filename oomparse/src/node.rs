use crate::scan::{Scan, find_all};

/// What a report says of the whole machine's memory. A cgroup's report has none of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeMemory {
    /// All of it.
    pub ram_pages: Option<u64>,
    /// What the firmware and the kernel set aside at boot.
    pub reserved_pages: Option<u64>,
    /// The kernel's own objects, which it cannot drop.
    pub slab_pages: Option<u64>,
    /// Page tables.
    pub page_table_pages: Option<u64>,
    /// Shared memory and files in tmpfs.
    pub shmem_pages: Option<u64>,
    /// What is set aside as huge pages, in use or not.
    pub huge_kb: Option<u64>,
    /// All swap space.
    pub swap_kb: Option<u64>,
    /// The free part of that.
    pub free_swap_kb: Option<u64>,
}

/// The value of `KEY:N` or `KEY=N` in a list of them. One with a unit is a zone's, and does not count.
pub(crate) fn count(text: &[u8], key: &[u8]) -> Option<u64> {
    find_all(text, key).filter(|&at| at == 0 || text[at - 1] == b' ').find_map(|at| {
        let mut scan = Scan(&text[at + key.len()..]);
        scan.number().filter(|_| !scan.0.first().is_some_and(u8::is_ascii_alphabetic))
    })
}

pub(crate) const PAGE_KEYS: [&[u8]; 3] = [b"slab_unreclaimable:", b"pagetables:", b"shmem:"];

impl NodeMemory {
    pub(crate) fn add_page_counts(&mut self, text: &[u8]) {
        let fields = [&mut self.slab_pages, &mut self.page_table_pages, &mut self.shmem_pages];
        for (field, key) in fields.into_iter().zip(PAGE_KEYS) {
            *field = field.or_else(|| count(text, key));
        }
    }
}
