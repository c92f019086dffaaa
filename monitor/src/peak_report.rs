//! At the step's end: the job's peak, for its user and for the site's file.

use crate::as_user;
use crate::sampling::Sampling;
use jiff::Timestamp;
use oomparse::cgroup::Version;
use oomreport::{Doubt, Line, Peak, PeakRecord, Victim};
use oomwatch::cgroups::{Mark, StepCgroups};
use oomwatch::config::Config;
use oomwatch::context::Context;
use oomwatch::request::PeakScope;
use oomwatch::sinks::Recorder;
use oomwatch::threads::{WithoutThread, Worker};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Instant;

/// Where an `srun` step leaves the job's account, partition and name for the extern step, which has no environment.
const LABELS: &str = "labels";
/// Slurm's line about a cancel is looked for in so much of the output's end.
const TAIL_BYTES: u64 = 64 << 10;

type Labels = [Option<String>; 3];

struct Measured {
    peak: Peak,
    job: Victim,
    doubt: Option<Doubt>,
    is_told: bool,
    record: Option<PeakRecord>,
}

pub struct PeakReport {
    recorder: Option<Recorder>,
    started: Instant,
    has_an_extern_step: bool,
    /// The batch step's stderr, and how long it was at the start.
    output: Option<(String, u64)>,
    is_concluded: bool,
    measured: Option<Measured>,
    cancel_check: Worker<bool>,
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
            cancel_check: Worker::new("oom-peak"),
        }
    }

    /// Call it when the cgroups are known. Returns whether the peak may be needed.
    pub fn prepare(&mut self, context: &Context, stderr: Option<BorrowedFd<'_>>) -> bool {
        let Context { step, request, .. } = context;
        if let Some(cgroups) =
            context.cgroups.as_ref().filter(|_| self.recorder.is_some() && !step.is_extern())
        {
            if step.is_batch() {
                cgroups.hierarchy.claim(cgroups.job(), Mark::BatchRecordsPeak);
            } else if cgroups.sibling("batch").is_some() {
                self.recorder = None;
            } else if cgroups.sibling("extern").is_some() {
                self.has_an_extern_step = true;
                let labels =
                    serde_json::to_vec(&[&request.account, &request.partition, &request.job_name]);
                cgroups.hierarchy.post(cgroups.job(), LABELS, "job", &labels.unwrap_or_default());
            }
        }
        let is_wanted = self.recorder.is_some()
            || context.tells_peak()
            || (step.is_batch() && context.retries() > 0);
        let file = stderr
            .filter(|_| is_wanted && step.is_batch())
            .and_then(|it| Some((it, nix::sys::stat::fstat(it).ok()?)));
        let file = file.filter(|(_, stat)| stat.st_mode & libc::S_IFMT == libc::S_IFREG);
        self.output = file.map(|(it, stat)| {
            (format!("/proc/self/fd/{}", it.as_raw_fd()), stat.st_size.cast_unsigned())
        });
        is_wanted
    }

    /// Takes the last sample, once.
    pub fn conclude(&mut self, sampling: &mut Sampling, context: &Context, has_succeeded: bool) {
        let Context { step, request, cgroups: Some(cgroups), .. } = context else { return };
        let is_retried = step.is_batch()
            && context.retries() > 0
            && request.restarts > Some(0)
            && request.options.peak != Some(false);
        let is_told = context.tells_peak() || (is_retried && has_succeeded);
        let is_recorded = self.recorder.is_some() && self.has_the_line(context, cgroups);
        if std::mem::replace(&mut self.is_concluded, true) || !(is_told || is_recorded) {
            return;
        }
        let Some(peak) = sampling.sampler.final_peak() else { return };
        let (job, kills) =
            (sampling.forecast(0, context), cgroups.hierarchy.kills(cgroups.job()).ok());
        let was_short = kills > Some(0)
            || sampling.was_slowed_down
            || cgroups.hierarchy.has_mark(cgroups.job(), Mark::ToldOfSlowdown);
        let doubt = match request.node_count.unwrap_or(1).saturating_sub(1) {
            _ if !has_succeeded || was_short => Some(Doubt::Unfinished),
            others @ 1.. => Some(Doubt::OtherNodes(others)),
            0 if !step.is_batch() && request.peak_scope != Some(PeakScope::WholeJob) => {
                Some(Doubt::OtherSteps)
            }
            0 => None,
        };
        let record = is_recorded.then(|| PeakRecord {
            run_time_s: Some(self.started.elapsed().as_secs()),
            succeeded: (!step.is_extern()).then_some(has_succeeded),
            kills,
            ..record(peak, &job, context, cgroups)
        });
        self.measured = Some(Measured { peak, job, doubt, is_told, record });
        if let Some((path, start)) = self.output.take().filter(|_| has_succeeded) {
            let (uid, groups, job) = (step.uid, request.groups.clone(), step.job);
            let check = move || {
                as_user::on_files(uid, &groups, || was_cancelled(&path, start, job))
                    .unwrap_or(false)
            };
            self.cancel_check.start(check, WithoutThread::GiveUp);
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
        let was_cancelled = self.cancel_check.take_result() == Some(true);
        let mut lines = Vec::new();
        if let Some(Measured { peak, job, doubt, is_told, record }) =
            self.measured.take_if(|_| !self.cancel_check.is_busy())
        {
            if let Some((recorder, mut record)) = self.recorder.as_mut().zip(record) {
                record.succeeded = record.succeeded.map(|it| it && !was_cancelled);
                recorder.add(
                    |out| record.write_json(out),
                    |out| PeakRecord { name: None, ..record.clone() }.write_json(out),
                );
            }
            if is_told {
                lines =
                    peak.lines(&job, if was_cancelled { Some(Doubt::Unfinished) } else { doubt });
            }
        }
        self.recorder.iter_mut().for_each(|recorder| recorder.advance(WithoutThread::RunHere));
        lines
    }

    pub fn has_lines_to_come(&self) -> bool {
        self.measured.is_some()
    }

    pub fn completion_fd(&self) -> Option<BorrowedFd<'_>> {
        self.cancel_check.completion_fd().or(self.recorder.as_ref()?.completion_fd())
    }

    pub fn close(&mut self) {
        self.recorder.take().into_iter().for_each(Recorder::close);
    }
}

