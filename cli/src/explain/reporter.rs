//! Words one victim after another.

use crate::input::Found;
use oomreport::{Line, Narrator, Record};

#[derive(Default)]
pub struct Reporter {
    narrator: Narrator,
    last: Option<Record>,
}

impl Reporter {
    pub fn tell(&mut self, found: &Found<'_>) -> Vec<Line> {
        let record = &found.victim.record;
        let place =
            |it: &Record| (it.node.clone(), it.job, it.sluid.clone(), it.step.clone(), it.limit_kb);
        let is_tied = record.step.is_some() || found.victim.facts.group.is_some();
        // As in the plugin, a step hears each cause once.
        if !(is_tied && self.last.as_ref().is_some_and(|last| place(last) == place(record))) {
            self.narrator = Narrator::default();
        }
        self.last = Some(record.clone());
        let mut lines = self.narrator.tell(&found.victim);
        lines.extend(found.node.iter().flat_map(|node| &node.sentences).map(Line::note));
        lines
    }
}
