//! What filled a whole node. It names other users' programs, so only the command says it, never the plugin.

use crate::users;
use oomparse::{Kill, NodeMemory, Program, Scope, SlurmPath, Table};
use oomreport::{Held, Size};
use std::cmp::Reverse;

const MAX_PROGRAMS: usize = 4;

pub struct NodeView {
    /// Largest first, and then what is no process's.
    pub held: Vec<Held>,
    pub sentences: Vec<String>,
}

impl NodeView {
    /// `None` unless the node, or some of its NUMA nodes, ran out.
    pub fn of(kill: &Kill<'_>) -> Option<Box<Self>> {
        if !matches!(kill.scope, Scope::Node | Scope::NodeOrNuma | Scope::Numa)
            || kill.group.is_some()
        {
            return None;
        }
        let node = kill.node.copied().unwrap_or_default();
        let mut view = Self { held: Vec::new(), sentences: Vec::new() };
        match kill.table.zip(kill.page_kb) {
            Some((table, page_kb)) => view.add_table(kill, table, &node, page_kb),
            None if kill.node.is_some() => {
                let own =
                    kill.sizes.anon_rss_kb.map(|kb| format!("The victim held {}.", Size::kb(kb)));
                view.sentences.extend(own.into_iter().chain(kernels_share(&node)));
            }
            None => {}
        }
        view.sentences.extend(swap(&node));
        Some(Box::new(view))
    }

    fn add_table(&mut self, kill: &Kill<'_>, table: &Table, node: &NodeMemory, page_kb: u64) {
        let kb = |pages: Option<u64>| pages.unwrap_or(0).saturating_mul(page_kb);
        let total = kb(node.ram_pages).saturating_sub(kb(node.reserved_pages));
        let mut programs =
            Vec::from_iter(table.programs().iter().map(|it| (it, kb(Some(it.rss_pages)))));
        programs.sort_by_key(|&(_, kb)| Reverse(kb));
        let processes = programs.iter().fold(0, |sum: u64, &(_, kb)| sum.saturating_add(kb));
        let smallest = total.max(processes) / 50;

        let named = programs.iter().take(MAX_PROGRAMS).filter(|&&(_, kb)| kb >= smallest);
        self.held.extend(named.map(|&(program, kb)| Held::new(label(program, kill), kb)));
        let others = self.held.iter().fold(processes, |left, it| left.saturating_sub(it.kb));
        let rest = [
            ("other processes", others),
            ("shared memory or files in tmpfs", kb(node.shmem_pages)),
            ("kernel", kb(node.slab_pages).saturating_add(kb(node.page_table_pages))),
            ("huge pages that are set aside", node.huge_kb.unwrap_or(0)),
        ];
        let shown = rest.iter().filter(|&&(_, kb)| kb >= smallest.max(1));
        self.held.extend(shown.map(|&(label, kb)| Held::new(label, kb)));

        let of = if total > 0 {
            format!(", of the {} that it can use", Size::kb(total))
        } else {
            String::new()
        };
        let list = self.held.iter().map(Held::to_string).reduce(|list, next| list + "; " + &next);
        self.sentences.extend(list.map(|list| format!("The node then held{of}: {list}.")));
        self.sentences.extend(why_this_victim(kill, table, page_kb));

        // For NUMA nodes, the table has only the processes that may use them.
        let known = rest[1..].iter().fold(processes, |sum, &(_, kb)| sum.saturating_add(kb));
        if kill.scope != Scope::Numa && processes < total / 2 {
            let cause = match total.saturating_sub(known) {
                lost if lost > total / 4 => format!(
                    " The log does not explain {}. A driver or ZFS's cache may hold that, or the log lacks rows.",
                    Size::kb(lost)
                ),
                _ => String::new(),
            };
            self.sentences
                .push(format!("Its processes account for only {}.{cause}", Size::kb(processes)));
        }
    }
}

/// The table has no cgroups, so only the victim's job is known.
fn label(program: &Program, kill: &Kill<'_>) -> String {
    let is_victim =
        program.processes == 1 && (Some(program.name), Some(program.uid)) == (kill.name, kill.uid);
    let job =
        kill.cgroup.and_then(SlurmPath::parse).and_then(|path| path.job).filter(|_| is_victim);
    let job = job.map(|job| format!(", job {job}")).unwrap_or_default();
    let count =
        if program.processes > 1 { format!("{} x ", program.processes) } else { String::new() };
    let user = users::name(program.uid).map(|name| name + ", ").unwrap_or_default();
    format!("{count}{} ({user}uid {}{job})", program.name, program.uid)
}

fn why_this_victim(kill: &Kill<'_>, table: &Table, page_kb: u64) -> Option<String> {
    let own = table.rows().iter().find(|row| row.pid == kill.pid)?;
    let largest = table.rows().iter().max_by_key(|row| row.rss_pages)?;
    let size = |pages: u64| Size::kb(pages.saturating_mul(page_kb));
    (largest.rss_pages / 2 > own.rss_pages && own.oom_score_adj > largest.oom_score_adj).then(|| {
        format!(
            "The victim held only {}, and {} held {}. The kernel chose it because its oom_score_adj is {}, against {}.",
            size(own.rss_pages),
            largest.name,
            size(largest.rss_pages),
            own.oom_score_adj,
            largest.oom_score_adj
        )
    })
}

fn swap(node: &NodeMemory) -> Option<String> {
    Some(match node.swap_kb.zip(node.free_swap_kb)? {
        (0, _) => "The node has no swap.".into(),
        (all, free) if free <= all / 100 => {
            format!("The node's swap of {} was full.", Size::kb(all))
        }
        (all, free) => {
            format!("Of the node's swap of {}, {} was free.", Size::kb(all), Size::kb(free))
        }
    })
}

/// As a share, which needs no page size.
fn kernels_share(node: &NodeMemory) -> Option<String> {
    let usable = node.ram_pages?.saturating_sub(node.reserved_pages.unwrap_or(0));
    let percent = node.slab_pages?.saturating_mul(100).checked_div(usable)?;
    (10..=100).contains(&percent).then(|| {
        format!("The kernel's own objects (slab) held {percent}% of the memory, and no kill frees those.")
    })
}

pub fn describe_panic(node: &NodeMemory) -> String {
    let start =
        "The kernel stopped with a panic, for lack of memory. That ended all that ran on the node.";
    [Some(start.into()), kernels_share(node), swap(node)]
        .into_iter()
        .flatten()
        .collect::<Vec<String>>()
        .join(" ")
}
