use crate::scan::Scan;
use crate::{Scope, Sizes};
use memchr::memrchr_iter;

/// What the kernel puts before `Killed process` or `Kill process`.
pub(crate) const REASONS: [(&[u8], Scope); 6] = [
    (b"Memory cgroup out of memory (oom_kill_allocating_task):", Scope::Cgroup),
    (b"Memory cgroup out of memory:", Scope::Cgroup),
    (b"Out of memory:", Scope::NodeOrNuma),
    (b"Out of memory (oom_kill_allocating_task):", Scope::NodeOrNuma),
    (b"No available memory (MPOL_BIND):", Scope::Numa),
    (b"No available memory in cpuset:", Scope::Numa),
];

/// The `Killed process` line, the only one that the kernel's rate limit never drops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Killed<'a> {
    /// What ran out, which this line says from Linux 5.1.
    pub scope: Scope,
    /// The victim.
    pub pid: u32,
    /// Its name, unless the line is cut off.
    pub name: Option<&'a [u8]>,
    /// Its user.
    pub uid: Option<u32>,
    /// Its memory.
    pub sizes: Sizes,
    /// The line's last field, from Linux 5.4.
    pub oom_score_adj: Option<i32>,
}

impl<'a> Killed<'a> {
    pub(super) fn parse(text: &'a [u8], scope: Scope) -> Option<Self> {
        let mut scan = Scan(text);
        scan.expect(b"Killed process ")?;
        let mut killed = Self { scope, pid: scan.spaces().number()?, ..Self::default() };
        if scan.eat(b", UID ") {
            killed.uid = scan.number_then(b",");
        }
        scan.spaces().expect(b"(")?;

        // The name can hold anything, so its end is found from the right.
        let rest = scan.0;
        let ends_name = |&at: &usize| {
            let mut tail = Scan(&rest[at + 1..]);
            tail.take_while(is_separator);
            let keys: [&[u8]; 3] = [b"total-vm:", b"UID ", b"vsz:"];
            keys.iter().any(|key| tail.0.starts_with(key) || key.starts_with(tail.0))
        };
        if let Some(end) = memrchr_iter(b')', rest).find(ends_name) {
            killed.name = Some(&rest[..end]);
            killed.read_fields(Scan(&rest[end + 1..]));
        }
        Some(killed)
    }

    /// A damaged field costs that field only.
    fn read_fields(&mut self, mut scan: Scan<'_>) {
        while !scan.0.is_empty() {
            scan.take_while(is_separator);
            let key = scan.take_while(|byte| byte != b':' && !is_separator(byte));
            scan.eat(b":");
            let size = match key {
                b"total-vm" | b"vsz" => &mut self.sizes.total_vm_kb,
                b"anon-rss" => &mut self.sizes.anon_rss_kb,
                b"file-rss" => &mut self.sizes.file_rss_kb,
                b"shmem-rss" => &mut self.sizes.shmem_rss_kb,
                b"UID" => {
                    // More digits after a space are the rest of a number that was broken in two.
                    let uid = scan.spaces().number();
                    self.uid = uid.filter(|_| !matches!(scan.0, [b' ', b'0'..=b'9', ..]));
                    continue;
                }
                b"oom_score_adj" => {
                    self.oom_score_adj = scan.signed();
                    return;
                }
                _ => &mut None,
            };
            *size = scan.number_then(b"kB");
        }
    }

    /// How much of the line was understood.
    pub(crate) fn fields(&self) -> usize {
        let Sizes { total_vm_kb, anon_rss_kb, file_rss_kb, shmem_rss_kb } = self.sizes;
        [total_vm_kb, anon_rss_kb, file_rss_kb, shmem_rss_kb].iter().flatten().count()
            + usize::from(self.name.is_some())
            + usize::from(self.uid.is_some())
            + usize::from(self.oom_score_adj.is_some())
    }
}

fn is_separator(byte: u8) -> bool {
    byte == b',' || byte.is_ascii_whitespace()
}
