use crate::{Name, scan::Scan};

const MAX_KEYS: usize = 160;

/// The `Memory cgroup stats` of a report. Sizes are in bytes, whichever way the kernel wrote them.
///
/// Before Linux 5.3 each descendant has a line of its own; those are added up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stats {
    values: Vec<(Name, u64)>,
    pub(crate) kmem_kb: Option<u64>,
    pub(crate) stops_at_event_counts: bool,
    pub(crate) has_stopped: bool,
}

impl Stats {
    /// One statistic, by the kernel's key.
    pub fn get(&self, key: &str) -> Option<u64> {
        self.iter().find(|(each, _)| *each == key.as_bytes()).map(|(_, value)| value)
    }

    /// All of them, in the kernel's order.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.values.iter().map(|(key, value)| (key.as_bytes(), *value))
    }

    /// The processes' private memory.
    pub fn anon_kb(&self) -> Option<u64> {
        Some(["total_rss", "anon", "rss"].iter().find_map(|key| self.get(key))? / 1024)
    }

    /// Cached files, with shared memory and tmpfs.
    pub fn file_kb(&self) -> Option<u64> {
        Some(["total_cache", "file", "cache"].iter().find_map(|key| self.get(key))? / 1024)
    }

    /// Shared memory and files in tmpfs.
    pub fn shmem_kb(&self) -> Option<u64> {
        Some(self.get("total_shmem").or_else(|| self.get("shmem"))? / 1024)
    }

    /// Memory that the kernel holds for the cgroup.
    pub fn kernel_kb(&self) -> Option<u64> {
        let parts = || {
            let parts = ["kernel_stack", "pagetables", "slab", "percpu"];
            parts.iter().filter_map(|key| self.get(key)).reduce(u64::saturating_add)
        };
        let kb = |bytes| bytes / 1024;
        self.get("kernel").map(kb).or(self.kmem_kb).or_else(|| parts().map(kb))
    }

    /// The `kmem:` line of cgroup v1, whose statistics have no key for kernel memory.
    pub fn kmem_kb(&self) -> Option<u64> {
        self.kmem_kb
    }

    /// Takes `key 123` pairs on one line or several, or `key:123KB` pairs.
    pub(crate) fn add(&mut self, text: &[u8]) {
        let mut scan = Scan(text);
        loop {
            scan.eat(b"\\x0a");
            let key = scan.spaces().take_while(is_key_byte);
            // On v1, the totals follow the counts.
            self.has_stopped |= self.stops_at_event_counts
                && key.starts_with(b"workingset_")
                && self.get("anon").is_some();
            if key.is_empty() || self.has_stopped {
                return;
            }
            let key = Name::new(key);
            let is_old_style = scan.eat(b":");
            let value = if is_old_style {
                scan.number_then(b"KB").map(|kb: u64| kb.saturating_mul(1024))
            } else {
                scan.spaces().number()
            };
            let Some(value) = value else { return };
            if is_old_style && let Some((_, sum)) = self.values.iter_mut().find(|it| it.0 == key) {
                *sum = sum.saturating_add(value);
            } else if self.values.len() < MAX_KEYS {
                self.values.push((key, value));
            }
        }
    }

    /// Takes the text only if it is one `key 123` that changes nothing else: neither the footprint, nor whether more is wanted.
    #[inline]
    pub(crate) fn add_one(&mut self, text: &[u8]) -> Option<()> {
        let mut scan = Scan(text);
        let key = scan.take_while(is_key_byte);
        scan.expect(b" ")?;
        let value = scan.number().filter(|_| scan.0.is_empty())?;
        let has_room = self.values.len() < self.values.capacity().min(MAX_KEYS);
        (has_room && !self.has_stopped && key.first()? != &b'w')
            .then(|| self.values.push((Name::new(key), value)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.values.is_empty() && self.kmem_kb.is_none()
    }

    pub(crate) fn clear(&mut self) {
        self.values.clear();
        (self.kmem_kb, self.has_stopped) = (None, false);
    }

    pub(crate) fn footprint(&self) -> usize {
        self.values.capacity() * size_of::<(Name, u64)>()
    }
}

pub(crate) fn is_key_byte(byte: u8) -> bool {
    byte.is_ascii_lowercase() || byte == b'_'
}
