//! One kill can be in the kernel's log, in the record and in syslog. It counts once.

use oomreport::Record;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

/// In one input a kill's twin is near. Between inputs it is not.
const REMEMBERED_IN_ONE: usize = 20_000;
const REMEMBERED_IN_SEVERAL: usize = 900_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Kernel,
    Record,
    Syslog,
}

/// How often each origin has told of a kill like this.
type Counts = HashMap<u64, [u16; 3]>;

pub struct Twins {
    newer: Counts,
    older: Counts,
    remembered: usize,
    hasher: RandomState,
}

impl Twins {
    pub fn new(inputs: usize) -> Self {
        let remembered = if inputs > 1 { REMEMBERED_IN_SEVERAL } else { REMEMBERED_IN_ONE };
        Self { newer: Counts::new(), older: Counts::new(), remembered, hasher: RandomState::new() }
    }

    /// Two kills of one origin are never twins. A node can have other names in each, and a log may give no time.
    pub fn is_new(&mut self, record: &Record, origin: Origin) -> bool {
        let key = match record.pid {
            Some(pid) => self.hasher.hash_one((pid, record.total_vm_kb, record.rss_kb)),
            None => self.hasher.hash_one((record.job, &record.step, record.task, &record.node)),
        };
        if self.newer.len() >= self.remembered {
            std::mem::swap(&mut self.older, &mut self.newer);
            self.newer.clear();
        }
        let counts =
            self.newer.entry(key).or_insert_with(|| self.older.remove(&key).unwrap_or_default());
        let is_new = counts.iter().all(|&others| others <= counts[origin as usize]);
        counts[origin as usize] = counts[origin as usize].saturating_add(1);
        is_new
    }
}
