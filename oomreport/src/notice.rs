//! What a job hears while nothing has been killed.

use crate::line::joined;
use crate::size::exact;
use crate::suggestion::Verdict;
use crate::{JobMemory, Line, Size, advice};

pub(crate) const WARNING: &str = "Warning: ";
pub(crate) const SLOWED_DOWN: &str = " is being slowed down";

impl JobMemory {
    /// The job holds the share of its limit at which its user asked for a warning, and maybe a signal.
    pub fn near_limit(&self, held_kb: u64, signal: Option<&str>) -> Line {
        let limit_kb = self.limit_kb.unwrap_or(held_kb).max(1);
        let signal = signal.map(|name| format!(" Its tasks get the signal {name}."));
        let swap = self.swap_kb.filter(|&kb| kb >= 1024);
        let swap = swap.map(|kb| format!(", with {} in swap", Size::kb(kb))).unwrap_or_default();
        Line::note(format!(
            "{WARNING}{} holds {} on {}{swap}, which is {}% of its limit of {}. \
             At the limit, Linux kills a process or slows the job down.{}",
            self.holder(),
            Size::kb(held_kb),
            self.node.as_deref().unwrap_or("this node"),
            held_kb.saturating_mul(100) / limit_kb,
            exact(limit_kb),
            signal.unwrap_or_default()
        ))
    }

    /// The job is above the `memory.high` in `limit_kb`, and the kernel makes it wait.
    pub fn slowed_down(&self) -> Vec<Line> {
        self.crawls("Above that size (memory.high), Linux makes it wait for each new piece.")
    }

    /// The job is at its limit, and waits for pages that the kernel has just taken from it.
    pub fn thrashes(&self) -> Vec<Line> {
        self.crawls("At that limit, Linux keeps dropping data that the job must then read again.")
    }

    fn crawls(&self, reason: &str) -> Vec<Line> {
        let cause = format!(
            "{}{SLOWED_DOWN}{}, because it needs more than its {} of host memory. {reason} It may never finish.",
            self.holder(),
            self.on_node(),
            exact(self.limit_kb.unwrap_or(0))
        );
        let request = advice::larger_request(self, Verdict::at_the_limit(self), "");
        let cure = joined([request, advice::help(self.help.as_deref())]);
        [Some(cause), cure].into_iter().flatten().map(Line::note).collect()
    }
}
