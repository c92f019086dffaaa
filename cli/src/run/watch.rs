//! The loop of `run`: it samples, warns, reports each kill, and tells the peak.

use super::guard::{Guard, Wake};
use super::kills::Counters;
use super::place::{Place, number};
use super::relay::Relay;
use super::size::Sizing;
use super::tasks::Tasks;
use super::victim::{Blame, Judge};
use super::wrapped::Wrapped;
use super::{retry, say};
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::Signal;
use oom_detect_monitor::own_output::OwnOutput;
use oom_detect_monitor::retry::{Session, Tried, can_get_more};
use oom_detect_monitor::sizing::{self, JobEnd, SizedJob};
use oomreport::{
    Certainty, Coverage, EarlierRun, EndedRun, Ending, JobMemory, Line, PeakRecord, SeenKill, Whose,
};
use oomsample::cgroups::{self, Members};
use oomsample::{Alert, AlertKind, LinuxNode, Sampler, Scope, Settings};
use oomslurm::{Programs, control};
use oomwatch::handoff::{Handoff, Script};
use oomwatch::options::{Action, Options};
use oomwatch::signals;
use oomwatch::timing::{COMMAND_LIMIT, LAST_WRITE_LIMIT};
use std::collections::BTreeSet;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

/// The counters are read so often. An event would wake us at the very moment of the kill.
const COUNTER_PAUSE: Duration = Duration::from_millis(100);
const COUNTER_PAUSE_FOR_A_STOP: Duration = Duration::from_millis(50);
/// A victim has let go of its memory by then.
const DYING_TIME: Duration = Duration::from_millis(30);
const LONGEST_SAMPLE_PAUSE: Duration = Duration::from_secs(30);
const START_TIME: Duration = Duration::from_millis(200);
const ONE_EVENT: Duration = Duration::from_secs(2);
const MAX_REPORTS: u64 = 10;

pub struct Watch {
    place: Place,
    options: Options,
    can_retry: bool,
    started: Instant,
    /// It becomes `sized` when that is first needed.
    sizing: Option<Sizing>,
    sized: Option<SizedJob>,
    output: Option<OwnOutput>,
    tasks: Tasks,
    sampler: Sampler<LinuxNode>,
    counters: Counters,
    guard: Box<Guard>,
    judge: Judge,
    /// The guard's count at the last look at the counters.
    seen_kills: u64,
    unjudged_kills: u64,
    /// The job at the limit that it met last, unless the kills since then have had another cause.
    shortage: Option<JobMemory>,
    last_news: Option<Instant>,
    victims: u64,
    /// The worst so far.
    ending: Ending,
    handoff: Option<Handoff>,
    has_stopped: bool,
}

impl Watch {
    /// Call it before the command starts.
    pub fn new(place: Place, options: Options, sizing: Option<Sizing>, relay: &Relay) -> Self {
        let Place { hierarchy, leaf, job, .. } = &place;
        let (counters, tasks) = (Counters::new(&place), Tasks::join(&place));
        let scope = Scope {
            hierarchy: hierarchy.clone(),
            job: job.clone(),
            leaf: leaf.clone(),
            step: leaf.clone(),
            reaper: std::process::id(),
            helper: Some(relay.pid.as_raw().cast_unsigned()),
            has_only_descendants: place.is_shared,
            marks: tasks.marks(job),
        };
        let wants_peak = options.peak != Some(false) || sizing.is_some();
        let settings = Settings {
            longest_pause: LONGEST_SAMPLE_PAUSE,
            warn_percent: options.warning.map(|it| it.percent),
            reads_processes: true,
            wants_peak,
            adds_to_a_peak: false,
            joins_late: place.coverage != Coverage::WholeJob,
            shares_its_cgroup: place.is_shared,
        };
        let mut sampler = Sampler::new(LinuxNode::new(scope, wants_peak), settings);
        sampler.take_a_baseline();
        let guard = Guard::new(hierarchy, &counters.limited(), &[leaf, job]);
        let parents_cgroup = cgroups::of_process(nix::unistd::getppid()).ok();
        let is_alone = place.coverage == Coverage::WholeJob
            || (!place.is_shared
                && parents_cgroup.is_none_or(|(_, it)| !oomparse::cgroup::is_within(&it, leaf)));
        Self {
            can_retry: options.retries > 0 && retry::prepare(&place),
            output: place
                .slurm
                .as_ref()
                .and_then(|it| OwnOutput::new(io::stderr().as_fd(), it.step.job)),
            started: Instant::now(),
            sizing,
            sized: None,
            seen_kills: guard.kills(),
            judge: Judge::new(is_alone),
            unjudged_kills: 0,
            shortage: None,
            last_news: None,
            victims: 0,
            ending: Ending::Succeeded,
            handoff: None,
            has_stopped: false,
            place,
            options,
            tasks,
            sampler,
            counters,
            guard,
        }
    }

