//! `--try`: one small job that outgrows its limit.

use super::findings::Findings;
use super::promise::Promise;
use super::site::Site;
use crate::terminal::shown;
use oomreport::Report;
use oomreport::Victim;
use oomslurm::command::{self, Finished};
use oomwatch::config::TRIAL_JOB_NAME;
use std::io::{self, Write};
use std::process::Command;
use std::time::Duration;

const REQUEST_MIB: usize = 64;
/// Where no limit holds, this much harms no node.
const FILLED_MIB: usize = 4 * REQUEST_MIB;
const SURVIVED: &str = "survived";
/// srun waits a minute for the node, and the job may take two.
const OPTIONS: [&str; 4] = ["--immediate=60", "--time=2", "--ntasks=1", "--chdir=/"];
const LIMIT: Duration = Duration::from_secs(240);

/// The job's program.
pub fn outgrow(out: &mut impl Write) -> io::Result<()> {
    std::hint::black_box(vec![1_u8; FILLED_MIB << 20]);
    writeln!(out, "{SURVIVED}")
}

/// Only the plugin's own record knows the job's name. In a log, the program and its small limit show it.
pub fn is_trial(Victim { record, facts }: &Victim) -> bool {
    let is_small = record.limit_kb.is_some_and(|kb| kb < (FILLED_MIB as u64) << 10);
    facts.is_trial
        || (record.comm.as_deref() == Some("oom-detect")
            && record.cause.is_slurms_limit()
            && is_small)
}

pub fn check(site: &Site, promise: Promise, findings: &mut Findings) {
    if !site.missing_for_limits().is_empty() {
        return findings.fail("No job was tried, since it would have no limit to outgrow.");
    }
    let [stdout, stderr] = match run(site, &findings.node) {
        Ok(output) => {
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        }
        Err(error) => {
            return findings.fail(format_args!("The trial job did not finish: srun: {error}."));
        }
    };
    let report = Report::of_text(&stderr);
    let has_victim = report.has_victim() && (!promise.pid || stderr.contains("[oom-detect]"));
    let cause = report.cause_line().filter(|_| report.cause().is_slurms_limit());
    let said = || shown(Vec::from_iter(stderr.lines().take(6)).join(" / "));
    match cause {
        _ if stdout.contains(SURVIVED) => findings.fail(format_args!(
            "The trial job asked for {REQUEST_MIB}M, filled {FILLED_MIB}M and was not killed. It may have used swap."
        )),
        Some(line) if has_victim => findings.ok(format_args!("The trial job was killed, and told: {}", shown(line))),
        None if has_victim && !promise.cause => findings.ok("The trial job was killed, and told so."),
        _ => findings.fail(format_args!("The trial job did not get its report. srun said: {}", said())),
    }
}

fn run(site: &Site, node: &str) -> io::Result<Finished> {
    let mut srun =
        Command::new(site.slurm.as_ref().map_or("srun".into(), |it| it.prefix.join("bin/srun")));
    srun.args(OPTIONS)
        .arg(format!("--mem={REQUEST_MIB}M"))
        .arg(format!("--job-name={TRIAL_JOB_NAME}"));
    srun.args(site.slurmd.iter().map(|_| format!("--nodelist={node}")));
    srun.arg(std::env::current_exe()?).args(["doctor", "--worker"]);
    // Inside an allocation, srun would start a step of that job.
    srun.env("SLURM_CONF", &site.path).env_remove("SLURM_JOB_ID").env_remove("SLURM_JOBID");
    command::run(&mut srun, LIMIT)
}
