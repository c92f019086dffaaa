//! Where victims go. They are first added, and sent later. No sink can hold up another.

mod line_queue;
mod narration;
mod record;
mod record_file;
mod syslog;

pub use line_queue::LineQueue;
pub use narration::Narration;
pub use record::Recorder;

use crate::config::Config;
use crate::context::Context;
use crate::handoff::StepHandoff;
use crate::scanner::Found;
use crate::step::Step;
use oomreport::{Line, Narrator, Role, Victim};
use serde::{Deserialize, Serialize};
use std::time::Instant;
use syslog::Syslog;

/// What the sinks have been given, for others to go on from.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct SinkProgress {
    victims: u64,
    narrator: Narrator,
    unwritten_records: record::Batch,
    handoff: StepHandoff,
}

#[derive(Debug)]
pub struct Sinks {
    max_reports: u64,
    victims: u64,
    pub narration: Narration,
    syslog: Option<Syslog>,
    /// Its writes are for the owner to start, since they take a thread.
    pub recorder: Option<Recorder>,
    pub handoff: StepHandoff,
}

impl Sinks {
    pub fn new(config: &Config, step: &Step) -> Self {
        Self {
            max_reports: config.max_reports,
            victims: 0,
            narration: Narration::new(&step.node),
            syslog: config.do_syslog.then(|| Syslog::new(step)),
            recorder: config.record.clone().map(Recorder::new),
            handoff: StepHandoff::default(),
        }
    }

    /// Returns the user's lines. The owner writes them, since it alone knows how and when.
    pub fn add(&mut self, found: &[Found], context: &Context) -> Vec<Line> {
        let (had_victims, mut lines) = (self.has_victims(), Vec::new());
        for found in found {
            match found {
                Found::Victim { victim, .. } => lines.extend(self.add_victim(victim, context)),
                Found::KillsPerTask(shares) if self.victims < self.max_reports => {
                    lines.extend(self.narration.tell_spread(shares))
                }
                Found::KillsPerTask(_) => {}
            }
        }
        if !had_victims && self.has_victims() {
            let is_a_child = |it: &Found| matches!(it, Found::Victim { victim, .. } if victim.record.role != Some(Role::Task));
            lines.extend(stop_line(context, found.iter().any(is_a_child)));
        }
        lines
    }

    fn add_victim(&mut self, victim: &Victim, context: &Context) -> Vec<Line> {
        self.victims += 1;
        let is_in_full = self.victims <= self.max_reports;
        if let Some(syslog) = &mut self.syslog {
            if self.victims == 1 {
                syslog.add_alert();
            }
            if is_in_full {
                syslog.add_victim(&victim.record);
            }
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.add(
                |out| victim.write_json(out),
                |out| victim.without_commands().record.write_json(out),
            );
        }
        self.handoff.add_victim(victim);
        if context.step.is_extern() {
            return Vec::new();
        }
        self.narration.tell(victim, self.victims - 1, is_in_full)
    }

    pub fn victims(&self) -> u64 {
        self.victims
    }

    pub fn has_victims(&self) -> bool {
        self.victims > 0
    }

    /// Sends to syslog, and publishes the handoff for the batch step and the epilog.
    pub fn send(&mut self, context: &Context) {
        if let Some(syslog) = &mut self.syslog {
            syslog.send();
        }
        self.handoff.leave(context);
    }

    /// When `send` has more to do.
    pub fn deadline(&self) -> Option<Instant> {
        self.syslog.as_ref().and_then(Syslog::deadline)
    }

    /// Logs what has not arrived.
    pub fn close(&mut self) {
        self.syslog.take().into_iter().for_each(Syslog::close);
        self.recorder.take().into_iter().for_each(Recorder::close);
    }

    pub fn progress(&self) -> SinkProgress {
        SinkProgress {
            victims: self.victims,
            narrator: self.narration.narrator.clone(),
            unwritten_records: self.recorder.as_ref().map(Recorder::unwritten).unwrap_or_default(),
            handoff: self.handoff.clone(),
        }
    }

    pub fn resume(&mut self, progress: SinkProgress) {
        (self.victims, self.narration.narrator, self.handoff) =
            (progress.victims, progress.narrator, progress.handoff);
        if let Some(recorder) = &mut self.recorder {
            recorder.resume(progress.victims, progress.unwritten_records);
        }
    }
}

/// `None` unless there was something to stop.
fn stop_line(context: &Context, has_lost_a_child: bool) -> Option<Line> {
    let Context { step, request, running_tasks, .. } = context;
    let has_more = !running_tasks.is_empty()
        || context.has_been_stopped
        || (context.stops_as_a_group && has_lost_a_child)
        || request.has_other_nodes
        || (step.is_srun() && context.holds_the_script());
    let reason = match (request.options.action, request.options.retries) {
        (Some(_), 0) => "--oom-action=stop",
        (_, 1..) => "--oom-retry",
        (None, 0) => "this site's default. --oom-action=continue lets it go on",
    };
    let what = if step.is_batch() || context.holds_the_script() { "job" } else { "step" };
    (context.stops() && has_more).then(|| {
        Line::note(format!(
            "The {what} is stopped now, because of {reason}. Its processes get SIGKILL, so no trap or cleanup runs."
        ))
    })
}
