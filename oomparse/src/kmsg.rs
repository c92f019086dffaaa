use crate::scan::Scan;
use memchr::memchr;

/// One record, as a `read` of `/dev/kmsg` returns it.
///
/// ```
/// let record = oomparse::KmsgRecord::parse(b"3,576,48780126,-;Killed process 599 (hog)\n").unwrap();
/// assert!(record.is_from_kernel());
/// assert_eq!(record.text, b"Killed process 599 (hog)");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KmsgRecord<'a> {
    /// The syslog facility times 8, plus the level.
    pub priority: u32,
    /// Rises by one per record, so a gap means that records were lost.
    pub sequence: u64,
    /// Microseconds since boot.
    pub uptime_us: u64,
    /// The message, with the kernel's `\xNN` escapes.
    pub text: &'a [u8],
}

impl<'a> KmsgRecord<'a> {
    /// Parses a record's first line. The `KEY=value` lines that can follow are ignored.
    pub fn parse(record: &'a [u8]) -> Option<Self> {
        let mut scan = Scan(record);
        let priority = scan.number_then(b",")?;
        let sequence = scan.number_then(b",")?;
        let uptime_us = scan.number()?;
        scan.take_while(|byte| byte != b';' && byte != b'\n');
        scan.expect(b";")?;
        let text = &scan.0[..memchr(b'\n', scan.0).unwrap_or(scan.0.len())];
        Some(Self { priority, sequence, uptime_us, text })
    }

    /// False for what user space wrote to the log, which never gets facility 0.
    pub fn is_from_kernel(&self) -> bool {
        self.priority < 8
    }
}
