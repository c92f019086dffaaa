//! Can this node retry a job, and stop a step on other nodes?

use super::findings::Findings;
use super::site::{Cgroups, Site};
use super::sources::Sources;
use oomparse::cgroup::Version;
use oomslurm::Release;
use oomwatch::config::{Config, MonitorChoice};

pub fn check(config: &Config, site: &Site, sources: &Sources, findings: &mut Findings) {
    let (from, most) = (Release::FIRST_WITH_RETRY, config.site.max_retries());
    match site.lacks(&["scancel", "scontrol", "squeue"]) {
        Some(names) if most > 0 => findings.fail(format_args!(
            "--oom-retry needs {names} on this node. Install Slurm's client commands."
        )),
        Some(names) => findings.note(format_args!(
            "Without {names} on this node, --oom-action=stop cannot end a step on its other nodes."
        )),
        None if !site.is_at_least(from) => {
            findings.note(format_args!("--oom-retry needs Slurm {from} or later."))
        }
        None if most == 0 => {
            findings.note("--oom-retry is off. The argument max_retries=N switches it on.")
        }
        None if site.conf.get("JobRequeue") == Some("0") => {
            findings.note("With JobRequeue=0, --oom-retry works only together with --requeue.")
        }
        None => findings.ok(format_args!("--oom-retry can run a job again, up to {most} times.")),
    }
    if most > 0 && site.is_at_least(from) {
        check_the_proof(config, site, sources, findings);
    }
}

/// A job is retried only with proof that its script did not continue after the kill.
fn check_the_proof(config: &Config, site: &Site, sources: &Sources, findings: &mut Findings) {
    let has_group_kill = site.cgroup_version != Some(Version::V1)
        && site.cgroups() == Cgroups::PerTask
        && sources.has_log;
    let can_suspend = config.monitor != MonitorChoice::None
        && sources.has_log
        && sources.has_counters
        && sources.pids_match
        && !site.jobs_have_own_pids();
    match (has_group_kill, can_suspend) {
        (true, true) => findings.ok("Proof for a retry: the kernel's group kill, and the monitor's suspension of the step."),
        (true, false) => findings.note(
            "Proof for a retry: only the kernel's group kill. In a step with several tasks, the kill of a task's child needs --oom-retry=always.",
        ),
        (false, true) => findings.note(
            "Proof for a retry: only the monitor's suspension of the step, which can be too late on a busy node. The kernel's group kill needs cgroup v2.",
        ),
        (false, false) => findings.note(
            "Proof for a retry: none. Without --oom-retry=always, a job runs again only if the victim was a task's own process.",
        ),
    }
}