fn record(
    peak: Peak,
    job: &Victim,
    Context { step, request, .. }: &Context,
    cgroups: &StepCgroups,
) -> PeakRecord {
    let left_by_a_step = || {
        serde_json::from_slice::<Labels>(
            cgroups.hierarchy.messages(cgroups.job(), LABELS)?.first()?,
        )
        .ok()
    };
    let own = [&request.account, &request.partition, &request.job_name].map(Option::clone);
    let [account, partition, name] = step.is_extern().then(left_by_a_step).flatten().unwrap_or(own);
    PeakRecord {
        schema: 1,
        time: Timestamp::from_second(Timestamp::now().as_second()).ok(),
        node: step.node.clone(),
        job: step.job,
        array_job: job.record.array_job,
        array_task: job.record.array_task,
        uid: step.uid,
        account,
        partition,
        name,
        step: (!step.is_batch() && !step.is_extern()).then(|| step.name.clone()),
        restarts: request.restarts,
        allocated_kb: job.facts.allocated_kb,
        limit_kb: job.record.limit_kb,
        least_kb: Some(peak.least_kb),
        peak_kb: peak.most_kb,
        ..PeakRecord::default()
    }
}

/// A script can trap SIGTERM and end with 0. On the node, only slurmstepd's own line in the output shows the cancel.
fn was_cancelled(path: &str, start: u64, job: u32) -> io::Result<bool> {
    let (mut file, mut tail) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES).max(start)))?;
    file.take(TAIL_BYTES).read_to_end(&mut tail)?;
    Ok(String::from_utf8_lossy(&tail).contains(&format!("*** JOB {job} ON ")))
}
