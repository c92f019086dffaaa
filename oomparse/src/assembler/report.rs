//! What one report has said so far, in buffers that are reused.

use crate::name::unescape;
use crate::{Kill, Message, NodeMemory, Scope, Stats, Table};

/// The longest pause between two lines of one report.
pub(super) const PAUSE_US: u64 = 10_000_000;

/// The kernel's limit for a path. It also bounds what a damaged log can make us keep.
const MAX_PATH: usize = 4096;

#[derive(Clone, Debug, Default)]
pub(super) struct Text(Vec<u8>);

impl Text {
    pub fn set(&mut self, logged: Option<&[u8]>) {
        self.0.clear();
        match logged.filter(|text| text.len() <= MAX_PATH) {
            Some(text) if text.contains(&b'\\') => self.0.extend(unescape(text)),
            Some(text) => self.0.extend_from_slice(text),
            None => {}
        }
    }

    pub fn get(&self) -> Option<&[u8]> {
        Some(&self.0[..]).filter(|text| !text.is_empty())
    }

    pub fn equals(&self, logged: &[u8]) -> bool {
        self.0 == logged || unescape(logged).eq(self.0.iter().copied())
    }
}

#[derive(Clone, Debug)]
pub(super) struct Report {
    pub scope: Scope,
    /// The kernel is one that prints no `oom-kill:` line.
    pub old_style: bool,
    pub cgroup: Text,
    pub limit_cgroup: Text,
    pub memory_nodes: Text,
    pub usage_kb: Option<u64>,
    pub swap_kb: Option<u64>,
    pub limit_kb: Option<u64>,
    pub node: NodeMemory,
    pub stats: Stats,
    pub table: Table,
}

impl Report {
    pub fn new() -> Self {
        Self {
            scope: Scope::Unknown,
            old_style: false,
            cgroup: Text::default(),
            limit_cgroup: Text::default(),
            memory_nodes: Text::default(),
            usage_kb: None,
            swap_kb: None,
            limit_kb: None,
            node: NodeMemory::default(),
            stats: Stats::default(),
            table: Table::new(),
        }
    }

    pub fn clear(&mut self) {
        (self.scope, self.old_style) = (Scope::Unknown, false);
        (self.usage_kb, self.swap_kb, self.limit_kb) = (None, None, None);
        self.node = NodeMemory::default();
        for text in [&mut self.cgroup, &mut self.limit_cgroup, &mut self.memory_nodes] {
            text.set(None);
        }
        self.stats.clear();
        self.table.clear();
    }

    pub fn add_usage(&mut self, counter: &[u8], usage_kb: u64, limit_kb: Option<u64>) {
        let met = |usage, limit: Option<u64>| limit.is_some_and(|limit| usage >= limit);
        match (counter, self.usage_kb) {
            (b"memory", _) => (self.usage_kb, self.limit_kb) = (Some(usage_kb), limit_kb),
            (b"swap", Some(_)) => self.swap_kb = Some(usage_kb),
            (b"memory+swap", Some(memory)) => {
                self.swap_kb = Some(usage_kb.saturating_sub(memory));
                if met(usage_kb, limit_kb) && !met(memory, self.limit_kb) {
                    self.limit_kb = limit_kb;
                }
            }
            (b"kmem", Some(_)) => self.stats.kmem_kb = Some(usage_kb),
            _ => {}
        }
    }

    pub fn add_to_node(&mut self, message: Message<'_>) {
        let node = &mut self.node;
        match message {
            Message::RamPages(pages) => node.ram_pages = Some(pages),
            Message::ReservedPages(pages) => node.reserved_pages = Some(pages),
            Message::PageCounts(text) => node.add_page_counts(text),
            Message::HugePages(kb) => {
                node.huge_kb = Some(node.huge_kb.unwrap_or(0).saturating_add(kb))
            }
            Message::TotalSwap(kb) => node.swap_kb = Some(kb),
            Message::FreeSwap(kb) => node.free_swap_kb = Some(kb),
            _ => {}
        }
    }

    /// Whether a line about `scope` can belong to this report.
    pub fn agrees_with(&self, scope: Scope) -> bool {
        scope == Scope::Unknown
            || self.scope == Scope::Unknown
            || (scope == Scope::Cgroup) == (self.scope == Scope::Cgroup)
    }

    /// Takes a line's scope, unless the report has a more exact one.
    pub fn add_scope(&mut self, scope: Scope) {
        if scope != Scope::Unknown && matches!(self.scope, Scope::Unknown | Scope::NodeOrNuma) {
            self.scope = scope;
        }
    }

    /// Adds the report's facts to a victim's own.
    pub fn describe<'a>(&'a self, victim: Kill<'a>) -> Kill<'a> {
        let row = self.table.row(victim.pid);
        let page_kb = row.zip(victim.sizes.total_vm_kb).and_then(|(row, kb)| {
            // The process can grow a little between its row and its last line.
            let ratio = kb.checked_add(row.total_vm_pages / 2)?.checked_div(row.total_vm_pages)?;
            Some(ratio).filter(|kb| matches!(kb, 4 | 8 | 16 | 64 | 256))
        });
        Kill {
            tgid: victim.tgid.or(row.map(|row| row.tgid)),
            uid: victim.uid.or_else(|| self.table.uid_of(victim.pid)),
            oom_score_adj: victim.oom_score_adj.or(row.map(|row| row.oom_score_adj)),
            cgroup: self.cgroup.get(),
            scope: if self.scope == Scope::Unknown { victim.scope } else { self.scope },
            limit_cgroup: self.limit_cgroup.get(),
            limit_kb: self.limit_kb,
            usage_kb: self.usage_kb,
            swap_kb: self.swap_kb,
            stats: Some(&self.stats).filter(|stats| !stats.is_empty()),
            memory_nodes: self.memory_nodes.get(),
            table: Some(&self.table).filter(|table| table.row_count() > 0 && !table.threads_only),
            page_kb,
            ram_pages: self.node.ram_pages,
            node: Some(&self.node).filter(|node| **node != NodeMemory::default()),
            ..victim
        }
    }

    pub fn footprint(&self) -> usize {
        let texts = [&self.cgroup, &self.limit_cgroup, &self.memory_nodes];
        self.stats.footprint()
            + self.table.footprint()
            + texts.iter().map(|text| text.0.capacity()).sum::<usize>()
    }
}
