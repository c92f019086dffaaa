use crate::scan::{Scan, lines};

/// One line of `/proc/oomkilled`, which LLNL's CHAOS kernels have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct OomKilled<'a> {
    /// The SGI job container, which is not a Slurm job id.
    pub container: u64,
    /// The victim.
    pub pid: u32,
    /// Its virtual size.
    pub total_vm_kb: u64,
    /// Its resident size.
    pub rss_kb: u64,
    /// Its name, as raw bytes.
    pub name: &'a [u8],
}

impl<'a> OomKilled<'a> {
    /// Parses `JID PID VMSIZE_KB RSS_KB COMM`.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut scan = Scan(line);
        let mut field = || {
            let value: u64 = scan.spaces().number()?;
            (scan.0.is_empty() || scan.eat(b" ") || scan.eat(b"\t")).then_some(value)
        };
        Some(Self {
            container: field()?,
            pid: field()?.try_into().ok()?,
            total_vm_kb: field()?,
            rss_kb: field()?,
            name: scan.0,
        })
    }

    /// Parses a whole file. A damaged line costs that line only.
    pub fn parse_all(file: &'a [u8]) -> impl Iterator<Item = Self> {
        lines(file).filter_map(Self::parse)
    }
}
