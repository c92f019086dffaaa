//! What a job's output, seff, sacct or a cut-off log shows of a kill, where no victim can be read.

use crate::slurm::is_job_id;
use crate::terminal::shown;
use indexmap::IndexSet;

const MAX_LISTED: usize = 20;
const MAX_REPORT_LINES: usize = 200;

const OUR_LINE: &str = "oom-detect: ";
const OUR_VICTIM: &str = " terminated by OOM killer.";
const OUR_SIZES: &str = ": VmSize: ";
const SLURMS_COUNT: &str = "kill event";
const SRUNS_VERDICT: &str = ": Out Of Memory";
const SLURMS_OWN_KILL: &str = "xceeded job memory limit";
const STATE: &str = "OUT_OF_ME";
const SEFFS_JOB: &str = "Job ID: ";
const INVOKED: &str = "invoked oom-killer";
const ANNOUNCED: &str = "of memory: Kill process";
const SHELLS_VERDICT: &str = " Killed   ";
pub const MARKS: [&str; 11] = [
    OUR_LINE,
    OUR_VICTIM,
    OUR_SIZES,
    SLURMS_COUNT,
    SRUNS_VERDICT,
    SLURMS_OWN_KILL,
    STATE,
    SEFFS_JOB,
    INVOKED,
    ANNOUNCED,
    SHELLS_VERDICT,
];

#[derive(Default)]
pub struct Hints {
    our_report: Vec<String>,
    has_our_victim: bool,
    /// Jobs and steps.
    ids: IndexSet<String>,
    seffs_job: Option<String>,
    has_slurms_word: bool,
    has_killer: bool,
    has_sigkill: bool,
}

fn job_of(id: &str) -> &str {
    id.split('.').next().unwrap_or_default()
}

fn id_at_the_start(text: &str) -> Option<String> {
    let word = text.trim_start().split([' ', '\t', '|', ',']).next()?.trim_end_matches('.');
    is_job_id(job_of(word)).then(|| shown(word))
}

impl Hints {
    pub fn add(&mut self, line: &[u8]) {
        let line = String::from_utf8_lossy(line.trim_ascii());
        let after = |words| line.split_once(words).and_then(|(_, rest)| id_at_the_start(rest));
        let has = |words| line.contains(words);
        if has(OUR_LINE) || has(OUR_VICTIM) || has(OUR_SIZES) {
            self.has_our_victim |= has(OUR_VICTIM) || has(" killed for memory on ");
            if self.our_report.len() < MAX_REPORT_LINES {
                self.our_report.push(shown(&*line));
            }
        } else if has(SLURMS_COUNT) && has("Detected ") {
            self.add_id(after("StepId=").or_else(|| after(" in step ")));
        } else if has(STATE) {
            self.add_id(id_at_the_start(&line).or_else(|| self.seffs_job.clone()));
        } else if (has(SRUNS_VERDICT) && has("srun: ")) || has(SLURMS_OWN_KILL) {
            self.add_id(None);
        } else if line.starts_with(SEFFS_JOB) {
            self.seffs_job = after(SEFFS_JOB);
        }
        self.has_killer |= has(INVOKED) || has(ANNOUNCED);
        self.has_sigkill |= has(SHELLS_VERDICT);
    }

    fn add_id(&mut self, id: Option<String>) {
        self.has_slurms_word = true;
        self.ids.extend(id.filter(|_| self.ids.len() <= MAX_LISTED));
    }

    /// What the input of this name shows, and the next step.
    pub fn describe(&self, name: &str) -> Option<String> {
        if self.has_our_victim {
            let report = self.our_report.join("\n");
            Some(format!("{name} shows a kill for memory, with the plugin's own report:\n{report}"))
        } else if self.has_slurms_word {
            Some(self.describe_slurms_word(name))
        } else if self.has_killer {
            Some(format!(
                "{name} shows that the OOM killer ran, but not which process it killed.\n\
                 Give the whole report, as far as its line \"Killed process\"."
            ))
        } else {
            self.has_sigkill.then(|| {
                format!(
                    "{name} shows that a process was killed, but not why. It may have been for memory.\n\
                     oom-detect job ID says what Slurm knows."
                )
            })
        }
    }

    fn describe_slurms_word(&self, name: &str) -> String {
        let mut ids = Vec::from_iter(self.ids.iter().take(MAX_LISTED).map(String::as_str));
        let job = ids.first().map_or("ID", |id| job_of(id));
        ids.extend((self.ids.len() > MAX_LISTED).then_some("and more"));
        let which = if ids.is_empty() { String::new() } else { format!(": {}", ids.join(", ")) };
        format!(
            "{name} shows that Slurm saw a job run out of memory{which}.\n\
             It does not say which process died, or which limit it met. If that was the job's own, ask for more with --mem.\n\
             oom-detect job {job} says what else is known. An admin can run oom-detect explain on the node's kernel log."
        )
    }
}
