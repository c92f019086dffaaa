//! Which sources of kills slurmd has on this node.

use super::findings::Findings;
use super::promise::Promise;
use super::site::{Cgroups, Site};
use crate::input::node_log::open_kmsg;
use crate::terminal::shown_path;
use oomparse::cgroup::Version;
use oomwatch::config::MonitorChoice;
use oomwatch::config::{Config, DEFAULT_OOMKILLED};
use oomwatch::namespaces;
use std::io::ErrorKind;
use std::path::Path;

pub struct Sources {
    pub has_log: bool,
    pub has_counters: bool,
    pub has_list: bool,
    /// The log's pids are slurmd's.
    pub pids_match: bool,
    /// The log's cgroup paths are slurmd's.
    pub paths_match: bool,
}

pub fn check(config: &Config, site: &Site, findings: &mut Findings) -> Sources {
    let sources = Sources {
        has_log: check_kmsg(config, site, findings.about("kmsg")),
        has_counters: check_counters(config, site, findings.about("counters")),
        has_list: check_list(config, site, findings.about("oomkilled")),
        pids_match: namespaces::has_the_kernels_pids(site.process()),
        paths_match: namespaces::has_the_kernels_cgroup_paths(site.process()),
    };
    findings.about("namespaces");
    if !sources.pids_match || site.jobs_have_own_pids() {
        findings.note(
            "Jobs run in a pid namespace. Reports give the kernel's pid, and no command line.",
        );
    }
    if !sources.paths_match {
        findings.note("slurmd runs in a cgroup namespace, so the counters must prove each line of the kernel's log.");
    }
    sources
}

fn check_kmsg(config: &Config, site: &Site, findings: &mut Findings) -> bool {
    if !config.sources.kmsg {
        findings.note("Source kmsg: left out by sources=. It has the pid, the name and the cause.");
        return false;
    }
    let is_zero = |path| std::fs::read(path).is_ok_and(|value| value.starts_with(b"0"));
    let may_read = is_zero("/proc/sys/kernel/dmesg_restrict")
        || site.slurmd.as_ref().is_none_or(|slurmd| slurmd.has_cap_syslog());
    // slurmd's unit can hide the device.
    let opened = open_kmsg(format!("/proc/{}/root", site.process()).as_ref());
    match opened.and_then(|_| may_read.then_some(()).ok_or(ErrorKind::PermissionDenied.into())) {
        Ok(()) => findings.ok("Source kmsg: /dev/kmsg can be read."),
        Err(error)
            if error.kind() == ErrorKind::PermissionDenied
                && may_read
                && !nix::unistd::geteuid().is_root() =>
        {
            findings.note("Source kmsg: only root can check it. What follows assumes that slurmd can read it.");
        }
        Err(error) => {
            findings.note(format_args!(
                "Source kmsg: /dev/kmsg: {error}. slurmd needs that device and CAP_SYSLOG."
            ));
            return false;
        }
    }
    if is_zero("/proc/sys/vm/oom_dump_tasks") {
        findings.note(
            "The sysctl vm.oom_dump_tasks=1 would let reports say what else held the memory.",
        );
    }
    true
}

fn check_counters(config: &Config, site: &Site, findings: &mut Findings) -> bool {
    let version = if site.cgroup_version == Some(Version::V1) { "v1" } else { "v2" };
    let cgroups = site.cgroups();
    match cgroups {
        _ if !config.sources.counters => findings.note("Source counters: left out by sources=."),
        Cgroups::None => findings.note("Source counters: Slurm makes no memory cgroup for a step."),
        Cgroups::PerStep => {
            findings.ok(format_args!("Source counters: cgroup {version}, per step only."))
        }
        Cgroups::PerTask => {
            findings.ok(format_args!("Source counters: cgroup {version}, per task."))
        }
    }
    if cgroups != Cgroups::PerTask {
        findings.note("JobAcctGatherType=jobacct_gather/cgroup in slurm.conf would tie every victim to its task.");
    }
    config.sources.counters && cgroups != Cgroups::None
}

fn check_list(config: &Config, site: &Site, findings: &mut Findings) -> bool {
    let (list, asked) = (shown_path(&config.oomkilled), config.sources);
    let lack = match asked.oomkilled {
        false => return false,
        true if !config.oomkilled.exists() => format!("this node has no {list}"),
        true if !has_libjob(site) => format!("{list} is there, but libjob.so is not"),
        true => {
            findings.ok(format_args!("Source oomkilled: {list} and libjob.so are there."));
            return true;
        }
    };
    let is_the_default =
        asked.kmsg && asked.counters && config.oomkilled == Path::new(DEFAULT_OOMKILLED);
    if is_the_default && !config.oomkilled.exists() {
        findings.ok(format_args!("Source oomkilled: {lack}, like most."));
    } else if is_the_default {
        findings.note(format_args!("Source oomkilled: {lack}."));
    } else {
        findings.fail(format_args!("Source oomkilled is asked for, but {lack}."));
    }
    false
}

/// Where the loader looks. A library is never loaded here.
fn has_libjob(site: &Site) -> bool {
    let listed = match &site.slurmd {
        Some(slurmd) => slurmd.variable("LD_LIBRARY_PATH"),
        None => std::env::var("LD_LIBRARY_PATH").ok(),
    };
    let mut folders = listed.iter().flat_map(|it| it.split(':')).chain([
        "/usr/lib64",
        "/usr/lib",
        "/lib64",
        "/lib",
    ]);
    let cache = std::fs::read("/etc/ld.so.cache").unwrap_or_default();
    folders.any(|folder| Path::new(folder).join("libjob.so").exists())
        || cache.split(|&byte| byte == 0).any(|name| name.ends_with(b"/libjob.so"))
}

impl Sources {
    /// `None` if no kill would be reported.
    pub fn promise(&self, config: &Config, site: &Site) -> Option<Promise> {
        let &Self { has_log, has_counters, has_list, pids_match, paths_match } = self;
        let by_path = has_log && site.cgroups() != Cgroups::None && (paths_match || has_counters);
        let by_pid = has_log && pids_match && !site.jobs_have_own_pids();
        let has_monitor = config.monitor != MonitorChoice::None;
        (by_path || by_pid || has_counters || has_list).then_some(Promise {
            children: by_path || has_counters || has_list,
            task: (by_path || has_counters) && site.cgroups() == Cgroups::PerTask,
            pid: by_path || by_pid || has_list,
            cause: by_path || by_pid,
            command: by_path && by_pid && has_monitor && config.sample.is_some(),
            at_once: has_monitor && (by_path || has_counters),
        })
    }
}
