use crate::{Cause, Timestamp, Victim, advice, cause, held, identity};

/// After so long without a kill, the next one is a new event, and is explained again.
const QUIET_US: i64 = 60_000_000;

/// A line of a report, without its newline.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Line {
    /// The text, for the job's user. Unless it is fixed, it starts with `oom-detect: `.
    pub text: String,
    /// It has one of the forms that sites' scripts match, and goes out as an error.
    pub fixed: bool,
    /// The text without commands, if it has any.
    public: Option<String>,
}

impl Line {
    /// A line of free wording.
    pub fn note(text: impl AsRef<str>) -> Self {
        Self::restore(format!("oom-detect: {}", text.as_ref()), false)
    }

    /// A line that was made earlier, from its two fields.
    pub fn restore(text: String, fixed: bool) -> Self {
        Self { text, fixed, public: None }
    }

    /// The text that others than the job's user may see. A command line can hold secrets.
    pub fn public_text(&self) -> &str {
        self.public.as_ref().unwrap_or(&self.text)
    }

    pub(crate) fn fixed(text: String) -> Self {
        Self::restore(text, true)
    }

    /// A note about a victim, in both forms.
    pub(crate) fn about(victim: &Victim, word: impl Fn(&Victim) -> Option<String>) -> Option<Self> {
        let line = Self::note(word(victim)?);
        let public = Self::note(word(&victim.without_commands()).unwrap_or_default()).text;
        Some(Self { public: Some(public).filter(|public| *public != line.text), ..line })
    }
}

/// Tells the victims of one step on one node. While kills follow each other, each cause is told once.
#[derive(Clone, Debug, Default)]
pub struct Narrator {
    told: Vec<Cause>,
    has_warned_of_a_hang: bool,
    last_kill: Option<Timestamp>,
}

impl Narrator {
    /// A narrator that has told nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A narrator that goes on where another stopped, which had explained these causes.
    pub fn resume(explained: Vec<Cause>) -> Self {
        Self { has_warned_of_a_hang: !explained.is_empty(), told: explained, last_kill: None }
    }

    /// The same narrator, for which the latest kill was at this time.
    pub fn with_last_kill(self, last_kill: Option<Timestamp>) -> Self {
        Self { last_kill, ..self }
    }

    /// The time of the latest kill.
    pub fn last_kill(&self) -> Option<Timestamp> {
        self.last_kill
    }

    /// The causes that it has explained.
    pub fn explained(&self) -> &[Cause] {
        &self.told
    }

    /// The whole report of a victim: who it was, and the cause if that is new.
    pub fn tell(&mut self, victim: &Victim) -> Vec<Line> {
        let mut lines = identity::fixed_lines(&victim.record);
        lines.extend(Line::about(victim, |victim| Some(identity::describe(victim))));
        lines.extend(self.explain(victim));
        lines
    }

    /// The cause, what held the memory, how it grew and the advice. Nothing that has just been told.
    pub fn explain(&mut self, victim: &Victim) -> Vec<Line> {
        let Victim { record, facts } = victim;
        if let Some((last, now)) = self.last_kill.zip(record.time)
            && now.unix_us() - last.unix_us() > QUIET_US
        {
            *self = Self::new();
        }
        self.last_kill = self.last_kill.max(record.time);

        let is_first = self.told.is_empty();
        let mut lines = self.new_cause(victim).map_or(Vec::new(), |cause| {
            self.told.push(cause);
            diagnosis(victim, cause, is_first)
        });
        let outlook = identity::outlook(victim).filter(|_| !self.has_warned_of_a_hang);
        self.has_warned_of_a_hang |= outlook.is_some();
        let help = advice::help(facts).filter(|_| !lines.is_empty());
        lines.extend(joined([outlook, help]).map(Line::note));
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
            Cause::StepLimit if !cause::is_steps_own_limit(victim) => Cause::JobLimit,
            Cause::Unknown if facts.not_a_limit && self.told.contains(&Cause::Node) => Cause::Node,
            other => other,
        };
        let is_known = self.told.contains(&as_told) || (is_vague && !self.told.is_empty());
        (!is_known).then_some(as_told)
    }
}

fn diagnosis(victim: &Victim, cause: Cause, is_first: bool) -> Vec<Line> {
    let Victim { record, facts } = victim;
    let holder = match cause {
        Cause::JobLimit => "job",
        Cause::StepLimit => "step",
        _ => "cgroup",
    };
    // A GPU's memory can be a NUMA node, and on an APU it is the node's own.
    let was_host =
        !matches!(cause, Cause::Numa | Cause::Node) && !facts.not_a_limit && !facts.manual;
    let rss_is_above =
        record.rss_kb.zip(record.limit_kb).is_some_and(|(rss, kb)| rss >> 10 > kb >> 10);
    let what_ran_out = joined([
        Some(cause::describe(victim)),
        (facts.has_gpus && was_host && is_first)
            .then(|| "This was host memory (RAM), not GPU memory.".into()),
        rss_is_above.then(|| {
            "RSS is above the limit because it also counts shared files, such as libraries.".into()
        }),
    ]);
    let held =
        |victim: &Victim| Some(format!("The {holder} then held: {}.", held::describe(victim)?));
    let lines = [
        what_ran_out.map(Line::note),
        Line::about(victim, held),
        facts.growth.map(|growth| Line::note(growth.describe(holder))),
        advice::describe(victim).map(Line::note),
    ];
    lines.into_iter().flatten().collect()
}

/// The sentences that there are, as one line.
pub(crate) fn joined<const N: usize>(sentences: [Option<String>; N]) -> Option<String> {
    sentences.into_iter().flatten().reduce(|line, sentence| line + " " + &sentence)
}
