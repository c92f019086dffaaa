//! `oom-detect doctor`

mod library;
mod monitor;
mod outlook;
mod outputs;
mod plugstack;
mod slurm;

use crate::args::Doctor;
use crate::slurm::conf::{self, Conf};
use crate::slurm::plugstack::{FILE_NAME, path as plugstack_path};
use crate::terminal::{Style, counted, paint, shown_path};
use oomwatch::config::Config;
use slurm::Slurm;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

/// What the checks found, in order.
#[derive(Default)]
struct Findings {
    lines: Vec<String>,
    failures: u64,
}

impl Findings {
    fn add(&mut self, style: Style, mark: &str, text: impl Display) {
        self.lines.push(format!("{} {text}", paint(style, format_args!("{mark:4}"))));
    }

    fn ok(&mut self, text: impl Display) {
        self.add(Style::Green, "ok", text);
    }

    /// It works, but could do more, or cannot be checked from here.
    fn note(&mut self, text: impl Display) {
        self.add(Style::Yellow, "note", text);
    }

    fn fail(&mut self, text: impl Display) {
        self.failures += 1;
        self.add(Style::Red, "FAIL", text);
    }
}

pub fn run(args: &Doctor, out: &mut impl Write) -> io::Result<bool> {
    let mut findings = Findings::default();
    examine(args, &mut findings);
    findings.lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    match findings.failures {
        0 => writeln!(out, "\nThe plugin is set up.")?,
        count => writeln!(out, "\n{} to mend.", counted(count, "problem"))?,
    }
    Ok(findings.failures == 0)
}

fn examine(args: &Doctor, findings: &mut Findings) {
    let slurm = Slurm::find();
    match &slurm {
        Some(slurm) => findings.ok(format_args!("Slurm {} is installed.", slurm.release)),
        None => findings
            .fail("Slurm is not installed: neither slurmd nor srun on the PATH gives a version."),
    }
    let path = args.conf.clone().unwrap_or_else(conf::usual_path);
    let conf = Conf::read(&path).map_err(|error| {
        findings
            .fail(format_args!("Cannot read {error}. Name slurm.conf with --conf or SLURM_CONF."));
    });
    let Ok(conf) = conf else { return };
    let folder = path.parent().unwrap_or(Path::new("/"));

    let entry = plugstack::check(&plugstack_path(&path, &conf), findings);
    let file = entry.as_ref().map_or(Path::new(FILE_NAME), |entry| &entry.file);
    let library = slurm::find_plugin(file, conf.get("PluginDir"), slurm.as_ref());
    match &library {
        Ok(library) => library::check(library, slurm.as_ref(), findings),
        Err(places) => {
            findings.fail(format_args!("{} is not installed{places}.", shown_path(file)))
        }
    }

    let node = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
    let arguments = entry.iter().flat_map(|entry| &entry.arguments).map(String::as_bytes);
    let (config, complaints) = Config::parse(arguments, node.split('.').next().unwrap_or_default());
    if entry.is_some() && complaints.is_empty() {
        findings.ok("Its arguments are valid.");
    }
    complaints.iter().for_each(|complaint| findings.fail(format_args!("It has a {complaint}.")));

    if let Ok(library) = &library {
        monitor::check(&config, library, findings);
    }

    let cgroup_conf = Conf::read(&folder.join("cgroup.conf")).unwrap_or_default();
    outlook::check(&config, &conf, &cgroup_conf, findings);
    outputs::check(&config, &cgroup_conf, findings);
}
