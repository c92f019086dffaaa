//! What a job's runs show of its need.

use super::answer::{Answer, Kill};
use oomreport::{Cause, Cure, Evidence, Need};
use oomslurm::State;

fn kb(mb: u64) -> u64 {
    mb.saturating_mul(1024)
}

impl Answer<'_> {
    /// The number of the last run that was short of memory.
    pub fn short_run(&self) -> Option<usize> {
        self.kill().map(|it| it.run).max(self.shortfall.as_ref().map(|it| it.run))
    }

    /// Its last run has completed, and was not short of memory.
    pub fn is_done(&self) -> bool {
        self.latest.state == State::Completed && self.short_run() != Some(self.runs.len())
    }

    pub fn need(&self) -> Need {
        let used_kb = kb(self.peak_mb().unwrap_or(0) + self.files_mb().unwrap_or(0));
        // Of a run with no size of its own, all that is known is that it fitted into what it had.
        let enough_mb = self.told_mb().or(self.latest.mb_per_node).filter(|_| self.is_done());
        let success = enough_mb.map(|mb| Evidence::Enough { kb: kb(mb), used_kb });
        // A job's size never falls from run to run by itself, but its user can lower it.
        let killed = self.runs.iter().filter(|run| run.shows_a_kill());
        let earlier = killed.filter_map(|run| run.mb_per_node);
        let earlier = earlier.map(|mb| Evidence::Short { had_kb: kb(mb), cure: Cure::None });
        success.into_iter().chain(self.last_shortage()).chain(earlier).collect()
    }

    fn last_shortage(&self) -> Option<Evidence> {
        let run = self.short_run()?;
        let kill = self.kill().filter(|kill| kill.run == run);
        let report = match kill {
            Some(kill) => kill.report.as_ref().map(|(_, report)| report),
            None => self.shortfall.as_ref().map(|it| &it.report),
        };
        let had_mb = self.runs[run - 1].mb_per_node.or_else(|| report?.limit_mb())?;
        let advice = self.advice();
        let suggested_mb =
            kill.map_or(report.and_then(|it| it.suggested_mb()), |_| advice.suggested_mb);
        let has_no_cure = |kill: &Kill| {
            advice.more_memory_helps == Some(false)
                || advice.cause == Some(Cause::StepLimit)
                || kill.note.as_ref().is_some_and(|it| it.more_memory_helps == Some(true))
        };
        let cure = match suggested_mb {
            Some(mb) => Cure::Advised(kb(mb)),
            None if kill.is_some_and(has_no_cure) => Cure::None,
            None if report.is_some_and(|it| it.is_at_the_ceiling()) => Cure::None,
            None => Cure::Blind,
        };
        Some(Evidence::Short { had_kb: kb(had_mb), cure })
    }

    fn told_mb(&self) -> Option<u64> {
        self.peak_mb().and(self.report.enough_mb())
    }

    /// The output's size, unless an earlier run speaks against it.
    pub fn enough_mb(&self) -> Option<u64> {
        let size = || self.need().size_per_node().map(|it| it.total_kb / 1024);
        self.told_mb().filter(|_| self.is_done()).and_then(|_| size())
    }
}
