//! The single lines of an OOM report, from Linux 2.6.32 on.
//!
//! Distributions backport freely, so lines are told by their shape, never by a version. Names and
//! paths are borrowed as logged: see [`Name::from_log`](crate::Name::from_log).

mod killed;
mod summary;
mod trimmed;

pub use killed::Killed;
pub(crate) use killed::REASONS;
pub use summary::Summary;
pub(crate) use trimmed::Trimmed;

use crate::Scope;
use crate::name::{COMM_LENGTH, fits_comm};
use crate::node::{PAGE_KEYS, count};
use crate::scan::{Scan, find_all, rsplit_once, split_once};
use crate::stats::is_key_byte;

/// A kernel message that belongs to an OOM report.
///
/// ```
/// use oomparse::Message;
/// let text = b"Out of memory: Killed process 42 (a b) (c) total-vm:900kB, anon-rss:700kB";
/// let Some(Message::Killed(killed)) = Message::parse(text) else { panic!() };
/// assert_eq!((killed.pid, killed.name), (42, Some(&b"a b) (c"[..])));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Message<'a> {
    /// `NAME invoked oom-killer: ...`, which opens a report.
    #[non_exhaustive]
    Invoked {
        /// The thread that wanted memory, which need not be the victim.
        name: &'a [u8],
        /// The kill was asked for with SysRq-f.
        manual: bool,
        /// The line has the form of Linux 4.9 to 4.20, which print no `oom-kill:` line.
        has_nodemask: bool,
    },
    /// `Task in CGROUP killed as a result of limit of CGROUP`, before Linux 5.0.
    #[non_exhaustive]
    TaskIn {
        /// The chosen task's cgroup.
        cgroup: &'a [u8],
        /// The cgroup whose limit was met.
        limit_cgroup: &'a [u8],
    },
    /// `memory: usage NkB, limit NkB, failcnt N`, and its siblings.
    #[non_exhaustive]
    Usage {
        /// `memory`, `memory+swap`, `swap` or `kmem`.
        counter: &'a [u8],
        /// The amount in use.
        usage_kb: u64,
        /// `None` for no limit.
        limit_kb: Option<u64>,
    },
    /// `Memory cgroup stats for CGROUP:`
    #[non_exhaustive]
    StatsFor {
        /// The cgroup.
        cgroup: &'a [u8],
        /// The statistics that older kernels put on the same line.
        stats: &'a [u8],
    },
    /// One or more `key value` statistics.
    Stats(&'a [u8]),
    /// `N pages RAM`
    RamPages(u64),
    /// `N pages reserved`
    ReservedPages(u64),
    /// Lines such as `mapped:N shmem:N pagetables:N`, of the whole machine.
    PageCounts(&'a [u8]),
    /// `Node N hugepages_total=N ...`, in kB.
    HugePages(u64),
    /// `Total swap = NkB`
    TotalSwap(u64),
    /// `Free swap  = NkB`
    FreeSwap(u64),
    /// `Tasks state (memory values in pages):`
    TableTitle,
    /// The task table's header.
    #[non_exhaustive]
    TableHeader {
        /// The number of columns after `[pid]`.
        columns: usize,
        /// `rss_anon` follows `rss`, as from Linux 6.8.
        has_anon: bool,
    },
    /// A row of the task table, which only its header can explain.
    #[non_exhaustive]
    Row {
        /// The first column.
        pid: u32,
        /// The other columns.
        columns: &'a [u8],
    },
    /// The `oom-kill:` line.
    Summary(Summary<'a>),
    /// Part of an `oom-kill:` line that another message broke up.
    SummaryPiece(&'a [u8]),
    /// `Kill process N (NAME) score N or sacrifice child`, which need not name the victim.
    #[non_exhaustive]
    Announced {
        /// What ran out.
        scope: Scope,
    },
    /// `Killed process N (NAME) ...`
    Killed(Killed<'a>),
    /// `Tasks in CGROUP are going to be killed due to memory.oom.group set`
    #[non_exhaustive]
    Group {
        /// The cgroup.
        cgroup: &'a [u8],
    },
    /// The report ends without a kill.
    NoVictim,
    /// The kernel has stopped for lack of memory.
    Panic,
}

impl<'a> Message<'a> {
    /// Parses a message that has no timestamp or other prefix. Never allocates.
    ///
    /// Every form is anchored at the start, so text inside a name or a path cannot pose as one.
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let known = match text.first()? {
            b'[' => table_line(text),
            b'K' => verdict(text).or_else(|| panic(text)),
            b'O' => verdict(text),
            b'N' => huge_pages(text).or_else(|| verdict(text)),
            b'F' => swap_kb(text, b"Free swap").map(Self::FreeSwap),
            b'M' => stats_for(text).or_else(|| verdict(text)),
            b'T' => about_tasks(text).or_else(|| swap_kb(text, b"Total swap").map(Self::TotalSwap)),
            b'0'..=b'9' => (Scan(text).number_then(b" pages RAM").map(Self::RamPages))
                .or_else(|| Scan(text).number_then(b" pages reserved").map(Self::ReservedPages)),
            b',' => summary_piece(text),
            b'o' if text.starts_with(b"oom-kill:constraint=") => {
                Some(Summary::parse(text).map_or(Self::SummaryPiece(text), Self::Summary))
            }
            b'a'..=b'z' => stats(text).or_else(|| usage(text)).or_else(|| page_counts(text)),
            _ => None,
        };
        known.or_else(|| invoked(text))
    }
}

fn invoked(text: &[u8]) -> Option<Message<'_>> {
    const MARK: &[u8] = b"invoked oom-killer:";
    let head = &text[..text.len().min(4 * COMM_LENGTH + 1 + MARK.len())];
    let at = find_all(head, b"-killer:").next()? + b"-killer:".len();
    let name = text[..at].strip_suffix(MARK)?;
    let name = name.strip_suffix(b" ").unwrap_or(name);
    let has = |key| find_all(&text[at..], key).next().is_some();
    fits_comm(name).then(|| Message::Invoked {
        name,
        manual: has(b"order=-1"),
        has_nodemask: has(b"nodemask="),
    })
}

fn verdict(text: &[u8]) -> Option<Message<'_>> {
    if text.starts_with(b"Out of memory and no killable") {
        return Some(Message::NoVictim);
    }
    let mut scan = Scan(text);
    let reason = REASONS.iter().find(|(reason, _)| scan.eat(reason));
    let scope = reason.map_or(Scope::Unknown, |&(_, scope)| scope);
    if scan.spaces().0.starts_with(b"Killed") {
        Killed::parse(scan.0, scope).map(Message::Killed)
    } else if scan.eat(b"Kill process ") || scan.eat(b"kill process ") {
        reason.map(|_| Message::Announced { scope })
    } else {
        scan.eat(b"OOM victim ").then_some(Message::NoVictim)
    }
}

/// The kernel prints that line in several calls, which start so.
fn summary_piece(text: &[u8]) -> Option<Message<'_>> {
    let starts: [&[u8]; 6] = [
        b",cpuset=",
        b",mems_allowed=",
        b",oom_memcg=",
        b",global_oom",
        b",task_memcg=",
        b",task=",
    ];
    starts.iter().any(|start| text.starts_with(start)).then_some(Message::SummaryPiece(text))
}

