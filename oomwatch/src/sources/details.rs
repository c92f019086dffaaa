use oomparse::{Name, OomKilled};
use oomreport::{Cause, Facts, Record, Source, Victim};
use std::time::Instant;

/// What one source says of a victim.
#[derive(Clone, Debug)]
pub struct Details {
    pub victim: Box<Victim>,
    pub killed_at: Instant,
    /// Where `/proc` showed the victim of a bare line.
    pub observed_cgroup: Option<Vec<u8>>,
}

impl Details {
    fn new(victim: Victim, killed_at: Instant) -> Self {
        Self { victim: Box::new(victim), killed_at, observed_cgroup: None }
    }

    pub fn from_log(kill: &oomparse::Kill<'_>, killed_at: Instant) -> Self {
        Self::new(Victim::from_kill(kill), killed_at)
    }

    pub fn from_list(line: &OomKilled<'_>) -> Self {
        let record = Record {
            source: Source::OomKilled,
            pid: Some(line.pid),
            comm: (!line.name.is_empty()).then(|| Name::new(line.name).to_string()),
            total_vm_kb: Some(line.total_vm_kb).filter(|&kb| kb > 0),
            rss_kb: Some(line.rss_kb).filter(|&kb| kb > 0),
            ..Record::default()
        };
        Self::new(record.into(), Instant::now())
    }

    pub fn from_counter(seen_at: Instant, may_be_group: bool) -> Self {
        let mut victim = Victim::default();
        victim.record.source = Source::Counters;
        victim.facts.uncounted = may_be_group;
        Self::new(victim, seen_at)
    }

    /// Keeps only what the victim's own line says.
    pub fn drop_report(&mut self) {
        let Victim { record, facts, .. } = &mut *self.victim;
        record.limit_kb = None;
        *facts = Facts::default();
        if matches!(record.cause, Cause::JobLimit | Cause::StepLimit) {
            record.cause = Cause::CgroupLimit;
        }
    }
}