    fn sized(&mut self) -> Option<&SizedJob> {
        if let Some(sizing) = self.sizing.take() {
            self.sized = sizing.into_job(&self.place, self.can_retry);
        }
        self.sized.as_ref()
    }

    fn stops(&self) -> bool {
        let retries = if self.can_retry { self.options.retries } else { 0 };
        Options { retries, ..self.options }.action(Action::Continue) == Action::Stop
    }

    /// Returns when the command has ended, and all is said.
    pub fn follow(mut self, wrapped: &mut Wrapped) {
        self.sampler.note_task();
        let pause = if self.stops() { COUNTER_PAUSE_FOR_A_STOP } else { COUNTER_PAUSE };
        let mut shrinks_at = Some(Instant::now() + START_TIME);
        loop {
            let until_the_sample =
                self.sampler.deadline().saturating_duration_since(Instant::now());
            let time =
                if self.unjudged_kills > 0 { DYING_TIME } else { until_the_sample.min(pause) };
            if self.guard.wait(wrapped.signal_fd(), time) == Wake::Signal {
                wrapped.take_signals();
                if wrapped.has_ended() {
                    return self.conclude(wrapped);
                }
            } else if self.unjudged_kills > 0 {
                self.judge_the_kills(wrapped);
            } else if std::mem::replace(&mut self.seen_kills, self.guard.kills())
                != self.guard.kills()
            {
                self.read_the_counters(wrapped);
            } else {
                self.sample_if_due(wrapped);
                if shrinks_at.take_if(|time| *time <= Instant::now()).is_some() {
                    self.guard.shrink();
                }
            }
        }
    }

    fn sample_if_due(&mut self, wrapped: &Wrapped) {
        // Only the samples can name a victim, so none may be skipped on the way to the limit.
        if self.guard.take_growth() {
            self.sampler.note_growth();
        }
        if self.sampler.deadline() <= Instant::now() {
            for alert in self.sampler.sample() {
                self.act_on(alert, wrapped);
            }
        }
    }

    /// With the lowest limit of that gauge.
    fn job_memory(&self, gauge: usize) -> JobMemory {
        let gauge = &self.sampler.gauges[gauge];
        let limit_kb = gauge.reading.filter(|it| it.has_limit).and_then(|it| it.lowest_limit_kb());
        let mut job = self.place.job_memory(&gauge.cgroup, limit_kb);
        self.sampler.add_to_job(&mut job, gauge);
        job
    }

    fn read_the_counters(&mut self, wrapped: &Wrapped) {
        let news = self.counters.take_news();
        if news.kills + news.kills_elsewhere == 0 && news.limit.is_none() {
            return;
        }
        self.sampler.note_kill();
        self.unjudged_kills += news.kills;
        // A limit's event comes before its kill, and so can have been read with the kill before.
        let is_the_same_event =
            self.last_news.replace(Instant::now()).is_some_and(|it| it.elapsed() < ONE_EVENT);
        let earlier = self.shortage.take().filter(|_| is_the_same_event);
        let shortage = news.limit.map(|cgroup| {
            let gauge = self.sampler.gauges.iter().position(|it| it.cgroup == cgroup).unwrap_or(0);
            let mut job = self.job_memory(gauge);
            self.sampler.add_kill_to_job(&mut job, &self.sampler.gauges[gauge]);
            job
        });
        self.shortage = shortage.or(earlier);
        if news.kills + news.kills_elsewhere > 0 {
            self.ending = Ending::LostAProcess;
        } else if self.ending != Ending::LostAProcess {
            self.ending = Ending::RanOut;
        }
        // As the batch script, we answer for its srun steps too.
        if self.place.coverage == Coverage::WholeJob && news.kills == 0 {
            if news.kills_elsewhere > 0 {
                self.report(Whose::AnotherStep, None, wrapped);
            } else if let Some(job) = &self.shortage {
                self.handoff.get_or_insert(Handoff::of_a_shortage(job, Script::WentOn));
            }
        }
    }

