//! Our own lines in a job's output. This is the one place that reads our English back into data.
//!
//! Outputs are kept for years, so the words of earlier releases must go on matching.

use crate::advice::AT_THE_CEILING;
use crate::identity::IF_IT_HANGS;
use crate::notice::{SLOWED_DOWN, WARNING};
use crate::peak::{FILES, MOMENT, NEXT_TIME, OF_A_COMMAND, OF_A_STEP, PEAK};
use crate::retry::HAD;
use crate::seen_kill::HOLDERS;
use crate::{Cause, Line, Size};
use oomparse::Printable;

const MAX_LINES: usize = 200;
const VICTIM: &str = " terminated by OOM killer.";
const SIZES: &str = ": VmSize: ";
const VICTIMS: &str = " killed for memory on ";
/// With `--open-mode=append`, what follows one of these belongs to the job's next run.
const ENDS_OF_A_RUN: [&str; 3] =
    ["-retry runs it again", "-retry runs the job again", "DUE TO JOB REQUEUE"];

/// The words of the report that name each cause.
const CAUSES: [(&str, Cause); 6] = [
    (" reached its own limit", Cause::StepLimit),
    (": The cgroup ", Cause::CgroupLimit),
    (" reached its limit", Cause::JobLimit),
    (": A limit", Cause::CgroupLimit),
    (": The NUMA memory nodes", Cause::Numa),
    (" ran out of host memory.", Cause::Node),
];

/// How a run lacked memory without losing a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    SlowedDown,
    /// `--oom-retry` requeued it after a warning.
    Warned,
}

/// The report of the last run that was short of memory, and the peak of the last run.
#[derive(Clone, Default)]
pub struct Report {
    /// Safe to print.
    lines: Vec<String>,
    has_victim: bool,
    shortage: Option<Shortage>,
    /// The lines of a later run, until that is short of memory too.
    next_run: Option<Vec<String>>,
    peak: Vec<String>,
    /// The peak's last line, which says what follows from it, has not come yet.
    is_in_the_peak: bool,
    /// The run that the latest lines are from, if the output names it.
    current_run: Option<usize>,
    /// The run that the report is from, if the output shows that.
    run: Option<usize>,
    follows_another_run: bool,
    requeued_at_kb: Option<u64>,
}

impl Report {
    /// Each line that matters here has one of these.
    pub const MARKS: [&str; 4] = [Line::PREFIX, VICTIM, SIZES, ENDS_OF_A_RUN[2]];

    pub fn of_text(text: &str) -> Self {
        let mut report = Self::default();
        text.lines().for_each(|line| _ = report.add(line));
        report
    }

    /// Returns whether the line is one of ours.
    pub fn add(&mut self, line: &str) -> bool {
        // A label can stand before it.
        let fixed_start = || line.find("error: ").unwrap_or(0);
        let start = line
            .find(Line::PREFIX)
            .or_else(|| (line.ends_with(VICTIM) || line.contains(SIZES)).then(fixed_start));
        let sentence = start.and_then(|start| line[start..].strip_prefix(Line::PREFIX));
        let own_words = if sentence.is_some_and(quotes_the_user) { "" } else { line };
        if let Some(start) = start {
            self.keep(&line[start..], own_words);
        }
        if ENDS_OF_A_RUN.iter().any(|words| own_words.contains(words)) {
            self.next_run = Some(Vec::new());
        }
        start.is_some()
    }

    /// `own_words` is empty for a line that quotes the user's commands.
    fn keep(&mut self, line: &str, own_words: &str) {
        let sentence = line.strip_prefix(Line::PREFIX).unwrap_or_default();
        let shown = || Printable::new(line.as_bytes()).to_string();
        let is_victim = own_words.ends_with(VICTIM) || own_words.contains(VICTIMS);
        let number = sentence.strip_prefix(Line::RUN_START);
        if let Some(run) = number.and_then(|it| it.split('.').next()?.parse().ok()) {
            self.begin_run(run);
        }
        if sentence.starts_with("Run ") {
            self.requeued_at_kb = size_after(sentence, HAD).map(|mb| mb.saturating_mul(1024));
        }
        if sentence.starts_with(PEAK) {
            (self.peak, self.is_in_the_peak) = (vec![shown()], true);
            return;
        }
        if self.is_in_the_peak && !is_victim && self.peak.len() < MAX_LINES {
            self.is_in_the_peak = sentence.starts_with(MOMENT) || sentence.starts_with(FILES);
            return self.peak.push(shown());
        }
        let shortage = self.shortage_in(own_words);
        // A kill says more than a later run's slowdown.
        if is_victim || (shortage.is_some() && !self.has_victim) {
            (self.run, self.shortage) = (self.current_run, shortage);
            if let Some(lines) = self.next_run.take() {
                (self.lines, self.peak, self.follows_another_run) = (lines, Vec::new(), true);
            }
        }
        self.has_victim |= is_victim;
        let lines = self.next_run.as_mut().unwrap_or(&mut self.lines);
        // Whoever reads an output later has no use for that advice.
        if lines.len() < MAX_LINES && !sentence.starts_with(IF_IT_HANGS.trim_end_matches('.')) {
            lines.push(shown());
        }
    }

    fn begin_run(&mut self, run: usize) {
        (self.current_run, self.peak, self.is_in_the_peak) = (Some(run), Vec::new(), false);
        if self.has_victim || self.shortage.is_some() {
            self.run = self.run.or(Some(1).filter(|_| run == 2));
            self.next_run = Some(Vec::new());
        }
    }

