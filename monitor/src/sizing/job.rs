//! A job with a key: the size of its retry, and its line in the history.

use super::{Errand, History, Key, Series, array};
use crate::as_user;
use crate::retry::{Resize, Session, Tried, Wish};
use oomreport::{
    EndedRun, Ending, HistoryRecord, Line, MemoryOption, Outcome, PeakRecord, StoredEnd,
};
use oomslurm::queue::Job;
use oomwatch::context::Context;
use oomwatch::enrich::Enricher;
use oomwatch::handoff::{Handoff, Script};
use oomwatch::sizing::{MeasuredRun, SizePlan};
use oomwatch::timing::{BRIEF_HISTORY, HISTORY_LIMIT};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

/// A lowered job is retried also after so many requeues, of whatever cause.
const MOST_FREE_RETRIES: u32 = 20;

pub struct SizedJob {
    plan: SizePlan,
    history: History,
    /// The `--default` of `oom-detect size`, where that stands for the request.
    default_kb: Option<u64>,
    /// All that is known of the run before its end.
    record: PeakRecord,
    option: Option<MemoryOption>,
    groups: Vec<u32>,
}

#[derive(Clone, Copy)]
pub struct JobEnd<'a> {
    /// `None` if the monitor was lost.
    pub run: Option<&'a MeasuredRun>,
    /// By its exit status.
    pub has_succeeded: bool,
    pub handoff: Option<&'a Handoff>,
    pub retry: Option<&'a Tried>,
}

pub fn measured(run: &EndedRun, record: &PeakRecord, may_be_cancelled: bool) -> MeasuredRun {
    let was_short =
        matches!(run.ending, Ending::LostAProcess | Ending::SlowedDown | Ending::RanOut);
    MeasuredRun {
        record: PeakRecord { name: None, account: None, partition: None, ..record.clone() },
        ending: run.ending,
        may_be_cancelled,
        shortage: was_short.then(|| Handoff::of_a_shortage(&run.job, Script::WentOn)),
    }
}

impl SizedJob {
    pub fn of_the_plugin(context: &Context) -> Option<Self> {
        let plan = context.request.plan.clone().filter(|_| context.learns_a_size())?;
        let job = Self::new(plan, None, Some(context))?;
        Some(Self { groups: context.request.groups.clone(), ..job })
    }

    /// For the user of this process, unless the context names another.
    pub fn new(plan: SizePlan, default_kb: Option<u64>, context: Option<&Context>) -> Option<Self> {
        let key = Key::new(&plan.key).ok()?;
        let mut record = PeakRecord {
            schema: 1,
            uid: nix::unistd::getuid().as_raw(),
            name: Some(plan.key.clone()),
            ..PeakRecord::default()
        };
        if let Some(context @ Context { step, request, .. }) = context {
            (record.array_job, record.array_task) = Enricher::new(context).array_element().unzip();
            (record.job, record.uid, record.node) = (step.job, step.uid, step.node.clone());
            (record.restarts, record.allocated_kb) = (request.restarts, step.allocated_kb);
            (record.account, record.partition) =
                (request.account.clone(), request.partition.clone());
        }
        Some(Self {
            history: History::new(Path::new(&plan.folder), &key),
            option: context.and_then(|it| it.request.option),
            groups: vec![nix::unistd::getgid().as_raw()],
            plan,
            default_kb,
            record,
        })
    }

    /// For a job that cannot be retried, and so must not lower the other elements.
    pub fn without_its_array(self) -> Self {
        Self { option: None, ..self }
    }

    pub fn is_lowered(&self) -> bool {
        self.record.allocated_kb.is_some_and(|kb| self.plan.is_lowered(self.option, kb))
    }

    /// A job that names no size shows the site's default in its first run.
    fn request(&self) -> (Option<MemoryOption>, Option<u64>) {
        match (self.plan.request, self.record.allocated_kb) {
            (Some(own), Some(kb)) => (Some(own), self.plan.request_kb(self.option, kb)),
            (None, kb) if self.record.restarts.unwrap_or(0) == 0 => (self.option, kb),
            (own, _) => (own, self.plan.request_kb),
        }
    }

