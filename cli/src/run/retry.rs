//! `--retry`: the batch step's own process requeues its job, before it ends.

use super::place::Place;
use super::say;
use oom_detect_monitor::own_output::OwnOutput;
use oom_detect_monitor::retry::{
    self, ArrayShape, Attempt, Hold, Outputs, Pace, Session, Tried, Wish,
};
use oom_detect_monitor::sizing::SizedJob;
use oomreport::{Coverage, Line, Outcome};
use oomslurm::conf::Conf;
use oomslurm::queue::{Job, NamedJob};
use oomslurm::{Client, Programs, User};
use oomwatch::context::Context;
use oomwatch::handoff::Handoff;
use oomwatch::log::{self, LogEntry};
use oomwatch::options::Options;
use oomwatch::timing::{COMMAND_LIMIT, HOLD_LIMIT};
use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

const HOW_TO_RETRY: &str = "it is not the batch script's own process. Start the script with \
    `#!/usr/bin/env -S oom-detect run --retry=always bash`, or put `exec` before oom-detect in its last line";

/// The job counts as running for as long as we do. After a requeue, Slurm leaves us its `KillWait`.
struct Alive(Cell<bool>);

impl Hold for Alive {
    fn is_on(&self) -> bool {
        self.0.get()
    }

    fn release(&self) {
        self.0.set(false);
    }

    fn can_follow(&self) -> bool {
        self.is_on()
    }
}

/// These sentences name the plugin's options.
pub fn say_as_run(lines: impl IntoIterator<Item = Line>) {
    say(lines.into_iter().map(|mut line| {
        line.text = line
            .text
            .replace("--oom-size had", "`oom-detect size` had")
            .replace("--oom-retry", "--retry")
            .replace("--oom-size", "--size");
        line
    }));
}

/// Says what the user must know at the start. Returns whether the job can be retried.
pub fn prepare(place: &Place) -> bool {
    let reason = match &place.slurm {
        None => "it runs in no cgroup of a Slurm job",
        Some(_) if place.coverage != Coverage::WholeJob => HOW_TO_RETRY,
        Some(context) if context.request.component.is_some() => {
            "it does not work for heterogeneous jobs"
        }
        Some(Context { step, request, .. }) => {
            if let Some(before) = request.restarts.filter(|&count| count > 0) {
                let kept =
                    OwnOutput::new(io::stderr().as_fd(), step.job).and_then(|it| it.kept(before));
                let name =
                    kept.as_ref().and_then(|it| it.file_name()).map(|it| it.as_encoded_bytes());
                say_as_run(Line::runs_again(before + 1, step.allocated_kb, name));
            }
            return true;
        }
    };
    say_as_run([Line::no_retry(reason)]);
    false
}

/// Gives `work` Slurm's commands, for as long as we can keep the job running.
pub fn with_slurm<T>(Context { step, .. }: &Context, work: impl FnOnce(&Session) -> T) -> T {
    let slurm = Programs::on_the_path(COMMAND_LIMIT);
    let (hold, pace) = (Alive(Cell::new(true)), Pace { patience: HOLD_LIMIT, ..Pace::REAL });
    let read_conf = || Conf::of_controller(&slurm).unwrap_or_default();
    let owner = User { uid: step.uid, gid: nix::unistd::getgid().as_raw() };
    work(&Session::new(&slurm, &read_conf, &hold, pace, (step.job, &step.node), owner))
}

pub fn attempt(
    session: &Session,
    context: &Context,
    options: Options,
    mut handoff: Handoff,
    sized: Option<&SizedJob>,
) -> Tried {
    let (Context { step, request, .. }, owner) = (context, session.owner);
    let mut wish = Wish {
        retries: options.retries,
        always: options.retries_always,
        warning_signal: options.warning.and_then(|it| it.signal()),
        free_retries: 0,
    };
    let job = session.ask_while_held();
    sized
        .zip(job.as_ref())
        .into_iter()
        .for_each(|(sized, job)| sized.prepare_the_retry(job, &mut handoff, &mut wish));
    let (outcome, resize) = job.as_ref().map_or((Outcome::Failed, None), |job| {
        let appends = request.appends.unwrap_or_else(|| session.conf().is_on("JobFileAppend"));
        let files = if appends { Some(Vec::new()) } else { output_files(session.slurm, job) };
        let outputs = Outputs { files, uid: owner.uid, groups: vec![owner.gid] };
        Attempt { session, wish, handoff: &handoff, job, on_progress: &|_, _| {} }.run(&outputs)
    });
    let run = request.restarts.unwrap_or(0) + 1;
    let had_kb = step.allocated_kb.filter(|_| outcome.runs_again());
    let mut lines = Vec::from_iter(had_kb.map(|kb| Line::was_too_little(run, kb)));
    if handoff.is_kill() || outcome != Outcome::Ended {
        lines.push(Line::note(outcome.sentence()));
    }
    if matches!(
        outcome,
        Outcome::Failed | Outcome::OutputAtRisk | Outcome::Refused | Outcome::OldSize
    ) {
        lines.extend(last_error());
    }
    say_as_run(lines);
    if let (Outcome::Requeued(_), Some(resize), Some(job), Some(shape)) =
        (outcome, resize, &job, ArrayShape::of(request))
    {
        say_as_run(retry::let_the_array_learn(session, shape, job, resize));
    }
    Tried { handoff, outcome, resize }
}

/// The script can have redirected its own descriptors, so Slurm is asked which files the next run would empty.
fn output_files(slurm: &dyn Client, job: &Job) -> Option<Vec<File>> {
    let jobs = retry::logged(NamedJob::all(slurm, &job.id))?;
    let output = jobs.into_iter().find(|it| it.output.raw_id == job.raw_id)?.output;
    let output =
        oomslurm::output::Output { node: super::place::variable("SLURMD_NODENAME")?, ..output };
    let files = [output.stdout_file(), output.stderr_file()].map(oomslurm::output::resolved);
    let regular = files.into_iter().filter(|it| !it.metadata().is_ok_and(|it| !it.is_file()));
    regular.map(|path| File::open(path).ok()).collect()
}

/// The plugin would leave that in slurmd's log.
fn last_error() -> Option<Line> {
    let mut last = None;
    log::deliver(|entry| {
        if let LogEntry::Info { text } = entry {
            last = Some(Line::note(text.trim_start_matches(Line::PREFIX)));
        }
        true
    });
    last
}
