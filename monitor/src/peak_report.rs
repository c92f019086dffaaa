//! At the step's end: the job's peak, for its user, the user's history and the site's file.

use crate::own_output::OwnOutput;
use crate::sampling::Sampling;
use crate::{as_user, sizing, step_notes};
use jiff::Timestamp;
use oomparse::cgroup::Version;
use oomreport::{Coverage, EarlierRun, EndedRun, Ending, Line, PeakRecord};
use oomwatch::cgroups::{Attributes, Mark, StepCgroups};
use oomwatch::config::Config;
use oomwatch::context::Context;
use oomwatch::enrich::Enricher;
use oomwatch::request::PeakScope;
use oomwatch::sinks::Recorder;
use oomwatch::sizing::MeasuredRun;
use oomwatch::threads::{WithoutThread, Worker};
use std::os::fd::BorrowedFd;
use std::time::Instant;

struct Measured {
    run: EndedRun,
    is_told: bool,
    /// It is told only because it is a retry that succeeded.
    is_unasked: bool,
    record: PeakRecord,
    is_recorded: bool,
    is_learnt: bool,
    has_an_output_file: bool,
}

pub struct PeakReport {
    recorder: Option<Recorder>,
    started: Instant,
    has_an_extern_step: bool,
    output: Option<OwnOutput>,
    is_concluded: bool,
    measured: Option<Measured>,
    pub for_the_history: Option<Box<MeasuredRun>>,
    /// Gives how Slurm ended the job, and what the run before had.
    output_check: Worker<(Option<Ending>, Option<u64>)>,
}

impl PeakReport {
    pub fn new(config: &Config) -> Self {
        Self {
            recorder: config.peaks.clone().map(Recorder::new),
            started: Instant::now(),
            has_an_extern_step: false,
            output: None,
            is_concluded: false,
            measured: None,
            for_the_history: None,
            output_check: Worker::new("oom-peak"),
        }
    }

    /// Call it when the cgroups are known. Returns whether the peak may be needed.
    pub fn prepare(&mut self, context: &Context, stderr: Option<BorrowedFd<'_>>) -> bool {
        let step = &context.step;
        if let Some(cgroups) =
            context.cgroups.as_ref().filter(|_| self.recorder.is_some() && !step.is_extern())
        {
            if step.is_batch() {
                step_notes::leave_mark(context, Mark::BatchRecordsPeak);
            } else if cgroups.sibling("batch").is_some() {
                self.recorder = None;
            } else if cgroups.sibling("extern").is_some() {
                self.has_an_extern_step = true;
                step_notes::leave_labels(context);
            }
        }
        let is_wanted = self.recorder.is_some()
            || context.tells_peak()
            || context.learns_a_size()
            || (step.is_batch() && context.retries() > 0);
        if is_wanted && (step.is_batch() || step.is_extern()) {
            step_notes::leave_mark(context, Mark::WantsPeak);
            self.output = stderr.and_then(|it| OwnOutput::new(it, step.job));
        }
        is_wanted
    }

    /// Takes the last sample, once.
    pub fn conclude(&mut self, sampling: &mut Sampling, context: &Context, has_succeeded: bool) {
        let Context { step, request, cgroups: Some(cgroups), .. } = context else { return };
        if std::mem::replace(&mut self.is_concluded, true) {
            return;
        }
        if step_notes::is_wanted(context) {
            step_notes::leave_workload(context, &sampling.sampler.final_workload());
            let mark = if has_succeeded { Mark::StepSucceeded } else { Mark::StepFailed };
            step_notes::leave_mark(context, mark);
        }
        let retried_run = request.restarts.filter(|&it| it > 0 && context.retries() > 0);
        let is_unasked = !context.tells_peak()
            && step.is_batch()
            && retried_run.is_some()
            && request.options.peak != Some(false);
        let is_told = context.tells_peak() || is_unasked;
        let is_recorded = self.recorder.is_some() && self.has_the_line(context, cgroups);
        let is_learnt = context.learns_a_size();
        if !is_told && !is_recorded && !is_learnt {
            return;
        }
        sampling.sampler.final_workload();
        let other_steps = (!step.is_srun()).then(|| step_notes::workload(context));
        let Some(measurement) = sampling.sampler.measurement(other_steps.unwrap_or_default())
        else {
            return;
        };
        let kills = step_notes::kills(context);
        let was_slowed_down =
            sampling.was_slowed_down || step_notes::has_mark(context, Mark::StepSlowedDown);
        let ending = match has_succeeded {
            _ if kills > Some(0) => Ending::LostAProcess,
            _ if was_slowed_down => Ending::SlowedDown,
            false => Ending::Failed,
            true if !step.is_srun() && step_notes::has_mark(context, Mark::StepFailed) => {
                Ending::StepFailed
            }
            true => Ending::Succeeded,
        };
        let is_whole = !step.is_srun() || request.peak_scope == Some(PeakScope::WholeJob);
        let run = EndedRun {
            job: sampling.job_memory(0, context),
            measurement,
            ending,
            coverage: if is_whole { Coverage::WholeJob } else { Coverage::OneStep },
            other_nodes: request.node_count.unwrap_or(1).saturating_sub(1),
            earlier_run: retried_run.map(|_| EarlierRun::Unknown),
        };
        let record = PeakRecord {
            run_time_s: Some(self.started.elapsed().as_secs()),
            succeeded: match ending {
                // The extern step has no tasks of its own.
                Ending::Succeeded if step.is_extern() => {
                    step_notes::has_mark(context, Mark::StepSucceeded).then_some(true)
                }
                Ending::SlowedDown => Some(has_succeeded),
                _ => Some(ending == Ending::Succeeded),
            },
            kills,
            slowed_down: Some(was_slowed_down),
            ..record(&run, context)
        };
        let has_an_output_file = self.output.is_some();
        self.measured = Some(Measured {
            run,
            is_told,
            is_unasked,
            record,
            is_recorded,
            is_learnt,
            has_an_output_file,
        });
        if let Some(output) = self.output.take() {
            let (uid, groups) = (step.uid, request.groups.clone());
            let read = move || {
                (output.ending_by_slurm(), retried_run.and_then(|run| output.requeued_at_kb(run)))
            };
            let check = move || as_user::on_files(uid, &groups, || Ok(read())).unwrap_or_default();
            self.output_check.start(check, WithoutThread::GiveUp);
        }
    }

