//! Do the argument `epilog` and the site's Epilog agree?

use super::findings::Findings;
use super::site::Site;
use crate::epilog::TIME_LIMIT;
use crate::terminal::shown_path;
use oomslurm::{Client, Release, conf};
use oomwatch::config::Config;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub fn check(config: &Config, site: &Site, findings: &mut Findings) {
    let scripts = Vec::from_iter(site.conf.all("Epilog").iter().flat_map(|it| scripts(it, site)));
    for script in &scripts {
        let name = shown_path(script);
        let can_run = script.metadata().is_ok_and(|it| it.permissions().mode() & 0o111 != 0);
        if !can_run && (config.site.has_epilog || name.contains("oom-detect")) {
            findings.fail(format_args!(
                "The Epilog {name} is missing or not executable, so each job drains this node."
            ));
        }
    }
    let (from, is_too_old) =
        (Release::FIRST_WITH_RETRY, !site.is_at_least(Release::FIRST_WITH_RETRY));
    match (config.site.has_epilog, scripts.iter().any(|script| runs_ours(script))) {
        (true, _) if is_too_old => findings.fail(format_args!("The argument epilog needs Slurm {from} or later. Remove it.")),
        (false, _) if is_too_old => findings.note(format_args!("The note in sacct needs Slurm {from} or later.")),
        (true, true) => check_the_note(site, findings),
        (true, false) if scripts.is_empty() => findings.fail(
            "The plugin has the argument epilog, but slurm.conf has no Epilog, so its files in /run would pile up. \
             For --oom-retry alone, use max_retries= in its place.",
        ),
        (true, false) => findings.note("The Epilog does not mention oom-detect's. Unless it runs that indirectly, there is no note in sacct."),
        (false, true) => findings.note("The Epilog runs oom-detect's, which does nothing without the argument epilog."),
        (false, false) => findings.note("The note in sacct is off. It needs the epilog."),
    }
}

fn check_the_note(site: &Site, findings: &mut Findings) {
    let seconds = |key| site.conf.get(key)?.parse::<u64>().ok();
    let timeout = ["EpilogTimeout", "PrologEpilogTimeout"]
        .into_iter()
        .find_map(|key| Some((key, seconds(key)?)));
    if let Some((key, seconds)) =
        timeout.filter(|&(_, seconds)| (1..=TIME_LIMIT.as_secs()).contains(&seconds))
    {
        findings.fail(format_args!(
            "{key}={seconds} is too short: the epilog can take {} s, and Slurm would then drain this node. Raise it.",
            TIME_LIMIT.as_secs()
        ));
    }
    let ask = || {
        site.slurm.as_ref().map(|slurm| {
            slurm.programs().run("sacctmgr", &["--noheader", "show", "cluster", "format=cluster"])
        })
    };
    if !site.conf.has("AccountingStorageType", "slurmdbd") {
        findings.note("The epilog is set up, but the note in sacct needs slurmdbd.");
    } else if let Some(names) = site.lacks(&["sacct", "sacctmgr"]) {
        findings.fail(format_args!(
            "The note in sacct needs {names} on this node. Install Slurm's client commands."
        ));
    } else if let Some(Err(error)) = ask() {
        findings.fail(format_args!(
            "The note in sacct needs slurmdbd, which this node cannot reach ({}).",
            error.trim_end_matches('.')
        ));
    } else {
        findings.ok("The epilog is set up, and slurmdbd answers. Jobs get the note in sacct.");
    }
}

/// A pattern may match nothing. A plain name must be there.
fn scripts(value: &str, site: &Site) -> Vec<PathBuf> {
    let path = site.path.with_file_name(value);
    if !value.contains(['*', '?', '[']) {
        return vec![path];
    }
    glob::glob(&path.to_string_lossy()).into_iter().flatten().flatten().collect()
}

fn runs_ours(script: &Path) -> bool {
    let calls_it =
        |line: &String| line.contains("oom-detect epilog") || line.contains("oom-detect/epilog");
    script.canonicalize().is_ok_and(|real| real.ends_with("oom-detect"))
        || conf::lines(script, 0).is_ok_and(|lines| lines.iter().any(calls_it))
}