    fn shortage_in(&self, own_words: &str) -> Option<Shortage> {
        let lines = self.next_run.as_ref().unwrap_or(&self.lines);
        let is_warned = || lines.iter().any(|it| starts(it, WARNING));
        match own_words {
            _ if own_words.contains(SLOWED_DOWN) => Some(Shortage::SlowedDown),
            _ if own_words.contains(ENDS_OF_A_RUN[0]) && is_warned() => Some(Shortage::Warned),
            _ => None,
        }
    }

    /// `None` if it has a victim.
    pub fn shortage(&self) -> Option<Shortage> {
        self.shortage
    }

    /// What the job had when `--oom-retry` last requeued it.
    pub fn requeued_at_kb(&self) -> Option<u64> {
        self.requeued_at_kb
    }

    /// The output shows the end of a run before the report's.
    pub fn follows_another_run(&self) -> bool {
        self.follows_another_run
    }

    pub fn has_victim(&self) -> bool {
        self.has_victim
    }

    pub fn is_of_an_earlier_run(&self) -> bool {
        self.next_run.is_some()
    }

    /// It counts from 1.
    pub fn run(&self) -> Option<usize> {
        self.run
    }

    pub fn lines(&self) -> &[String] {
        &self.lines
    }

    pub fn peak_lines(&self) -> &[String] {
        &self.peak
    }

    /// The ids of the jobs that its sentences name.
    pub fn jobs(&self) -> impl Iterator<Item = &str> {
        self.lines.iter().chain(&self.peak).filter_map(|line| {
            let sentence = line.strip_prefix(Line::PREFIX)?;
            let starts = ["Job ", "Step ", "Peak: job "];
            starts.iter().find_map(|start| sentence.strip_prefix(start))?.split([' ', '.']).next()
        })
    }

    /// Without those that quote the user's commands.
    fn sentences(&self) -> impl Iterator<Item = &str> {
        let is_safe =
            |line: &&str| line.strip_prefix(Line::PREFIX).is_some_and(|it| !quotes_the_user(it));
        self.lines.iter().map(String::as_str).filter(is_safe)
    }

    fn cause_and_line(&self) -> Option<(Cause, &str)> {
        self.sentences().find_map(|line| {
            CAUSES.iter().find(|(words, _)| line.contains(words)).map(|&(_, cause)| (cause, line))
        })
    }

    pub fn cause(&self) -> Cause {
        self.cause_and_line().map_or(Cause::Unknown, |(cause, _)| cause)
    }

    pub fn cause_line(&self) -> Option<&str> {
        self.cause_and_line().map(|(_, line)| line)
    }

    /// The size in the option to try, if that is the job's, and for a whole node.
    pub fn suggested_mb(&self) -> Option<u64> {
        let is_the_jobs = |line: &&str| !line.contains("Raise srun's own option");
        let after =
            |words| self.sentences().filter(is_the_jobs).find_map(|it| size_after(it, words));
        let of_a_retry = self.shortage.and_then(|_| after("runs it again, with --mem="));
        of_a_retry.or_else(|| after(", such as --mem="))
    }

    /// The limit that a victim met.
    pub fn limit_mb(&self) -> Option<u64> {
        size_after(self.cause_line()?, "limit of ")
    }

    /// It says that the job can get no more.
    pub fn is_at_the_ceiling(&self) -> bool {
        self.sentences().any(|line| starts(line, AT_THE_CEILING))
    }

    pub fn more_memory_helps(&self) -> Option<bool> {
        let says = |words| self.sentences().any(|line| line.contains(words));
        match self.cause() {
            _ if says("A larger request is unlikely to help") => Some(false),
            _ if says("Otherwise a larger request is unlikely to help") => None,
            Cause::JobLimit | Cause::StepLimit => Some(true),
            Cause::Node => Some(says(", but asked for only ")),
            Cause::CgroupLimit if says(": A limit") => None,
            Cause::Unknown => None,
            _ => Some(false),
        }
    }

    /// The peak's lines, if they are about the whole job.
    fn jobs_peak(&self) -> Option<&[String]> {
        let first = self.peak.first()?;
        (!first.contains(OF_A_STEP) && !first.contains(OF_A_COMMAND)).then_some(&self.peak)
    }

    /// The most that the whole job held on the node that told it.
    pub fn peak_mb(&self) -> Option<u64> {
        size_after(&self.jobs_peak()?[0], "at most ")
    }

    /// The files in use beside that peak. `None` if its release did not measure them.
    pub fn files_mb(&self) -> Option<u64> {
        let line = |start| self.jobs_peak()?.iter().find(|it| starts(it, start));
        line(MOMENT)?;
        line(FILES).map_or(Some(0), |line| size_after(line, "about "))
    }

    /// For the node. A job is told that only if it has one node, succeeded, and lost no process.
    pub fn enough_mb(&self) -> Option<u64> {
        let advice = self.jobs_peak()?.last().filter(|it| starts(it, NEXT_TIME))?;
        size_after(advice, "--mem=").or_else(|| size_after(advice, " ("))
    }
}

fn starts(line: &str, words: &str) -> bool {
    line.strip_prefix(Line::PREFIX).is_some_and(|sentence| sentence.starts_with(words))
}

fn quotes_the_user(sentence: &str) -> bool {
    let starts = ["pid ", "The job then held", "The step then held", HOLDERS, MOMENT];
    starts.iter().any(|it| sentence.starts_with(it))
}

fn size_after(line: &str, words: &str) -> Option<u64> {
    Size::parse_mb(line.split_once(words)?.1.split([' ', ',', '.']).next()?)
}
