//! Do the argument `epilog` and the site's Epilog agree?

use super::Findings;
use super::site::Site;
use crate::slurm::{EPILOG_FROM, conf};
use crate::terminal::shown_path;
use oomwatch::config::Config;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub fn check(config: &Config, site: &Site, findings: &mut Findings) {
    let scripts = Vec::from_iter(site.conf.all("Epilog").iter().flat_map(|it| scripts(it, site)));
    for script in &scripts {
        let name = shown_path(script);
        let can_run = script.metadata().is_ok_and(|it| it.permissions().mode() & 0o111 != 0);
        if !can_run && (config.epilog || name.contains("oom-detect")) {
            findings.fail(format_args!(
                "The Epilog {name} is missing or not executable, so each job drains this node."
            ));
        } else if script.starts_with("/usr/share/doc/oom-detect") {
            findings.note(format_args!(
                "An image without documents lacks the Epilog {name}. Use its copy in /usr/libexec/oom-detect."
            ));
        }
    }
    let is_too_old = site.slurm.as_ref().is_some_and(|it| it.release.as_str() < EPILOG_FROM);
    match (config.epilog, scripts.iter().any(|script| runs_ours(script))) {
        (true, _) if is_too_old => findings.fail(format_args!("The argument epilog needs Slurm {EPILOG_FROM} or later. Remove it.")),
        (false, _) if is_too_old => findings.note(format_args!("--oom-retry and the note in sacct need Slurm {EPILOG_FROM} or later.")),
        (true, true) if site.conf.has("AccountingStorageType", "slurmdbd") => {
            findings.ok("The epilog is set up, for --oom-retry and the note in sacct.");
        }
        (true, true) => findings.note("The epilog is set up, for --oom-retry. The note in sacct needs slurmdbd."),
        (true, false) if scripts.is_empty() => findings.fail(
            "The plugin has the argument epilog, but slurm.conf has no Epilog. --oom-retry would do nothing.",
        ),
        (true, false) => findings.note(
            "The Epilog does not mention oom-detect's. Unless it runs that indirectly, --oom-retry does nothing.",
        ),
        (false, true) => findings.note("The Epilog runs oom-detect's, which does nothing without the argument epilog."),
        (false, false) => findings.note("--oom-retry and the note in sacct are off. They need the epilog."),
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
