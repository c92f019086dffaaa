//! Drives the real sampler through a job, as the monitor does, and makes the real report.

use crate::job::{Job, Process};
use crate::node::{Machine, SimulatedNode, WAKE_UP, pid};
use oomparse::Name;
use oomreport::{Cause, Consumer, Measurement, Memory, Narrator, Role, Victim};
use oomsample::{AlertKind, Sampler, Settings, Workload};
use std::time::Duration;

pub struct Run {
    /// When, whom, and the report's facts.
    pub kill: Option<(f64, Process, Victim)>,
    pub alerts: Vec<(f64, AlertKind)>,
    pub peak: Option<Measurement>,
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub harmful_reads: u32,
}

pub fn simulate(job: &Job, machine: Machine, seed: u64) -> Run {
    let largest = |time| {
        job.processes(time).max_by(|&a, &b| job.anon_kb(a, time).total_cmp(&job.anon_kb(b, time)))
    };
    let kill =
        job.reaches(job.limit_kb.min(job.available_kb)).map(|time| (time, largest(time).unwrap()));
    let settings = Settings {
        longest_pause: Duration::from_secs(30),
        warn_percent: job.warn_percent,
        reads_processes: true,
        wants_peak: !seed.is_multiple_of(3),
        adds_to_a_peak: false,
        joins_late: false,
        shares_its_cgroup: false,
    };
    let mut sampler = Sampler::new(SimulatedNode::new(job.clone(), machine, kill), settings);
    let (end, mut rng, mut alerts) =
        (kill.map_or(job.end, |(time, _)| time), fastrand::Rng::with_seed(seed), Vec::new());
    sampler.note_task();
    loop {
        let node = sampler.node();
        let wakes =
            node.time(sampler.deadline()).max(node.clock().now) + machine.lateness * rng.f64();
        let mut clock = node.clock();
        (clock.now, clock.scan_time) = (wakes.min(end), 0.0);
        drop(clock);
        if wakes >= end {
            break;
        }
        node.spend(WAKE_UP);
        let found = sampler.sample();
        alerts.extend(found.iter().map(|alert| (sampler.node().clock().now, alert.kind)));
    }
    let cpu_seconds = sampler.node().clock().cpu;
    let kill = kill.map(|(time, process)| {
        let mut victim = as_the_kernel_reports(job, process, time);
        sampler.add_evidence(&mut victim, sampler.node().instant(time));
        (time, process, victim)
    });
    sampler.final_workload();
    let peak = kill.is_none().then(|| sampler.measurement(Workload::default())).flatten();
    Run {
        kill,
        alerts,
        peak,
        seconds: end,
        cpu_seconds,
        harmful_reads: sampler.node().clock().harmful_reads,
    }
}

fn as_the_kernel_reports(job: &Job, process: Process, time: f64) -> Victim {
    let mut victim = Victim::default();
    let Victim { record, facts } = &mut victim;
    let (limit_kb, anon_kb) = (job.limit_kb as u64, job.anon_kb(process, time) as u64);
    (record.job, record.step, record.task, record.role) =
        (Some(1), Some("0".into()), Some(0), Some(Role::Child));
    (record.pid, record.comm) = (Some(pid(process)), Some(job.programs[process.0].name.into()));
    (record.total_vm_kb, record.anon_rss_kb, record.rss_kb) =
        (Some(job.address_space_kb(process, time) as u64), Some(anon_kb), Some(anon_kb));
    facts.allocated_kb = Some(limit_kb);
    if job.available_kb < job.limit_kb {
        record.cause = Cause::Node;
        return victim;
    }
    (record.cause, record.limit_kb) = (Cause::JobLimit, Some(limit_kb));
    facts.memory = Memory {
        usage_kb: Some(limit_kb),
        anon_kb: Some(limit_kb),
        file_kb: Some(0),
        kernel_kb: Some(0),
        ..Memory::default()
    };
    for other in job.processes(time) {
        let (name, kb) = (job.programs[other.0].name, job.anon_kb(other, time) as u64);
        let total_vm_kb = job.address_space_kb(other, time) as u64;
        facts.processes.push(oomreport::Process {
            pid: pid(other),
            name: Name::new(name.as_bytes()),
            total_vm_kb,
            rss_kb: kb,
            anon_kb: Some(kb),
        });
        if facts.consumers.last().is_none_or(|last| last.name != name) {
            facts.consumers.push(Consumer { name: name.into(), ..Consumer::default() });
        }
        let program = facts.consumers.last_mut().unwrap();
        (program.processes, program.rss_kb, program.anon_kb) =
            (program.processes + 1, program.rss_kb + kb, Some(program.rss_kb + kb));
    }
    // The parser keeps only the largest rows.
    facts.processes.sort_by_key(|row| std::cmp::Reverse(row.rss_kb));
    facts.processes.truncate(1024);
    victim
}

pub fn report(victim: &Victim) -> String {
    Narrator::default().tell(victim).into_iter().map(|line| line.text + "\n").collect()
}
