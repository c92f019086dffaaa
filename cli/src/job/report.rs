//! Finds the plugin's report in a job's output.

use crate::slurm::megabytes;
use crate::slurm::output::Output;
use crate::terminal::shown;
use oomreport::Cause;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

const MAX_LINES: usize = 200;
const MAX_LINE_BYTES: u64 = 64 << 10;
const OURS: &str = "oom-detect: ";
const VICTIM: &str = " terminated by OOM killer.";
const VICTIMS: &str = " killed for memory on ";

/// The words of the report that name each cause.
const CAUSES: [(&str, Cause); 6] = [
    (" reached its own limit", Cause::StepLimit),
    (": The cgroup ", Cause::CgroupLimit),
    (" reached its limit", Cause::JobLimit),
    (": A limit", Cause::CgroupLimit),
    (": The NUMA memory nodes", Cause::Numa),
    (" ran out of host memory.", Cause::Node),
];

pub struct Report {
    pub file: PathBuf,
    /// Safe to print.
    pub lines: Vec<String>,
}

pub enum Found {
    Report(Report),
    NoReport,
    /// The file has a report, and other jobs have written to it.
    Unclear,
}

pub fn search(file: &Path, job: &Output) -> io::Result<Found> {
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let lines = our_lines(BufReader::with_capacity(1 << 16, File::open(file)?))?;
    if !lines.iter().any(|line| line.ends_with(VICTIM) || line.contains(VICTIMS)) {
        return Ok(Found::NoReport);
    }
    let ids = [job.id.clone(), job.raw_id.to_string()];
    let named: Vec<_> = lines.iter().filter_map(|line| job_named_in(line)).collect();
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let mut numbers = name.split(|it: char| !it.is_ascii_digit() && it != '_');
    let is_its_own = numbers.any(|number| ids.iter().any(|id| id == number.trim_matches('_')));
    let is_its_report = named.iter().all(|named| ids.iter().any(|id| id == named))
        && (is_its_own || !named.is_empty());
    Ok(if is_its_report {
        Found::Report(Report { file: file.into(), lines })
    } else {
        Found::Unclear
    })
}

fn our_lines(mut input: impl BufRead) -> io::Result<Vec<String>> {
    let (mut lines, mut bytes) = (Vec::new(), Vec::new());
    while lines.len() < MAX_LINES
        && (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut bytes)? > 0
    {
        let line = String::from_utf8_lossy(bytes.trim_ascii_end());
        let is_fixed = line.ends_with(VICTIM) || line.contains(": VmSize: ");
        // A label or the rest of a progress bar can stand before it.
        let fixed_start =
            || line.find("error: ").or(line.rfind('\r').map(|at| at + 1)).unwrap_or(0);
        let start = line.find(OURS).or_else(|| is_fixed.then(fixed_start));
        lines.extend(start.map(|start| shown(&line[start..])));
        bytes.clear();
    }
    Ok(lines)
}

fn job_named_in(line: &str) -> Option<&str> {
    let sentence = line.strip_prefix(OURS)?;
    let rest = sentence.strip_prefix("Job ").or(sentence.strip_prefix("Step "))?;
    rest.split([' ', '.']).next()
}

impl Report {
    /// Without those that quote the user's commands.
    fn sentences(&self) -> impl Iterator<Item = &str> {
        let starts =
            ["oom-detect: pid ", "oom-detect: The job then held", "oom-detect: The step then held"];
        let lines = self.lines.iter().map(String::as_str).filter(|line| line.starts_with(OURS));
        lines.filter(move |line| !starts.iter().any(|start| line.starts_with(start)))
    }

    pub fn cause(&self) -> Cause {
        let cause = |line: &str| CAUSES.iter().find(|(words, _)| line.contains(words));
        self.sentences().find_map(cause).map_or(Cause::Unknown, |&(_, cause)| cause)
    }

    /// The size in the option to try, if that is for a whole node.
    pub fn suggested_mb(&self) -> Option<u64> {
        let (_, advice) = self.sentences().find_map(|line| line.split_once(", such as --mem"))?;
        megabytes(advice.strip_prefix('=')?.split([' ', ',', '.']).next()?)
    }

    pub fn more_memory_helps(&self) -> Option<bool> {
        let says = |words| self.sentences().any(|line| line.contains(words));
        match self.cause() {
            _ if says("A larger request is unlikely to help") => Some(false),
            Cause::JobLimit | Cause::StepLimit => Some(true),
            Cause::Node => Some(says(", but asked for only ")),
            Cause::CgroupLimit if says(": A limit") => None,
            Cause::Unknown => None,
            _ => Some(false),
        }
    }
}
