//! Keeps the reports of many hosts apart, in bounded memory.

use super::event::{Event, Panic, Sink};
use crate::scan::set;
use crate::{Assembler, Kill, Message, Stamp};
use std::collections::HashMap;

/// What all hosts' open reports may hold together. Past it, the quietest hosts' are ended.
const BUDGET: usize = 12 << 20;

#[derive(Debug)]
struct Host {
    /// Empty while no line has named it.
    name: Vec<u8>,
    assembler: Assembler,
    last_used: u64,
}

impl Host {
    /// A number is srun's label for a task. It keeps two logs apart, and names no host.
    fn shown(name: &[u8]) -> Option<&[u8]> {
        Some(name).filter(|name| !name.iter().all(u8::is_ascii_digit))
    }

    fn with<T>(
        &mut self,
        sink: Sink<'_>,
        work: impl FnOnce(&mut Assembler, &mut dyn FnMut(&Kill<'_>)) -> T,
    ) {
        let host = Self::shown(&self.name);
        work(&mut self.assembler, &mut |kill| {
            if !kill.repeated {
                sink(Event::Kill(&Kill { host, ..*kill }));
            }
        });
    }

    fn footprint(&self) -> usize {
        // The vector of hosts and the index both grow by doubling.
        self.assembler.footprint() + 2 * (size_of::<Self>() + self.name.len())
    }
}

#[derive(Debug)]
pub(super) struct Hosts {
    pub template: Assembler,
    hosts: Vec<Host>,
    index: HashMap<Vec<u8>, usize>,
    current: usize,
    clock: u64,
    footprint: usize,
    /// How many hosts are at a part of their report where every line counts.
    attentive: usize,
}

impl Hosts {
    pub fn new(template: Assembler) -> Self {
        let (hosts, index) = (Vec::new(), HashMap::new());
        Self { template, hosts, index, current: 0, clock: 0, footprint: 0, attentive: 0 }
    }

    pub fn wants_every_line(&self) -> bool {
        self.attentive > 0
    }

    /// Whether the latest line began a report, and no other host is in one.
    pub fn has_only_an_opened_report(&self) -> bool {
        self.attentive == 1 && self.hosts[self.current].assembler.has_only_opened()
    }

    pub fn is_alone_in_its_table(&self, name: Option<&[u8]>) -> bool {
        let is_so = |host: &Host| {
            host.assembler.is_in_its_table() && name.is_none_or(|name| name == host.name)
        };
        self.attentive == 1 && is_so(&self.hosts[self.current])
    }

    pub fn is_in_a_report(&self, name: Option<&[u8]>) -> bool {
        let place = name.map_or(Some(self.current), |name| self.index.get(name).copied());
        place.and_then(|place| self.hosts.get(place)).is_some_and(|host| host.assembler.is_open())
    }

    pub fn push(
        &mut self,
        name: Option<&[u8]>,
        message: Message<'_>,
        stamp: &Stamp,
        sink: Sink<'_>,
    ) {
        self.select(name);
        self.clock += 1;
        let host = &mut self.hosts[self.current];
        host.last_used = self.clock;
        let before = (host.assembler.footprint(), host.assembler.wants_every_line());
        let panicked = matches!(message, Message::Panic).then(|| host.assembler.node_memory());
        host.with(sink, |assembler, emit| assembler.take(message, stamp, emit));
        if let Some(node) = panicked {
            sink(Event::Panic(&Panic { host: Host::shown(&host.name), stamp: *stamp, node }));
        }
        self.footprint = (self.footprint + host.assembler.footprint()).saturating_sub(before.0);
        self.attentive += usize::from(host.assembler.wants_every_line());
        self.attentive -= usize::from(before.1);
        if self.footprint > BUDGET {
            self.keep_newest(self.hosts.len() / 2, sink);
        }
    }

    /// A short cut for a report's most frequent line. Returns false if the text needs the long way.
    #[inline]
    pub fn add_statistic(&mut self, text: &[u8]) -> bool {
        self.hosts.get_mut(self.current).is_some_and(|host| host.assembler.add_statistic(text))
    }

    pub fn finish(&mut self, sink: Sink<'_>) {
        self.keep_newest(0, sink);
    }

    /// A line that names no host, such as the rest of a multi-line message, goes with the one before.
    fn select(&mut self, name: Option<&[u8]>) {
        let current = self.hosts.get_mut(self.current);
        let name = match (name, current) {
            (None, Some(_)) => return,
            (Some(name), Some(current)) if current.name == name => return,
            (Some(name), Some(current))
                if current.name.is_empty()
                    && current.assembler.is_open()
                    && !self.index.contains_key(name) =>
            {
                set(&mut current.name, name);
                self.index.insert(name.to_vec(), self.current);
                return;
            }
            (name, _) => name.unwrap_or_default(),
        };
        self.current = self.index.get(name).copied().unwrap_or(self.hosts.len());
        if self.current == self.hosts.len() {
            let host = Host { name: name.to_vec(), assembler: self.template.clone(), last_used: 0 };
            self.footprint += host.footprint();
            self.index.insert(name.to_vec(), self.current);
            self.hosts.push(host);
        }
    }

    fn keep_newest(&mut self, count: usize, sink: Sink<'_>) {
        self.hosts.sort_unstable_by_key(|host| host.last_used);
        for mut host in self.hosts.drain(..self.hosts.len() - count) {
            host.with(sink, |assembler, emit| assembler.finish(emit));
        }
        self.index.clear();
        self.index.extend(self.hosts.iter().enumerate().map(|(at, host)| (host.name.clone(), at)));
        self.current = count.saturating_sub(1);
        self.footprint = self.hosts.iter().map(Host::footprint).sum();
        self.attentive = self.hosts.iter().filter(|host| host.assembler.wants_every_line()).count();
    }
}
