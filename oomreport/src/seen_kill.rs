//! The report of a kill that only a counter and the samples show.

use crate::identity::has_run;
use crate::line::joined;
use crate::suggestion::Verdict;
use crate::{Held, JobMemory, Jvms, Line, advice, cause};

pub(crate) const HOLDERS: &str = "At the last sample, ";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Certainty {
    /// The wrapped command itself has ended by SIGKILL.
    TheCommand,
    /// It was the largest process that has disappeared.
    #[default]
    Probable,
}

#[derive(Clone, Debug, Default)]
pub struct SeenVictim {
    pub pid: u32,
    pub certainty: Certainty,
    pub command: String,
    pub rank: Option<u32>,
    pub run_time_ms: Option<u64>,
    pub anon_kb: u64,
    pub tunables: Vec<String>,
    pub java_heap_kb: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whose {
    TheCommand,
    /// The command's cgroup has other processes too.
    Unclear,
    AnotherStep,
}

#[derive(Clone, Debug)]
pub struct SeenKill {
    pub node: String,
    pub whose: Whose,
    pub victim: Option<SeenVictim>,
    /// At the limit that was met, if one was.
    pub job: Option<JobMemory>,
    pub holders: Vec<Held>,
}

impl SeenKill {
    pub fn who(&self) -> Vec<Line> {
        let killed = format!("killed for memory on {}", self.node);
        let Some(victim) = &self.victim else {
            return vec![Line::note(match self.whose {
                Whose::TheCommand => {
                    format!("A process of the command was {killed}. No sample shows which.")
                }
                Whose::Unclear => {
                    format!("A process was {killed}. It may not have belonged to this command.")
                }
                Whose::AnotherStep => format!("A process in another step of the job was {killed}."),
            })];
        };
        let (subject, role) = match victim.certainty {
            Certainty::TheCommand => ("The command", "was the victim"),
            Certainty::Probable => ("A process", "was probably the victim"),
        };
        let command = has_run(&victim.command, victim.rank, victim.run_time_ms);
        vec![
            Line::note(format!("{subject} was {killed}.")),
            Line::note(format!("pid {} {role}.{command}", victim.pid)),
        ]
    }

    /// With what the victim adds.
    pub fn job(&self) -> Option<JobMemory> {
        let jvms = self
            .victim
            .as_ref()
            .and_then(|it| Some(Jvms { count: 1, heap_kb: it.java_heap_kb?, held_kb: it.anon_kb }));
        Some(JobMemory { jvms, ..self.job.clone()? })
    }

    pub fn why(&self) -> Vec<Line> {
        let Some(job) = self.job() else {
            return vec![Line::note(cause::UNKNOWN)];
        };
        let holders =
            self.holders.iter().map(Held::to_string).reduce(|list, next| list + "; " + &next);
        let holder = if job.is_steps_limit { "step" } else { "job" };
        let verdict = Verdict::at_the_limit(&job);
        let lines = [
            Some(cause::reached(&job)),
            holders.map(|list| format!("{HOLDERS}the largest were: {list}.")),
            job.growth.map(|growth| growth.describe(holder)),
            joined([
                advice::larger_request(&job, verdict, ""),
                advice::smaller_heap(&job, verdict),
                self.victim.as_ref().and_then(|it| advice::lower_options(&it.tunables)),
            ]),
        ];
        lines.into_iter().flatten().map(Line::note).collect()
    }
}
