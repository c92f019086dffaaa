//! The plugin's own lines in a job's output. This is the one place that reads our English back into data.
//!
//! Outputs are kept for years, so the words of earlier releases must go on matching.

use crate::terminal::shown;
use oomreport::{Cause, IF_IT_HANGS, Line, Peak, Size};

const MAX_LINES: usize = 200;
const VICTIM: &str = " terminated by OOM killer.";
const SIZES: &str = ": VmSize: ";
const VICTIMS: &str = " killed for memory on ";
/// With `--open-mode=append`, what follows one of these belongs to the job's next run.
const ENDS_OF_A_RUN: [&str; 3] =
    ["--oom-retry runs it again", "--oom-retry runs the job again", "DUE TO JOB REQUEUE"];
pub const MARKS: [&str; 4] = [Line::PREFIX, VICTIM, SIZES, ENDS_OF_A_RUN[2]];

/// The words of the report that name each cause.
const CAUSES: [(&str, Cause); 6] = [
    (" reached its own limit", Cause::StepLimit),
    (": The cgroup ", Cause::CgroupLimit),
    (" reached its limit", Cause::JobLimit),
    (": A limit", Cause::CgroupLimit),
    (": The NUMA memory nodes", Cause::Numa),
    (" ran out of host memory.", Cause::Node),
];

/// The report of the last run that had a kill, and the peak of the last run.
#[derive(Clone, Default)]
pub struct Report {
    /// Safe to print.
    lines: Vec<String>,
    has_victim: bool,
    /// The lines of a later run, until that has a victim of its own.
    next_run: Option<Vec<String>>,
    peak: Vec<String>,
    /// The run that the latest lines are from, if the output names it.
    current_run: Option<usize>,
    /// The run that the report is from, if the output shows that.
    run: Option<usize>,
}

impl Report {
    /// Returns whether the line is one of ours.
    pub fn add(&mut self, line: &str) -> bool {
        let is_victim = line.ends_with(VICTIM) || line.contains(VICTIMS);
        // A label can stand before it.
        let fixed_start = || line.find("error: ").unwrap_or(0);
        let start = line
            .find(Line::PREFIX)
            .or_else(|| (line.ends_with(VICTIM) || line.contains(SIZES)).then(fixed_start));
        if let Some(start) = start {
            self.keep(&line[start..], is_victim);
        }
        if ENDS_OF_A_RUN.iter().any(|words| line.contains(words)) {
            self.next_run = Some(Vec::new());
        }
        start.is_some()
    }

    fn keep(&mut self, line: &str, is_victim: bool) {
        let sentence = line.strip_prefix(Line::PREFIX).unwrap_or_default();
        let number = sentence
            .strip_prefix(Line::RUN_START)
            .and_then(|it| it.split('.').next()?.parse().ok());
        if let Some(run) = number {
            (self.current_run, self.peak) = (Some(run), Vec::new());
            if self.has_victim {
                self.run = self.run.or(Some(1).filter(|_| run == 2));
                self.next_run = Some(Vec::new());
            }
        }
        if is_victim {
            self.run = self.current_run;
        }
        if sentence.starts_with(Peak::LINE_START) {
            self.peak = vec![shown(line)];
            return;
        }
        // The peak's second line says what follows from it.
        if self.peak.len() == 1 && !is_victim {
            return self.peak.push(shown(line));
        }
        if is_victim && let Some(lines) = self.next_run.take() {
            (self.lines, self.peak) = (lines, Vec::new());
        }
        self.has_victim |= is_victim;
        let lines = self.next_run.as_mut().unwrap_or(&mut self.lines);
        // Whoever reads an output later has no use for that advice.
        if lines.len() < MAX_LINES && !sentence.starts_with(IF_IT_HANGS.trim_end_matches('.')) {
            lines.push(shown(line));
        }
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
        let quotes = |sentence: &str| {
            ["pid ", "The job then held", "The step then held"]
                .iter()
                .any(|it| sentence.starts_with(it))
        };
        let is_safe =
            move |line: &&str| line.strip_prefix(Line::PREFIX).is_some_and(|it| !quotes(it));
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
        self.sentences().filter(is_the_jobs).find_map(|line| size_after(line, ", such as --mem="))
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

    /// The most that the whole job held on the node that told it.
    pub fn peak_mb(&self) -> Option<u64> {
        size_after(
            self.peak.first().filter(|line| !line.contains(" during this step"))?,
            "at most ",
        )
    }

    /// For the node. A job is told that only if it has one node, succeeded, and lost no process.
    pub fn enough_mb(&self) -> Option<u64> {
        let advice = self.peak.get(1)?.split_once(Peak::ADVICE_START)?.1;
        size_after(advice, "--mem=").or_else(|| size_after(advice, " ("))
    }
}

fn size_after(line: &str, words: &str) -> Option<u64> {
    Size::parse_mb(line.split_once(words)?.1.split([' ', ',', '.']).next()?)
}