fn panic(text: &[u8]) -> Option<Message<'_>> {
    // Blogs and word processors turn the hyphen into a dash.
    let starts = ["Kernel panic - not syncing: ", "Kernel panic \u{2013} not syncing: "];
    let reason = starts.iter().find_map(|start| text.strip_prefix(start.as_bytes()))?;
    let reasons: [&[u8]; 2] = [b"Out of memory", b"System is deadlocked on memory"];
    reasons.iter().any(|start| reason.starts_with(start)).then_some(Message::Panic)
}

fn swap_kb(text: &[u8], start: &[u8]) -> Option<u64> {
    let mut scan = Scan(text.strip_prefix(start)?);
    scan.spaces().expect(b"=")?;
    scan.spaces().number_then(b"kB")
}

fn huge_pages(text: &[u8]) -> Option<Message<'_>> {
    let mut scan = Scan(text.strip_prefix(b"Node ")?);
    scan.number_then::<u32>(b" hugepages_total=")?;
    let pages: u64 = scan.number()?;
    let kb = Scan(split_once(scan.0, b"hugepages_size=")?.1).number_then(b"kB")?;
    Some(Message::HugePages(pages.saturating_mul(kb)))
}

fn page_counts(text: &[u8]) -> Option<Message<'_>> {
    let mut scan = Scan(text);
    scan.take_while(is_key_byte);
    scan.expect(b":")?;
    scan.number::<u64>()?;
    PAGE_KEYS.iter().any(|key| count(text, key).is_some()).then_some(Message::PageCounts(text))
}

fn about_tasks(text: &[u8]) -> Option<Message<'_>> {
    if let Some(rest) = text.strip_prefix(b"Task in ") {
        let (cgroup, limit_cgroup) = split_once(rest, b" killed as a result of limit of ")?;
        Some(Message::TaskIn { cgroup, limit_cgroup })
    } else if let Some(rest) = text.strip_prefix(b"Tasks in ") {
        let (cgroup, _) = rsplit_once(rest, b" are going to be killed due to memory.oom.group")?;
        Some(Message::Group { cgroup })
    } else {
        text.starts_with(b"Tasks state (memory").then_some(Message::TableTitle)
    }
}

fn usage(text: &[u8]) -> Option<Message<'_>> {
    let mut scan = Scan(text);
    let counter = scan.take_while(|byte| byte.is_ascii_lowercase() || byte == b'+');
    scan.expect(b": usage ")?;
    let usage_kb = scan.number_then(b"kB, limit ")?;
    // "No limit" is a huge number that depends on the page size.
    let limit_kb = Some(scan.number_then(b"kB")?).filter(|&kb| kb < 1 << 50);
    Some(Message::Usage { counter, usage_kb, limit_kb })
}

fn stats_for(text: &[u8]) -> Option<Message<'_>> {
    let rest = text.strip_prefix(b"Memory cgroup stats for ")?;
    let (cgroup, stats) = match rest.strip_suffix(b":") {
        Some(cgroup) => (cgroup, &b""[..]),
        None => rsplit_once(rest, b": ").or_else(|| rsplit_once(rest, b":"))?,
    };
    Some(Message::StatsFor { cgroup, stats })
}

fn stats(text: &[u8]) -> Option<Message<'_>> {
    let mut scan = Scan(text);
    scan.take_while(is_key_byte);
    scan.expect(b" ")?;
    scan.number::<u64>()?;
    matches!(scan.0, [] | [b'\n', ..] | [b'\\', b'x', b'0', b'a', ..])
        .then_some(Message::Stats(text))
}

fn table_line(text: &[u8]) -> Option<Message<'_>> {
    let mut scan = Scan(&text[1..]);
    if scan.spaces().eat(b"pid") {
        scan.spaces().expect(b"]")?;
        let has_anon = find_all(scan.0, b"rss_anon").next().is_some();
        let words = std::iter::from_fn(|| Some(scan.word()).filter(|word| !word.is_empty()));
        let (columns, last) = words.enumerate().last()?;
        return (last == b"name")
            .then_some(Message::TableHeader { columns: columns + 1, has_anon });
    }
    let pid = scan.number_then(b"] ")?;
    Some(Message::Row { pid, columns: scan.0 })
}
