//! Puts the sentences of a report together.

use crate::line::{Line, joined};
use crate::{Cause, Victim, advice, cause, held, identity};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// After so long without a kill, the next one is a new event, and is explained again.
const QUIET: SignedDuration = SignedDuration::from_mins(1);

/// Tells the victims of one step on one node. While kills follow each other, each cause is told once.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Narrator {
    told: Vec<Cause>,
    has_told_the_outlook: bool,
    last_kill: Option<Timestamp>,
}

/// A note that may quote a command, in its private and its public form.
fn about(victim: &Victim, word: impl Fn(&Victim) -> Option<String>) -> Option<Line> {
    Some(Line::private(word(victim)?, word(&victim.without_commands()).unwrap_or_default()))
}

impl Narrator {
    /// The whole report of a victim: who it was, and the cause if that is new.
    pub fn tell(&mut self, victim: &Victim) -> Vec<Line> {
        let mut lines = identity::fixed_lines(&victim.record);
        lines.extend(about(victim, |victim| Some(identity::describe(victim))));
        lines.extend(self.explain(victim));
        lines
    }

    /// The cause, what held the memory, how it grew and the advice. Nothing that has just been told.
    pub fn explain(&mut self, victim: &Victim) -> Vec<Line> {
        let Victim { record, facts } = victim;
        if let Some((last, now)) = self.last_kill.zip(record.time)
            && now.duration_since(last) > QUIET
        {
            *self = Self::default();
        }
        self.last_kill = self.last_kill.max(record.time);

        let is_first = self.told.is_empty();
        let mut lines = self.new_cause(victim).map_or(Vec::new(), |cause| {
            self.told.push(cause);
            diagnosis(victim, cause, is_first)
        });
        let help = advice::help(facts.help.as_deref()).filter(|_| !lines.is_empty());
        if !self.has_told_the_outlook {
            let outlook = identity::outlook(victim);
            self.has_told_the_outlook = !outlook.is_empty();
            lines.extend(outlook);
        }
        lines.extend(help.map(Line::note));
        lines
    }

    fn new_cause(&self, victim: &Victim) -> Option<Cause> {
        let Victim { record, facts } = victim;
        let is_vague = match record.cause {
            Cause::Unknown => !facts.manual && !facts.not_a_limit,
            Cause::CgroupLimit => facts.limit_cgroup.is_none(),
            _ => false,
        };
        let as_told = match record.cause {
            Cause::StepLimit if !victim.met_the_steps_own_limit() => Cause::JobLimit,
            Cause::Unknown if facts.not_a_limit && self.told.contains(&Cause::Node) => Cause::Node,
            other => other,
        };
        let is_known = self.told.contains(&as_told) || (is_vague && !self.told.is_empty());
        (!is_known).then_some(as_told)
    }
}

fn diagnosis(victim: &Victim, cause: Cause, is_first: bool) -> Vec<Line> {
    let facts = &victim.facts;
    let holder = match cause {
        Cause::JobLimit => "job",
        Cause::StepLimit => "step",
        _ => "cgroup",
    };
    // A GPU's memory can be a NUMA node, and on an APU it is the node's own.
    let was_host =
        !matches!(cause, Cause::Numa | Cause::Node) && !facts.not_a_limit && !facts.manual;

    let what_ran_out = joined([
        Some(cause::describe(victim)),
        (facts.has_gpus && was_host && is_first)
            .then(|| "This was host memory (RAM), not GPU memory.".into()),
    ]);
    let held =
        |victim: &Victim| Some(format!("The {holder} then held: {}.", held::describe(victim)?));
    let lines = [
        what_ran_out.map(Line::note),
        about(victim, held),
        facts.growth.map(|growth| Line::note(growth.describe(holder))),
        advice::describe(victim).map(Line::note),
    ];
    lines.into_iter().flatten().collect()
}