    fn judge_the_kills(&mut self, wrapped: &Wrapped) {
        while self.unjudged_kills > 0 {
            let limit_kb = self.shortage.as_ref().and_then(|it| it.limit_kb);
            let Some(blame) =
                self.sampler.remembered().map(|all| self.judge.blame(&all, wrapped, limit_kb))
            else {
                return;
            };
            match blame {
                Blame::NotYetKnown => return,
                Blame::Ours(victim) => self.report(Whose::TheCommand, victim, wrapped),
                Blame::Unclear => self.report(Whose::Unclear, None, wrapped),
                Blame::Others => {}
            }
            self.unjudged_kills -= 1;
        }
    }

    fn report(&mut self, whose: Whose, victim: Option<oomreport::SeenVictim>, wrapped: &Wrapped) {
        let stops_now = self.stops() && whose != Whose::Unclear && !self.has_stopped;
        let left_running = if stops_now { self.stop() } else { 0 };
        let is_the_command =
            victim.as_ref().is_some_and(|it| it.certainty == Certainty::TheCommand);
        let kill = SeenKill {
            node: self.place.node.clone(),
            whose,
            victim,
            job: self.shortage.clone(),
            holders: self.sampler.last_holders(),
        };
        // An earlier kill of a child has let the command go on, whatever has happened since.
        let is_first = self.handoff.as_ref().is_none_or(|it| !it.is_kill());
        if is_first {
            let script = if is_the_command {
                Script::HeldUntil(jiff::Timestamp::MAX)
            } else {
                Script::WentOn
            };
            let unknown = Handoff { script, ..Handoff::default() };
            self.handoff =
                Some(kill.job().map_or(unknown, |job| Handoff::of_a_shortage(&job, script)));
        }
        self.victims += 1;
        let mut lines = Vec::new();
        if self.place.plugin.is_none() && self.victims <= MAX_REPORTS {
            lines = kill.who();
            lines.extend(
                self.tasks.claim_the_explanation().then(|| kill.why()).into_iter().flatten(),
            );
        }
        if left_running > 0 && wrapped.status.is_none() {
            lines.push(Line::note("The command is stopped now. Its processes get SIGKILL, so no trap or cleanup runs."));
        }
        say(lines);
    }

    /// Kills the command and its descendants, and returns how many they were.
    fn stop(&mut self) -> usize {
        self.has_stopped = true;
        let all = self.place.hierarchy.members(&self.place.leaf, Members::Processes);
        let own =
            Vec::from_iter(all.into_iter().filter(|&pid| self.sampler.node().is_a_descendant(pid)));
        let count = own.len();
        signals::kill_parents_first(own);
        count
    }

    fn act_on(&mut self, Alert { gauge, kind }: Alert, wrapped: &Wrapped) {
        let job = self.job_memory(gauge);
        if kind.is_a_slowdown() && self.ending == Ending::Succeeded {
            self.ending = Ending::SlowedDown;
        }
        let has_crossed = matches!(kind, AlertKind::NearLimit { has_crossed: true, .. });
        let signal = self.options.warning.and_then(|it| it.signal()).filter(|_| has_crossed);
        let signal = signal.filter(|&signal| self.send(signal, wrapped.pid));
        if signal.is_some() && self.handoff.as_ref().is_none_or(|it| !it.is_kill()) {
            self.handoff = Some(Handoff::of_a_warning(&job));
        }
        let ends = kind.is_a_slowdown()
            && self.handoff.is_none()
            && self.can_retry
            && self.sized().is_some_and(SizedJob::is_lowered);
        let handoff = Handoff::of_a_shortage(&job, Script::EndedForASlowdown);
        let can_be_retried =
            |context| retry::with_slurm(context, |session| can_get_more(session, &handoff));
        if ends && self.place.slurm.as_ref().is_some_and(can_be_retried) {
            self.handoff = Some(handoff);
            self.stop();
        }
        match kind {
            AlertKind::NoLimit => {
                say([Line::note("--warn has no effect, because there is no memory limit.")])
            }
            _ if kind.is_a_slowdown() && self.place.plugin.is_some() => {}
            _ => say(kind.lines(job, signal.map(|it| it.as_str()))),
        }
    }

    /// The signal would end a shell that has no trap for it. So it goes to the shell's programs that have a handler.
    fn send(&self, signal: Signal, pid: u32) -> bool {
        let Some(all) = self.sampler.remembered() else { return false };
        let is_shell = all.all().any(|(it, process)| {
            it == pid && process.command.as_ref().is_some_and(|it| it.is_shell)
        });
        let mut pids = all.topmost_handlers(signal, &BTreeSet::from([pid]), "");
        if !is_shell || (pids.is_empty() && matches!(signal, Signal::SIGTERM | Signal::SIGKILL)) {
            pids = vec![pid];
        }
        pids.iter().for_each(|&pid| signals::send(pid, signal));
        !pids.is_empty()
    }

