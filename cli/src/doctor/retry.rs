//! Can this node retry a job, and stop a step on other nodes?

use super::findings::Findings;
use super::site::Site;
use oomslurm::Release;
use oomwatch::config::{Config, MonitorChoice};

pub fn check(config: &Config, site: &Site, findings: &mut Findings) {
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
        None if config.monitor == MonitorChoice::None => {
            findings.note("With monitor=none, --oom-retry runs a job again only if the victim was a task's own process.");
        }
        None if site.conf.get("JobRequeue") == Some("0") => {
            findings.note("With JobRequeue=0, --oom-retry works only together with --requeue.")
        }
        None => findings.ok(format_args!("--oom-retry can run a job again, up to {most} times.")),
    }
}
