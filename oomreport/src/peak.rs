//! What a job held at most, and what to ask for next time.

use crate::size::exact;
use crate::span::Span;
use crate::{Advice, Cure, Evidence, Held, JobMemory, Line, MemoryOption, Need, Usage};
use serde::{Deserialize, Serialize};

pub(crate) const PEAK: &str = "Peak: ";
pub(crate) const OF_A_STEP: &str = " during this step";
pub(crate) const OF_A_COMMAND: &str = " during this command";
pub(crate) const FILES: &str = "It also used ";
pub(crate) const MOMENT: &str = "The peak came after ";
pub(crate) const NEXT_TIME: &str = "Next time, ";

/// The most that a job held on a node, with swap and without cache, lies between these.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Peak {
    pub least_kb: u64,
    pub most_kb: u64,
}

/// Why the two bounds of a peak can lie apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Blur {
    #[default]
    ShortSpike,
    Cache,
    /// The kernel keeps no peak, so even the upper bound is only likely.
    NoCounter,
    /// The figure is the sum of the sampled processes, and no bound.
    Processes,
}

/// Room that a job needs and did not fill.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Spare {
    pub writes_kb: u64,
    pub workers_kb: u64,
    pub heap_kb: u64,
}

/// All that the samples show of a run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Measurement {
    pub peak: Peak,
    pub blur: Blur,
    pub files_kb: u64,
    pub spare: Spare,
    /// When the peak came, from the start.
    pub after_ms: u64,
    /// The programs that held it, largest first. Their names can hold secrets.
    pub holders: Vec<Held>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Succeeded,
    Failed,
    /// The script succeeded, and one of its steps did not.
    StepFailed,
    Cancelled,
    TimedOut,
    LostAProcess,
    SlowedDown,
    /// The kernel could not keep it within its limit. No kill was seen.
    RanOut,
}

/// Which part of the job a peak covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    WholeJob,
    OneStep,
    OneCommand,
}

/// A run that has ended.
#[derive(Clone, Debug)]
pub struct EndedRun {
    pub job: JobMemory,
    pub measurement: Measurement,
    pub ending: Ending,
    pub coverage: Coverage,
    pub other_nodes: u32,
    pub earlier_run: Option<EarlierRun>,
}

/// The run before a retry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EarlierRun {
    WasShortAt(u64),
    Unknown,
}

/// Rounded up, so that "at most" stays true.
fn at_most(kb: u64) -> String {
    exact(kb.max(1).next_multiple_of(if kb >= 100 << 20 { 1 << 20 } else { 1 << 10 }))
}

impl Peak {
    fn is_exact(self) -> bool {
        self.most_kb <= self.least_kb + (self.least_kb / 4).max(8 << 10)
    }
}

impl Measurement {
    pub fn usage(&self) -> Usage {
        let Spare { writes_kb, workers_kb, heap_kb } = self.spare;
        let spare_kb = writes_kb.saturating_add(workers_kb.max(heap_kb));
        Usage { peak: self.peak, files_kb: self.files_kb, spare_kb }
    }

    /// What a size has room for.
    fn basis(&self) -> String {
        let Spare { writes_kb, workers_kb, heap_kb } = self.spare;
        let parts = [
            (self.files_kb > 0, "the files in use"),
            (writes_kb > 0, "room for data on its way to the disk"),
            (workers_kb > heap_kb, "room for all workers to peak together"),
            (heap_kb >= workers_kb.max(1), "room for a heap whose size follows the limit"),
        ];
        let more = parts.iter().filter(|(applies, _)| *applies);
        more.fold("the peak plus 25%".into(), |text, (_, part)| text + ", plus " + part)
    }
}

impl EndedRun {
    /// `None` if this run does not show one.
    pub fn enough(&self) -> Option<Advice> {
        let (request, usage) = (self.job.request, self.measurement.usage());
        if self.ending != Ending::Succeeded || self.other_nodes > 0 {
            return None;
        }
        let earlier = self.earlier_run.zip(request.had_kb()).map(|(run, kb)| match run {
            EarlierRun::WasShortAt(had_kb) => Evidence::Short { had_kb, cure: Cure::Advised(kb) },
            EarlierRun::Unknown => Evidence::Enough { kb, used_kb: 0 },
        });
        Need::from_iter(earlier.into_iter().chain([Evidence::Fitted(usage, request)]))
            .size(&request)
    }

