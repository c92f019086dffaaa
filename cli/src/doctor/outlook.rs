//! Which sources this node has, what users will get from them, and what would give them more.

use super::Findings;
use crate::input::node_log::open_kmsg;
use crate::slurm::conf::Conf;
use crate::terminal::shown_path;
use oomparse::cgroup::{Version, memory_cgroup};
use oomwatch::config::Config;
use std::io::ErrorKind;

pub fn check(config: &Config, conf: &Conf, cgroup_conf: &Conf, findings: &mut Findings) {
    let has_log = check_kmsg(config, findings);
    let version =
        std::fs::read("/proc/self/cgroup").ok().and_then(|file| Some(memory_cgroup(&file)?.0));
    let has_limits = conf.has("TaskPlugin", "cgroup") && cgroup_conf.is_on("ConstrainRAMSpace");
    let per_task = version.is_some() && (has_limits || conf.has("JobAcctGatherType", "cgroup"));
    let tracks = conf.get("ProctrackType").is_none() || conf.has("ProctrackType", "cgroup");
    let per_step = per_task || (version == Some(Version::V2) && tracks);
    let has_counters = config.sources.counters && per_step;
    let name = if version == Some(Version::V1) { "v1" } else { "v2" };
    match (config.sources.counters, per_step, per_task) {
        (false, ..) => findings.note("Source counters: left out by sources=."),
        (_, false, _) => findings.note("Source counters: Slurm makes no memory cgroup for a step."),
        (.., false) => findings.ok(format_args!("Source counters: cgroup {name}, per step only.")),
        _ => findings.ok(format_args!("Source counters: cgroup {name}, per task.")),
    }
    let has_list = config.sources.oomkilled && config.oomkilled.exists();
    let list = shown_path(&config.oomkilled);
    match has_list {
        true => {
            findings.ok(format_args!("Source oomkilled: {list} is there; it also needs libjob.so."))
        }
        false => {
            findings.ok(format_args!("Source oomkilled: {list} is not used, as on most kernels."))
        }
    }

    match (has_log, has_counters, has_list) {
        (true, ..) if per_task => {
            findings.ok("Users get each victim's task, pid, name and sizes, the cause and advice.")
        }
        (true, ..) if per_step => findings
            .note("Users get each victim's pid, name, sizes and cause, but no task for a child."),
        (true, ..) => {
            findings.note("Users hear only of a task's own death, not of its children's.")
        }
        (.., true) => findings.note("Users get each victim's pid, name and sizes, but no cause."),
        (_, true, _) => {
            findings.note("Users hear that a process was killed, but get no pid, name or cause.")
        }
        _ => findings
            .fail("Users get nothing: this node has none of the sources that are switched on."),
    }
    if !per_task {
        findings.note("JobAcctGatherType=jobacct_gather/cgroup in slurm.conf would tie every victim to its task.");
    }
    if !has_limits {
        findings.note(
            "Jobs have no memory limit, so one can exhaust the node. TaskPlugin=task/cgroup in slurm.conf \
             and ConstrainRAMSpace=yes in cgroup.conf set one.",
        );
    }
    if has_log
        && std::fs::read("/proc/sys/vm/oom_dump_tasks").is_ok_and(|value| value.starts_with(b"0"))
    {
        findings.note(
            "The sysctl vm.oom_dump_tasks=1 would let reports say what else held the memory.",
        );
    }
}

fn check_kmsg(config: &Config, findings: &mut Findings) -> bool {
    if !config.sources.kmsg {
        findings.note("Source kmsg: left out by sources=. It has the pid, the name and the cause.");
        return false;
    }
    match open_kmsg() {
        Ok(_) => findings.ok("Source kmsg: /dev/kmsg can be read."),
        Err(error)
            if error.kind() == ErrorKind::PermissionDenied && !nix::unistd::geteuid().is_root() =>
        {
            findings.note(
                "Source kmsg: only root can check it. What follows assumes that root can read it.",
            );
        }
        Err(error) => {
            findings.note(format_args!(
                "Source kmsg: /dev/kmsg: {error}. slurmd needs that device and CAP_SYSLOG."
            ));
            return false;
        }
    }
    true
}
