//! The configuration that slurmd really uses, and what Slurm makes of it.

use super::findings::Findings;
use super::slurm::Slurm;
use super::slurmd::Slurmd;
use crate::terminal::shown_path;
use oomparse::cgroup::Version;
use oomslurm::Release;
use oomslurm::conf::{self, CONFIGLESS, Conf};
use std::path::{Path, PathBuf};

pub struct Site {
    pub slurm: Option<Slurm>,
    pub slurmd: Option<Slurmd>,
    pub path: PathBuf,
    pub conf: Conf,
    pub cgroup_conf: Conf,
    /// `None` if Slurm has no memory controller to use.
    pub cgroup_version: Option<Version>,
}

/// The smallest memory cgroup that Slurm makes for a step.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cgroups {
    None,
    PerStep,
    PerTask,
}

impl Site {
    /// `named` is a slurm.conf that the caller wants checked, whatever slurmd uses.
    pub fn find(named: Option<PathBuf>, findings: &mut Findings) -> Option<Self> {
        let mut slurmd = Slurmd::find();
        let running = slurmd.as_ref().and_then(|it| Slurm::ask(it.program()?));
        let default = |slurm: Option<&Slurm>| conf::default_path(slurm.map(|it| &*it.prefix));
        let slurmds_conf =
            slurmd.as_ref().map(|it| it.named_conf().unwrap_or_else(|| default(running.as_ref())));
        let other_conf = slurmds_conf.as_ref().filter(|its| {
            named.as_ref().is_some_and(|named| named.canonicalize().ok() != its.canonicalize().ok())
        });
        if let Some(its) = other_conf {
            findings
                .note(format_args!("The running slurmd uses another file: {}.", shown_path(its)));
            slurmd = None;
        } else if slurmd.is_none() {
            findings
                .note("No slurmd runs here. Only a check on a compute node shows what jobs get.");
        }

        let slurm = running.filter(|_| slurmd.is_some()).or_else(Slurm::on_the_path);
        findings.slurm = slurm.as_ref().map(|slurm| slurm.release.to_string());
        match &slurm {
            Some(slurm) => findings.ok(format_args!("Slurm {} is installed.", slurm.release)),
            None => findings.fail(
                "Slurm is not installed: neither slurmd nor srun on the PATH gives a version.",
            ),
        }

        let path = named.or(slurmds_conf).unwrap_or_else(|| default(slurm.as_ref()));
        findings.conf = Some(shown_path(&path));
        let conf = Conf::read(&path).map_err(|error| {
            findings.fail(format_args!(
                "Cannot read {error}. Name slurm.conf with --conf or SLURM_CONF."
            ));
        });
        let conf = conf.ok()?;
        let cgroup_conf = Conf::read(&path.with_file_name("cgroup.conf")).unwrap_or_default();
        let mut site = Self { slurm, slurmd, path, conf, cgroup_conf, cgroup_version: None };
        if !site.cgroup_conf.has("CgroupPlugin", "disabled") {
            site.cgroup_version = oomwatch::cgroups::of_process(site.process()).ok().map(|it| it.0);
        }
        let origin = if site.is_configless() { ", a copy of the controller's" } else { "" };
        findings.ok(format_args!("Its configuration is {}{origin}.", shown_path(&site.path)));
        Some(site)
    }

    pub fn is_configless(&self) -> bool {
        self.path == Path::new(CONFIGLESS)
    }

    /// The name in `/proc` of slurmd, or else of this process.
    pub fn process(&self) -> String {
        self.slurmd.as_ref().map_or("self".into(), |slurmd| slurmd.pid.to_string())
    }

    pub fn is_at_least(&self, release: Release) -> bool {
        self.slurm.as_ref().is_none_or(|slurm| slurm.release >= release)
    }

    /// Those of Slurm's commands that are not installed here, as a list in words.
    pub fn lacks(&self, names: &[&str]) -> Option<String> {
        let programs = self.slurm.as_ref()?.programs();
        Some(Vec::from_iter(names.iter().copied().filter(|name| !programs.has(name))).join(" and "))
            .filter(|it| !it.is_empty())
    }

    /// Whether Slurm hands out memory, as it does CPUs.
    fn allocates_memory(&self) -> bool {
        match self.conf.get("SelectTypeParameters") {
            Some(_) => self.conf.has("SelectTypeParameters", "memory"),
            None => {
                let is_cons_tres = self.conf.get("SelectType").is_none()
                    || self.conf.has("SelectType", "cons_tres");
                is_cons_tres && self.is_at_least(Release(23, 11))
            }
        }
    }

    /// The settings that are missing for task/cgroup to set a memory limit.
    pub fn missing_for_limits(&self) -> Vec<&'static str> {
        let constrains =
            ["ConstrainRAMSpace", "ConstrainSwapSpace"].map(|it| self.cgroup_conf.is_on(it));
        let needs = [
            (self.cgroup_version.is_some(), "the memory cgroup controller"),
            (self.conf.has("TaskPlugin", "cgroup"), "TaskPlugin=task/cgroup in slurm.conf"),
            (
                self.allocates_memory() || !self.is_at_least(Release(23, 2)),
                "memory in SelectTypeParameters, such as CR_Core_Memory",
            ),
            (constrains.contains(&true), "ConstrainRAMSpace=yes in cgroup.conf"),
        ];
        needs.into_iter().filter(|(is_met, _)| !is_met).map(|(_, setting)| setting).collect()
    }

    /// Before Slurm 23.02, the limit of a job that is allocated no memory can be the whole node.
    pub fn limit_may_be_the_node(&self) -> bool {
        !self.allocates_memory()
    }

    pub fn cgroups(&self) -> Cgroups {
        let Self { conf, cgroup_conf, .. } = self;
        let has_limits = self.missing_for_limits().is_empty();
        let constrains_others = conf.has("TaskPlugin", "cgroup")
            && (cgroup_conf.is_on("ConstrainCores") || cgroup_conf.is_on("ConstrainDevices"));
        let tracks = conf.get("ProctrackType").is_none() || conf.has("ProctrackType", "cgroup");
        match self.cgroup_version {
            None => Cgroups::None,
            _ if conf.has("JobAcctGatherType", "cgroup") => Cgroups::PerTask,
            _ if has_limits && self.is_at_least(Release(21, 8)) => Cgroups::PerTask,
            Some(Version::V2) if constrains_others => Cgroups::PerTask,
            Some(Version::V2) if tracks => Cgroups::PerStep,
            _ if has_limits => Cgroups::PerStep,
            _ => Cgroups::None,
        }
    }

    /// Whether `namespace/linux` gives jobs pids of their own.
    pub fn jobs_have_own_pids(&self) -> bool {
        let lines = conf::lines(&self.path.with_file_name("namespace.yaml"), 0).unwrap_or_default();
        self.conf.has("NamespaceType", "linux")
            && lines.iter().any(|line| line.to_lowercase().contains("clone_newpid"))
    }
}
