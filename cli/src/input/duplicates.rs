//! One kill can be in the kernel's log, in the record and in syslog, and in copies of each. It counts once.

use crate::recent::Recent;
use oomreport::Record;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Origin {
    Kernel,
    Record,
    Syslog,
}

/// How often the same line has come: in the latest input that had it, and at most in any before.
#[derive(Clone, Copy, Default)]
struct Copies {
    input: u32,
    in_that_input: u16,
    most: u16,
}

pub struct Duplicates {
    copies: Recent<Copies>,
    /// How often each origin has told of a kill like this.
    by_origin: Recent<[u16; 3]>,
    has_several_inputs: bool,
    pub unique: u64,
}

impl Duplicates {
    pub fn new(inputs: usize) -> Self {
        Self {
            copies: Recent::for_inputs(inputs),
            by_origin: Recent::for_inputs(inputs),
            has_several_inputs: inputs > 1,
            unique: 0,
        }
    }

    /// `partial_time` is the log's own clock, where the record has no time.
    pub fn is_new(
        &mut self,
        record: &Record,
        partial_time: Option<&str>,
        origin: Origin,
        input: u32,
    ) -> bool {
        let is_new = !self.is_a_copy(record, partial_time, origin, input)
            && !self.was_told_by_another(record, origin);
        self.unique += u64::from(is_new);
        is_new
    }

    /// Lines with no pid can be alike and still be several kills. So can those of a kernel log that has lost its prefixes.
    fn is_a_copy(
        &mut self,
        record: &Record,
        partial_time: Option<&str>,
        origin: Origin,
        input: u32,
    ) -> bool {
        let names_one_kill = record.pid.is_some() && origin != Origin::Kernel;
        if !names_one_kill && !self.has_several_inputs {
            return false;
        }
        // Each syslog daemon on the way gives a line its own time.
        let time =
            (origin != Origin::Syslog || !names_one_kill).then_some((record.time, partial_time));
        let Record { node, job, step, task, pid, total_vm_kb, rss_kb, .. } = record;
        let copies =
            self.copies.entry((origin, time, node, job, step, task, pid, total_vm_kb, rss_kb));
        let before =
            if copies.input == input && !names_one_kill { copies.in_that_input } else { 0 };
        let is_a_copy = before < copies.most;
        let in_that_input = before.saturating_add(1);
        *copies = Copies { input, in_that_input, most: copies.most.max(in_that_input) };
        is_a_copy && in_that_input < u16::MAX
    }

    /// A node can have another name in each origin, and a log may give no time. So neither is compared.
    fn was_told_by_another(&mut self, record: &Record, origin: Origin) -> bool {
        let counts = match record.pid {
            Some(pid) => self.by_origin.entry((pid, record.total_vm_kb, record.rss_kb)),
            None => self.by_origin.entry((record.job, &record.step, record.task, &record.node)),
        };
        let was_told = counts.iter().any(|&others| others > counts[origin as usize]);
        counts[origin as usize] = counts[origin as usize].saturating_add(1);
        was_told
    }
}
