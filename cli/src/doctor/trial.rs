//! `--try`: one small job that outgrows its limit.

use super::Findings;
use super::promise::Promise;
use super::site::Site;
use crate::child;
use crate::terminal::shown;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

const REQUEST_MIB: usize = 64;
/// Where no limit holds, this much harms no node.
const FILLED_MIB: usize = 4 * REQUEST_MIB;
const SURVIVED: &str = "survived";
/// srun waits a minute for the node, and the job may take two.
const OPTIONS: [&str; 5] =
    ["--job-name=oom-detect-try", "--immediate=60", "--time=2", "--ntasks=1", "--chdir=/"];
const LIMIT: Duration = Duration::from_secs(240);

/// The job's program.
pub fn outgrow(out: &mut impl Write) -> io::Result<()> {
    std::hint::black_box(vec![1_u8; FILLED_MIB << 20]);
    writeln!(out, "{SURVIVED}")
}

pub fn check(site: &Site, promise: Promise, findings: &mut Findings) {
    if !site.missing_for_limits().is_empty() {
        return findings.fail("No job was tried, since it would have no limit to outgrow.");
    }
    let (stdout, stderr) = match run(site, &findings.node) {
        Ok(output) => output,
        Err(error) => {
            return findings.fail(format_args!("The trial job did not finish: srun: {error}."));
        }
    };
    let name = if promise.pid { "[oom-detect]" } else { "" };
    let has_victim = stderr.contains(&format!("{name} terminated by OOM killer."));
    let cause =
        stderr.lines().find(|line| line.contains("oom-detect: ") && line.contains(" reached its "));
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

fn run(site: &Site, node: &str) -> io::Result<(String, String)> {
    let mut srun =
        Command::new(site.slurm.as_ref().map_or("srun".into(), |it| it.prefix.join("bin/srun")));
    srun.args(OPTIONS).arg(format!("--mem={REQUEST_MIB}M"));
    srun.args(site.slurmd.iter().map(|_| format!("--nodelist={node}")));
    srun.arg(std::env::current_exe()?).args(["doctor", "--worker"]);
    // Inside an allocation, srun would start a step of that job.
    srun.env("SLURM_CONF", &site.path).env_remove("SLURM_JOB_ID").env_remove("SLURM_JOBID");
    let mut child =
        srun.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let stderr = child.stderr.take();
    let (stdout, _) = child::finish(child, LIMIT)?;
    let stderr = stderr.map(io::read_to_string).transpose()?.unwrap_or_default();
    Ok((String::from_utf8_lossy(&stdout).into(), stderr))
}