    /// The extern step starts first, and learns only later that a batch step writes the line.
    pub fn is_left_to_the_batch_step(Context { step, cgroups, .. }: &Context) -> bool {
        let has_claimed =
            |it: &StepCgroups| it.hierarchy.has_mark(it.job(), Mark::BatchRecordsPeak);
        step.is_extern() && cgroups.as_ref().is_some_and(has_claimed)
    }

    /// A node's line in the file comes from the step that lasts longest: the batch step, or else the extern step.
    fn has_the_line(&self, context: &Context, cgroups: &StepCgroups) -> bool {
        // The extern step's only hook at its end is `exit`. Elsewhere the job's cgroup is gone by then.
        let extern_sees_the_end =
            cgroups.hierarchy.version == Version::V2 && context.site.tracks_by_cgroup;
        if context.step.is_extern() {
            extern_sees_the_end && !Self::is_left_to_the_batch_step(context)
        } else {
            !(self.has_an_extern_step && extern_sees_the_end)
        }
    }

    /// Starts the file's write, and returns the user's lines, when they are ready.
    pub fn advance(&mut self) -> Vec<Line> {
        let (by_slurm, earlier_kb) = self.output_check.take_result().unwrap_or_default();
        let mut lines = Vec::new();
        if let Some(Measured {
            mut run,
            is_told,
            is_unasked,
            mut record,
            is_recorded,
            is_learnt,
            has_an_output_file,
        }) = self.measured.take_if(|_| !self.output_check.is_busy())
        {
            if !matches!(run.ending, Ending::LostAProcess | Ending::SlowedDown) {
                run.ending = by_slurm.unwrap_or(run.ending);
            }
            run.earlier_run = earlier_kb.map(EarlierRun::WasShortAt).or(run.earlier_run);
            record.succeeded = record.succeeded.map(|it| it && by_slurm.is_none());
            self.for_the_history =
                is_learnt.then(|| sizing::measured(&run, &record, !has_an_output_file).into());
            if let Some(recorder) = self.recorder.as_mut().filter(|_| is_recorded) {
                recorder.add(
                    |out| record.write_json(out),
                    |out| PeakRecord { name: None, ..record.clone() }.write_json(out),
                );
            }
            if is_told && (!is_unasked || run.ending == Ending::Succeeded) {
                lines = run.lines();
            }
        }
        self.recorder.iter_mut().for_each(|recorder| recorder.advance(WithoutThread::RunHere));
        lines
    }

    pub fn has_lines_to_come(&self) -> bool {
        self.measured.is_some()
    }

    pub fn completion_fd(&self) -> Option<BorrowedFd<'_>> {
        self.output_check.completion_fd().or(self.recorder.as_ref()?.completion_fd())
    }

    pub fn close(&mut self) {
        self.recorder.take().into_iter().for_each(Recorder::close);
    }
}

fn record(run: &EndedRun, context: &Context) -> PeakRecord {
    let Context { step, request, .. } = context;
    let left_by_a_step = step.is_extern().then(|| step_notes::labels(context)).flatten();
    let [account, partition, name] = left_by_a_step.unwrap_or(step_notes::own_labels(context));
    let (array_job, array_task) = Enricher::new(context).array_element().unzip();
    PeakRecord {
        node: step.node.clone(),
        job: step.job,
        array_job,
        array_task,
        uid: step.uid,
        account,
        partition,
        name,
        step: (!step.is_batch() && !step.is_extern()).then(|| step.name.clone()),
        restarts: request.restarts,
        ..PeakRecord::of(run, Timestamp::now())
    }
}
