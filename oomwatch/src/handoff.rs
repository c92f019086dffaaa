//! What a step with a kill leaves on its node for `oom-detect epilog`: one small file of root's.
//!
//! A step can outlast an upgrade, so the file is `key=value` lines, and unknown keys are skipped.

use crate::context::Context;
use oomreport::{Cause, MemoryOption, Victim};
use std::collections::HashMap;
use std::fmt::Display;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

const FOLDER: &str = "/run/oom-detect-jobs";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handoff {
    pub cause: Cause,
    pub limit_kb: Option<u64>,
    pub more_memory_helps: Option<bool>,
    /// For the job on this node.
    pub suggested_kb: Option<u64>,
    /// Such as `--mem=300M`.
    pub option_to_try: Option<String>,
    /// The limit was one that only srun's own option can raise.
    pub is_steps_limit: bool,
    pub allocated_kb: Option<u64>,
    /// The value of the job's memory option.
    pub asked_mb: Option<u64>,
    pub node_count: Option<u32>,
    /// The N of `--oom-retry`, or 0.
    pub retries: u8,
    /// How often the job had been requeued before this run.
    pub restarts: Option<u32>,
    /// By the job's `--open-mode`, if it has one.
    pub appends: Option<bool>,
    /// In seconds since 1970.
    pub killed_at: Option<i64>,
    /// The folder of Slurm's commands. An Epilog has no `PATH`.
    pub commands: Option<PathBuf>,
}

/// Several slurmds can share a machine.
fn folder(node: &str, job: u32) -> PathBuf {
    Path::new(FOLDER).join(format!("{job}.{}", node.replace('/', "_")))
}

/// Where a retry keeps the output file of a run, which counts from 1.
pub fn kept_output(file: &Path, job: u32, run: u32) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(format!(".job{job}.run{run}"));
    name.into()
}

impl Handoff {
    pub(crate) fn new(victim: &Victim, Context { step, request, .. }: &Context) -> Self {
        Self {
            cause: victim.record.cause,
            limit_kb: victim.record.limit_kb,
            more_memory_helps: victim.more_memory_helps(),
            suggested_kb: victim.record.suggested_mem_kb,
            option_to_try: victim.option_to_try(),
            is_steps_limit: victim.met_the_steps_own_limit(),
            allocated_kb: step.allocated_kb,
            asked_mb: request.option.and_then(|option| match option {
                MemoryOption::PerNode(mb) | MemoryOption::PerCpu(mb) | MemoryOption::PerGpu(mb) => {
                    Some(mb)
                }
                _ => None,
            }),
            node_count: request.node_count,
            retries: request.options.retries,
            restarts: request.restarts,
            appends: request.appends,
            killed_at: victim.record.time.map(|time| time.unix_us() / 1_000_000),
            commands: step.slurm_commands_folder(),
        }
    }

    pub(crate) fn leave(&self, Context { step, .. }: &Context) -> io::Result<()> {
        let folder = folder(&step.node, step.job);
        DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        let draft = folder.join(format!("{}.new", step.name));
        fs::write(&draft, self.to_string())?;
        fs::rename(draft, folder.join(&step.name))
    }

    /// Removes the job's files, and returns the one that speaks for the job: first one that a retry
    /// can cure, and then the one with the largest size.
    pub fn take(node: &str, job: u32) -> Option<Self> {
        let folder = folder(node, job);
        let files = fs::read_dir(&folder).ok()?.flatten().map(|entry| entry.path());
        let texts = files.filter_map(|file| fs::read_to_string(file).ok());
        let best = texts.filter_map(|text| Self::parse(&text)).max_by_key(|it| {
            let has_a_cure = it.retries > 0 && !it.is_steps_limit && it.suggested_kb.is_some();
            (has_a_cure, it.suggested_kb, it.retries)
        });
        let _ = fs::remove_dir_all(folder);
        best
    }

    pub fn parse(text: &str) -> Option<Self> {
        let values: HashMap<_, _> = text.lines().filter_map(|line| line.split_once('=')).collect();
        let number = |key| values.get(key)?.parse::<u64>().ok();
        let flag = |key| values.get(key)?.parse::<bool>().ok();
        Some(Self {
            cause: Cause::from_word(values.get("cause")?).unwrap_or_default(),
            limit_kb: number("limit_kb"),
            more_memory_helps: flag("more_memory_helps"),
            suggested_kb: number("suggested_kb"),
            option_to_try: values.get("option_to_try").map(|&it| it.into()),
            is_steps_limit: flag("is_steps_limit")?,
            allocated_kb: number("allocated_kb"),
            asked_mb: number("asked_mb"),
            node_count: number("node_count").and_then(|count| count.try_into().ok()),
            retries: number("retries")?.try_into().ok()?,
            restarts: number("restarts").and_then(|count| count.try_into().ok()),
            appends: flag("appends"),
            killed_at: values.get("killed_at").and_then(|seconds| seconds.parse().ok()),
            commands: values.get("commands").map(PathBuf::from),
        })
    }
}

impl Display for Handoff {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        fn text(value: Option<impl Display>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let pairs = [
            ("cause", text(Some(self.cause.word()))),
            ("limit_kb", text(self.limit_kb)),
            ("more_memory_helps", text(self.more_memory_helps)),
            ("suggested_kb", text(self.suggested_kb)),
            ("option_to_try", self.option_to_try.clone()),
            ("allocated_kb", text(self.allocated_kb)),
            ("asked_mb", text(self.asked_mb)),
            ("node_count", text(self.node_count)),
            ("restarts", text(self.restarts)),
            ("commands", text(self.commands.as_deref().map(Path::display))),
            ("appends", text(self.appends)),
            ("killed_at", text(self.killed_at)),
            ("retries", text(Some(self.retries))),
            ("is_steps_limit", text(Some(self.is_steps_limit))),
        ];
        let mut known = pairs.into_iter().filter_map(|(key, value)| Some((key, value?)));
        known.try_for_each(|(key, value)| writeln!(out, "{key}={value}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_read_back_whole_or_not_at_all() {
        let handoff = Handoff {
            cause: Cause::JobLimit,
            limit_kb: Some(1),
            more_memory_helps: Some(true),
            suggested_kb: Some(2),
            option_to_try: Some("--mem=3M".into()),
            is_steps_limit: true,
            allocated_kb: Some(4),
            asked_mb: Some(5),
            node_count: Some(9),
            retries: 6,
            restarts: Some(7),
            appends: Some(true),
            killed_at: Some(8),
            commands: Some("/opt/slurm/bin".into()),
        };
        let text = handoff.to_string();
        assert_eq!(Handoff::parse(&format!("{text}newer=1\n")), Some(handoff));
        assert!((0..text.len() - 1).all(|length| Handoff::parse(&text[..length]).is_none()));
    }
}