    fn conclude(mut self, wrapped: &mut Wrapped) {
        self.guard.wait_briefly();
        let status = wrapped.collect();
        self.read_the_counters(wrapped);
        self.judge_the_kills(wrapped);
        if self.victims > MAX_REPORTS && self.place.plugin.is_none() {
            say([Line::note(format!(
                "{} processes were killed for memory on {} in all.",
                self.victims, self.place.node
            ))]);
        }
        let run = self.ended_run(status.success(), wrapped.was_interrupted);
        if self.options.peak != Some(false) && !self.place.plugin_tells_the_peak() {
            run.iter().for_each(|run| say(run.lines()));
        }
        self.sized();
        let Some(context) = &self.place.slurm else { return self.learn(None, run, None) };
        let handoff = self.handoff.clone().filter(|it| match it.script {
            _ if !self.can_retry => false,
            Script::WarnedUntil(time) => jiff::Timestamp::now() <= time && !status.success(),
            _ => !status.success() || (self.has_stopped && self.victims > 0),
        });
        retry::with_slurm(context, |session| {
            let tried = handoff
                .map(|it| retry::attempt(session, context, self.options, it, self.sized.as_ref()));
            self.learn(Some(session), run, tried.as_ref());
        });
        let has_other_tasks =
            self.place.coverage == Coverage::OneStep && number("SLURM_STEP_NUM_TASKS") > Some(1);
        if self.has_stopped && has_other_tasks {
            let _ = control::kill_step(
                &Programs::on_the_path(COMMAND_LIMIT),
                context.step.job,
                &context.step.name,
            );
        }
    }

    fn learn(&self, session: Option<&Session>, run: Option<EndedRun>, retry: Option<&Tried>) {
        let Some((sized, run)) = self.sized.as_ref().zip(run) else { return };
        let record = PeakRecord {
            run_time_s: Some(self.started.elapsed().as_secs()),
            kills: Some(self.victims.max((run.ending == Ending::LostAProcess).into())),
            slowed_down: Some(run.ending == Ending::SlowedDown),
            ..PeakRecord::of(&run, jiff::Timestamp::now())
        };
        let run = sizing::measured(&run, &record, false);
        let end = JobEnd {
            run: Some(&run),
            has_succeeded: run.ending == Ending::Succeeded,
            handoff: self.handoff.as_ref(),
            retry,
        };
        sized.conclude(session, end, LAST_WRITE_LIMIT, &|line| retry::say_as_run([line]));
    }

    /// `None` for all but the last of a step's tasks on this node.
    fn ended_run(&mut self, has_succeeded: bool, was_interrupted: bool) -> Option<EndedRun> {
        let slurm = self.place.slurm.as_ref();
        let output = &self.output;
        let ending = match self.ending {
            Ending::Succeeded if was_interrupted => {
                output.as_ref().and_then(OwnOutput::ending_by_slurm).unwrap_or(Ending::Cancelled)
            }
            Ending::Succeeded if !has_succeeded => Ending::Failed,
            ending => ending,
        };
        let (ending, of_all_tasks) = self.tasks.leave(ending, &self.sampler.final_workload())?;
        if self.options.peak == Some(false) && self.sizing.is_none() && self.sized.is_none() {
            return None;
        }
        let measurement =
            match self.place.is_shared {
                true => {
                    let usage = getrusage(UsageWho::RUSAGE_CHILDREN);
                    Some(self.sampler.measurement_of_processes(
                        usage.map_or(0, |it| it.max_rss().cast_unsigned()),
                    ))
                }
                false => self.sampler.measurement(of_all_tasks),
            };
        let run_before = slurm.and_then(|it| it.request.restarts).filter(|&count| count > 0);
        let earlier_run = run_before.map(|run| {
            let had_kb = output.as_ref().and_then(|it| it.requeued_at_kb(run));
            had_kb.map_or(EarlierRun::Unknown, EarlierRun::WasShortAt)
        });
        let nodes = slurm
            .and_then(|it| it.request.node_count)
            .filter(|_| self.place.coverage == Coverage::WholeJob);
        let nodes =
            nodes
                .or(number("SLURM_STEP_NUM_NODES")
                    .filter(|_| self.place.coverage == Coverage::OneStep));
        Some(EndedRun {
            job: self.job_memory(0),
            measurement: measurement?,
            ending,
            coverage: self.place.coverage,
            other_nodes: nodes.unwrap_or(1).saturating_sub(1),
            earlier_run,
        })
    }
}
