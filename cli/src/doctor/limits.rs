//! Is a job's memory limited, what happens at that limit, and how much may the advice ask for?

use super::findings::Findings;
use super::site::Site;
use oomparse::cgroup::Version;
use oomreport::Size;
use oomslurm::allowance::Allowance;
use oomwatch::config::{Config, MonitorChoice};

pub fn check(site: &Site, findings: &mut Findings) {
    if site.conf.has("JobAcctGatherParams", "overmemorykill") {
        findings.note(
            "With OverMemoryKill, Slurm can end a job before the kernel does. That gets no report.",
        );
    }
    let missing = site.missing_for_limits();
    if !missing.is_empty() {
        return findings.note(format_args!(
            "Jobs have no memory limit, so one can exhaust the node. A limit needs {}.",
            missing.join(", and ")
        ));
    }
    if site.limit_may_be_the_node() {
        findings.note(
            "SelectTypeParameters has no memory, so a job's limit can be the whole node. \
             CR_Core_Memory would change that.",
        );
    } else {
        findings.ok("Each job's memory is limited.");
    }

    let percent = |key| site.cgroup_conf.get(key).and_then(|it| it.parse::<f64>().ok());
    match percent("AllowedRAMSpace").filter(|_| site.cgroup_conf.is_on("ConstrainRAMSpace")) {
        Some(allowed) if allowed > 100.0 && site.cgroup_version == Some(Version::V2) => {
            findings.note(format_args!(
                "AllowedRAMSpace={allowed}: a job above its request is slowed down, and may never reach its limit."
            ));
        }
        Some(allowed) if allowed != 100.0 => findings.note(format_args!(
            "AllowedRAMSpace={allowed}: a job's limit is {allowed}% of its request. The advice allows for that."
        )),
        _ => {}
    }
    let has_swap = std::fs::read_to_string("/proc/swaps").is_ok_and(|it| it.lines().count() > 1);
    if has_swap && !site.cgroup_conf.is_on("ConstrainSwapSpace") {
        findings.note(
            "This node has swap, so a job above its limit crawls until that is full. \
             ConstrainSwapSpace=yes in cgroup.conf would end it at its limit.",
        );
    } else if has_swap && percent("AllowedSwapSpace").is_some_and(|allowed| allowed > 0.0) {
        findings
            .note("With AllowedSwapSpace, a job above its limit uses swap before it is killed.");
    }
}

pub fn check_max_mem(config: &Config, site: &Site, findings: &mut Findings) {
    let allowed_kb = Allowance::new(&site.conf, &findings.node, None).per_node_kb;
    let mib = |kb: u64| Size::kb(kb).exact();
    match (config.site.max_mem_kb, allowed_kb) {
        (Some(max), Some(allowed)) if max > allowed => findings.note(format_args!(
            "max_mem={} is more than a job can get on this node. max_mem={} would fit.",
            mib(max),
            mib(allowed)
        )),
        (Some(max), _) => findings.ok(format_args!("The advice stays within max_mem={}.", mib(max))),
        // Only the monitor reads slurm.conf.
        (None, Some(allowed)) if config.monitor != MonitorChoice::None => findings.ok(format_args!(
            "The advice stays within {}, by slurm.conf. If a QOS or a job_submit rule allows less, set max_mem=.",
            mib(allowed)
        )),
        (None, Some(allowed)) => findings.note(format_args!(
            "The advice can be more than a job can get. max_mem={} would fit this node.",
            mib(allowed)
        )),
        (None, None) => findings.note(
            "slurm.conf does not say how much a job can get on this node. max_mem= would bound the advice.",
        ),
    }
}
