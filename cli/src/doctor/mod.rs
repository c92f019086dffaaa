//! `oom-detect doctor`

mod epilog;
mod findings;
mod library;
mod limits;
mod monitor;
mod outputs;
mod plugstack;
mod promise;
mod retry;
mod site;
mod slurm;
mod slurmd;
mod sources;
mod trial;

pub use trial::is_trial;

use crate::args::Doctor;
use crate::terminal::shown_path;
use findings::Findings;
use oomslurm::plugstack::{FILE_NAME, path as plugstack_path};
use oomwatch::config::Config;
use promise::Promise;
use site::Site;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub fn run(args: &Doctor, out: &mut impl Write) -> io::Result<bool> {
    if args.worker {
        return trial::outgrow(out).map(|()| true);
    }
    let mut findings = Findings::default();
    let promise = examine(args, &mut findings);
    findings.promise = promise.filter(|_| findings.failures() == 0);
    if args.json {
        findings.write_json(out)?;
    } else {
        findings.write_text(out)?;
    }
    Ok(findings.failures() == 0)
}

fn examine(args: &Doctor, findings: &mut Findings) -> Option<Promise> {
    let host = nix::unistd::gethostname().unwrap_or_default();
    findings.node = host.to_string_lossy().split('.').next().unwrap_or_default().into();
    let named = args.conf.clone().or_else(|| std::env::var_os("SLURM_CONF").map(PathBuf::from));
    let site = Site::find(named, findings.about("slurm"))?;
    if let Some(name) = site.slurmd.as_ref().and_then(|slurmd| slurmd.node_name()) {
        findings.node = name.into();
    }

    let config = check_the_plugin(&site, findings);
    let sources = sources::check(&config, &site, findings);
    limits::check(&site, findings.about("limits"));
    limits::check_max_mem(&config, &site, findings.about("max_mem"));
    retry::check(&config, &site, &sources, findings.about("retry"));
    epilog::check(&config, &site, findings.about("epilog"));
    outputs::check(&config, &site.cgroup_conf, findings);

    let promise = sources.promise(&config, &site);
    match promise {
        None => findings
            .about("sources")
            .fail("Users get nothing: no source that is switched on works here."),
        Some(promise) if args.trial && findings.failures() == 0 => {
            trial::check(&site, promise, findings.about("try"));
        }
        Some(_) => {}
    }
    promise
}

fn check_the_plugin(site: &Site, findings: &mut Findings) -> Config {
    let path = plugstack_path(&site.path, &site.conf);
    let entry = plugstack::check(&path, site.is_configless(), findings.about("plugstack"));
    let file = entry.as_ref().map_or(Path::new(FILE_NAME), |entry| &entry.file);
    let library = slurm::find_plugin(file, site.conf.get("PluginDir"), site.slurm.as_ref());
    findings.about("library");
    match &library {
        Ok(library) => library::check(library, site.slurm.as_ref(), findings),
        Err(places) => {
            findings.fail(format_args!("{} is not installed{places}.", shown_path(file)))
        }
    }

    let arguments = entry.iter().flat_map(|entry| &entry.arguments).map(String::as_bytes);
    let (config, complaints) = Config::parse(arguments, &findings.node);
    findings.about("arguments");
    if entry.is_some() && complaints.is_empty() {
        findings.ok("Its arguments are valid.");
    }
    complaints.iter().for_each(|complaint| findings.fail(format_args!("It has a {complaint}.")));

    if let Ok(library) = &library {
        monitor::check(&config, library, findings.about("monitor"));
    }
    config
}