    fn errand<T: Send + 'static>(
        &self,
        work: impl FnOnce(&History) -> io::Result<T> + Send + 'static,
    ) -> Errand<T> {
        let (history, uid, groups) = (self.history.clone(), self.record.uid, self.groups.clone());
        Errand::start(move || as_user::on_files(uid, &groups, || work(&history)))
    }

    fn series(&self, records: &[HistoryRecord]) -> Series {
        Series::new(records, &self.plan.series, self.default_kb)
    }

    /// Below the user's request, any shortage is ours to cure, and its retry is free.
    pub fn prepare_the_retry(&self, job: &Job, handoff: &mut Handoff, wish: &mut Wish) {
        let sizes =
            self.record.allocated_kb.zip(self.request().1).filter(|_| self.plan.may_be_lowered);
        let Some((had_kb, request_kb)) = sizes else { return };
        let series =
            self.series(&self.errand(History::read).wait(HISTORY_LIMIT).unwrap_or_default());
        if had_kb >= request_kb {
            let lowered = series
                .runs()
                .iter()
                .filter(|it| it.job == self.record.job && it.was_lowered)
                .count() as u32;
            // The history can lack runs. A job that has just its request has had no retry of its own.
            wish.free_retries =
                if had_kb == request_kb { job.restarts.min(MOST_FREE_RETRIES) } else { lowered };
            return;
        }
        let learner = series.learner(request_kb, self.plan.input_kb);
        let step_kb = learner.retry_size(had_kb, job.restarts);
        let is_plain = handoff.more_memory_helps == Some(true) && !handoff.is_steps_limit;
        let next_kb = match handoff.suggested_kb.filter(|_| is_plain) {
            // The report has seen more than a blind guess would give, or has measured the files that did not fit.
            Some(kb) if kb > 3 * had_kb || handoff.script == Script::EndedForASlowdown => {
                learner.rounded(kb).clamp(step_kb, request_kb)
            }
            Some(_) => step_kb,
            None => request_kb,
        };
        (handoff.allocated_kb, handoff.suggested_kb) = (Some(had_kb), Some(next_kb));
        (handoff.more_memory_helps, handoff.is_steps_limit) = (Some(true), false);
        wish.free_retries = MOST_FREE_RETRIES;
    }

    /// Lets the step go as early as it can, and waits `patience` for the history.
    pub fn conclude(
        &self,
        session: Option<&Session>,
        end: JobEnd<'_>,
        patience: Duration,
        say: &dyn Fn(Line),
    ) {
        let Some(record) = self.record(session, end) else { return };
        let is_lost = record.run().is_lost();
        if is_lost {
            let sizes = record.peak.allocated_kb.zip(record.request_kb);
            sizes.into_iter().for_each(|(had_kb, request_kb)| {
                say(Line::was_lowered(had_kb, request_kb, &self.plan.key))
            });
        }
        let array = record.peak.array_job.filter(|_| self.plan.may_be_lowered);
        let request_kb = record.request_kb;
        let errand = self.errand(move |history| {
            let all = history.add(&record)?;
            let claim = array.and_then(|_| array::claim_for(&record, &all));
            Ok(claim.is_some_and(|name| history.claim(&name)).then_some(all))
        });
        let added = match errand.wait(if array.is_some() || is_lost {
            BRIEF_HISTORY
        } else {
            Duration::ZERO
        }) {
            Err(error) if error.kind() == ErrorKind::TimedOut => {
                session.iter().for_each(|it| it.hold.release());
                errand.wait(patience)
            }
            result => result,
        };
        let resize_the_array = |all: Vec<HistoryRecord>| {
            let learnt = self.series(&all).learner(request_kb?, self.plan.input_kb).size();
            array::resize(
                session?,
                array?,
                self.option.zip(self.record.allocated_kb)?,
                request_kb?,
                learnt,
                &self.plan.key,
            )
        };
        match added {
            Ok(claimed) => claimed.and_then(resize_the_array).into_iter().for_each(say),
            Err(error) => say(Line::note(format!(
                "--oom-size cannot learn from this run: {}.",
                self.history.cannot("written", &error)
            ))),
        }
    }

    /// `None` for a success that nobody has measured.
    fn record(&self, session: Option<&Session>, end: JobEnd<'_>) -> Option<HistoryRecord> {
        let (stored_end, next_kb) = self.judge(session, end)?;
        let own = self.record.clone();
        let peak = end.run.map_or(own.clone(), |MeasuredRun { record, .. }| PeakRecord {
            time: record.time,
            node: record.node.clone(),
            run_time_s: record.run_time_s,
            kills: record.kills,
            limit_kb: record.limit_kb,
            least_kb: record.least_kb,
            peak_kb: record.peak_kb,
            files_kb: record.files_kb,
            spare_kb: record.spare_kb,
            slowed_down: record.slowed_down,
            ..own
        });
        let (request, request_kb) = self.request();
        Some(HistoryRecord {
            peak: PeakRecord { succeeded: Some(stored_end == StoredEnd::Succeeded), ..peak },
            id: History::new_id(),
            series: self.plan.series.clone(),
            request: request.map(|it| it.to_string()),
            request_kb,
            default_kb: self.default_kb,
            input_kb: self.plan.input_kb,
            lowered: self.is_lowered(),
            end: stored_end,
            next_kb,
        })
    }

    /// How the run has ended, and the size that it can have next.
    fn judge(
        &self,
        session: Option<&Session>,
        end: JobEnd<'_>,
    ) -> Option<(StoredEnd, Option<u64>)> {
        let in_total = |it: Resize, new: MemoryOption| {
            self.record.allocated_kb?.checked_mul(new.mb())?.checked_div(it.old.mb())
        };
        match end.retry {
            Some(&Tried { outcome: Outcome::Requeued(new), resize, .. }) => {
                return Some((StoredEnd::Requeued, resize.and_then(|it| in_total(it, new))));
            }
            Some(Tried { outcome: Outcome::OldSize, .. }) => {
                return Some((StoredEnd::Requeued, None));
            }
            Some(Tried { outcome: Outcome::Ended, handoff, .. }) if !handoff.is_kill() => {
                return Some((StoredEnd::Cancelled, None));
            }
            _ => {}
        }
        let seen = end.retry.map(|it| &it.handoff).or(end.handoff.filter(|it| it.is_kill()));
        if let Some(shortage) = seen.or(end.run.and_then(|it| it.shortage.as_ref())) {
            let allowed = |session: &Session| {
                session.hold.release();
                let resize = Resize::choose(session, &session.ask()?, shortage).ok()?;
                in_total(resize, resize.new)
            };
            return Some(
                match shortage.more_memory_helps == Some(true) && !shortage.is_steps_limit {
                    _ if self.is_lowered() => {
                        (StoredEnd::Short, shortage.suggested_kb.min(self.request().1))
                    }
                    true => (StoredEnd::Short, session.map_or(shortage.suggested_kb, allowed)),
                    false => (StoredEnd::Failed, None),
                },
            );
        }
        let ending = end.run.map(|run| {
            let job = session
                .filter(|_| run.may_be_cancelled)
                .and_then(|it| it.ask().filter(|job| !job.runs_on(it.node)));
            job.map_or(run.ending, |job| {
                if job.reason == "TimeLimit" { Ending::TimedOut } else { Ending::Cancelled }
            })
        });
        let stored_end = match ending {
            Some(Ending::Cancelled) => StoredEnd::Cancelled,
            Some(Ending::Succeeded) => StoredEnd::Succeeded,
            None if end.has_succeeded => return None,
            _ => StoredEnd::Failed,
        };
        Some((stored_end, None))
    }
}