    pub fn lines(&self) -> Vec<Line> {
        let files = (self.measurement.files_kb > 0).then(|| {
            Line::note(format!(
                "{FILES}about {} of files that it mapped or read repeatedly. They need memory too.",
                at_most(self.measurement.files_kb)
            ))
        });
        let lines = [Some(Line::note(self.held())), Some(self.moment()), files];
        lines.into_iter().flatten().chain([Line::note(self.advice())]).collect()
    }

    fn held(&self) -> String {
        let (job, Measurement { peak, blur, .. }) = (&self.job, &self.measurement);
        let who = job.job.as_ref().map_or("the job".into(), |id| format!("job {id}"));
        let of = job.request.allocated_kb.map(|kb| format!(" of its {}", exact(kb)));
        let when = match self.coverage {
            Coverage::WholeJob => "",
            Coverage::OneStep => OF_A_STEP,
            Coverage::OneCommand => OF_A_COMMAND,
        };
        let (least, most) = (exact(peak.least_kb), at_most(peak.most_kb));
        let most = format!("at most {most}{}{}{when}", of.unwrap_or_default(), job.on_node());
        let figures = match blur {
            Blur::Processes => {
                let (size, on) = (at_most(peak.most_kb), job.on_node());
                return format!(
                    "{PEAK}the processes held about {size}{on}{OF_A_COMMAND}. That is an estimate, from samples."
                );
            }
            Blur::NoCounter => format!(
                "at least {least} and probably {most}. This kernel keeps no peak, so a short spike can be missed."
            ),
            _ if peak.is_exact() => format!("{most}, without cached files."),
            Blur::Cache => {
                format!("at least {least} and {most}. Its cached files can hide a short spike.")
            }
            Blur::ShortSpike => {
                format!("at least {least} and {most}. The samples show only the first figure.")
            }
        };
        format!("{PEAK}{who} held {figures}")
    }

    fn moment(&self) -> Line {
        let when = format!("{MOMENT}about {}.", Span(self.measurement.after_ms));
        let holders = self.measurement.holders.iter().map(Held::to_string);
        match holders.reduce(|list, next| list + "; " + &next) {
            Some(list) => {
                Line::private(format!("{when} Largest programs at the peak: {list}."), when)
            }
            None => Line::note(when),
        }
    }

    fn advice(&self) -> String {
        let who = match self.coverage {
            Coverage::WholeJob => "The job",
            Coverage::OneStep => "The step",
            Coverage::OneCommand => "The command",
        };
        let event = match self.ending {
            Ending::Succeeded => return self.after_success(),
            Ending::Failed => format!("{who} failed"),
            Ending::StepFailed => "One of the job's steps failed".into(),
            Ending::Cancelled => format!("{who} was cancelled"),
            Ending::RanOut => "The job ran out of memory".into(),
            Ending::TimedOut => "The job reached its time limit".into(),
            Ending::LostAProcess => "The job lost a process for lack of memory".into(),
            Ending::SlowedDown => "The job was slowed down by its limit".into(),
        };
        format!("{event}, so this peak may be incomplete, and it may need more.")
    }

    fn after_success(&self) -> String {
        let Some(advice @ Advice { option, total_kb, is_enough, is_at_the_ceiling }) =
            self.enough()
        else {
            return match self.other_nodes {
                0 => "An earlier run needed more than the job now has, so no size is given.".into(),
                1 => "Its other node may have held more, so no smaller size is given.".into(),
                count => format!(
                    "Its other {count} nodes may have held more, so no smaller size is given."
                ),
            };
        };
        let total = match option {
            MemoryOption::PerNode(_) => String::new(),
            _ => format!(" ({} on the node)", exact(total_kb)),
        };
        let is_unchanged = self.job.request.had_kb() == Some(total_kb);
        let basis = match self.earlier_run {
            Some(EarlierRun::WasShortAt(kb)) if !is_enough => format!(
                "The run before needed more than {}, and this one held less, so no smaller size is given.",
                exact(kb)
            ),
            _ if is_unchanged => "That is what it had.".into(),
            _ if is_at_the_ceiling => "That is the most that a job can get here.".into(),
            _ => format!("That is an estimate: {}.", self.measurement.basis()),
        };
        match self.coverage {
            _ if self.job.is_outside_slurm => {
                format!(
                    "For this command, a limit of {} should be enough. {basis}",
                    self.job.as_typed(advice)
                )
            }
            Coverage::OneCommand => format!(
                "For this command, {option}{total} should be enough. The job's other commands may need more. {basis}"
            ),
            Coverage::WholeJob => format!("{NEXT_TIME}{option}{total} should be enough. {basis}"),
            Coverage::OneStep => format!(
                "For this step, {option}{total} should be enough. Other steps may need more. {basis}"
            ),
        }
    }
}
