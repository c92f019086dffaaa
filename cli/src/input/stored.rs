//! Reads a record of schema 1. Earlier releases wrote fewer keys, and later ones may write more.

use crate::terminal::shown;
use oomreport::{
    Cause, Consumer, Facts, Group, Growth, MemoryOption, Record, Reservation, Role, Source,
    Timestamp, Victim,
};
use serde::Deserialize;

#[derive(Deserialize)]
struct Stored {
    time: Option<String>,
    node: Option<String>,
    job: Option<u32>,
    step: Option<String>,
    sluid: Option<String>,
    task: Option<u32>,
    role: Option<String>,
    uid: Option<u32>,
    pid: Option<u32>,
    comm: Option<String>,
    cgroup: Option<String>,
    total_vm_kb: Option<u64>,
    rss_kb: Option<u64>,
    anon_rss_kb: Option<u64>,
    file_rss_kb: Option<u64>,
    shmem_rss_kb: Option<u64>,
    limit_kb: Option<u64>,
    cause: Option<String>,
    source: Option<String>,
    command: Option<String>,
    rank: Option<u32>,
    run_time_ms: Option<u64>,
    array_job: Option<u32>,
    array_task: Option<u32>,
    suggested_mem_kb: Option<u64>,
    facts: Option<StoredFacts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StoredFacts {
    limit_cgroup: Option<String>,
    usage_kb: Option<u64>,
    anon_kb: Option<u64>,
    file_kb: Option<u64>,
    shmem_kb: Option<u64>,
    kernel_kb: Option<u64>,
    consumers: Vec<StoredConsumer>,
    job_limit_kb: Option<u64>,
    allocated_kb: Option<u64>,
    option: Option<StoredOption>,
    option_is_unsure: bool,
    component: Option<u32>,
    ceiling_kb: Option<u64>,
    job_held_kb: Option<u64>,
    job_peak_kb: Option<u64>,
    node_kb: Option<u64>,
    memory_nodes: Option<String>,
    group: Option<StoredGroup>,
    uncounted: bool,
    unconfirmed: bool,
    manual: bool,
    not_a_limit: bool,
    has_gpus: bool,
    ends_step: bool,
    reservation: Option<StoredReservation>,
    growth: Option<StoredGrowth>,
    script: Option<String>,
    java_heap_kb: Option<u64>,
    time_left_s: Option<u64>,
    help: Option<String>,
}

#[derive(Deserialize)]
struct StoredConsumer {
    name: String,
    script: Option<String>,
    processes: u32,
    rss_kb: u64,
    anon_kb: Option<u64>,
}

#[derive(Deserialize)]
struct StoredOption {
    per_node_mb: Option<u64>,
    per_cpu_mb: Option<u64>,
    per_gpu_mb: Option<u64>,
}

#[derive(Deserialize)]
struct StoredGroup {
    first_pid: Option<u32>,
}

#[derive(Deserialize)]
struct StoredReservation {
    unfilled_kb: u64,
    processes: u32,
    #[serde(default)]
    was_seen_filling: bool,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
enum StoredGrowth {
    Allocation {
        kb: u64,
    },
    Sudden {
        kb: u64,
        ms: u64,
    },
    Steady {
        kb: u64,
        ms: u64,
    },
    Workers {
        started: u32,
        ms: u64,
    },
    #[serde(other)]
    OfALaterRelease,
}

pub fn parse(line: &[u8]) -> Result<Victim, String> {
    let mut stored: Stored =
        serde_json::from_slice(line).map_err(|error| format!("a damaged record ({error})"))?;
    let facts = stored.facts.take().map(facts).unwrap_or_default();
    let mut victim = Victim::from(record(stored));
    victim.facts = facts;
    Ok(victim)
}

fn record(stored: Stored) -> Record {
    let time = stored.time.and_then(|time| time.parse::<jiff::Timestamp>().ok());
    let parts = [stored.anon_rss_kb, stored.file_rss_kb, stored.shmem_rss_kb];
    let mut record = Record::default();
    record.time = time.and_then(|time| Timestamp::from_unix_us(time.as_microsecond()));
    record.node = stored.node.map(shown);
    record.job = stored.job;
    record.step = stored.step.map(shown);
    record.sluid = stored.sluid.map(shown);
    record.task = stored.task;
    record.role = stored.role.as_deref().and_then(Role::from_word);
    record.uid = stored.uid;
    record.pid = stored.pid;
    record.comm = stored.comm.map(shown);
    record.cgroup = stored.cgroup.map(shown);
    record.total_vm_kb = stored.total_vm_kb;
    record.rss_kb = stored.rss_kb.or(parts.into_iter().flatten().reduce(u64::saturating_add));
    [record.anon_rss_kb, record.file_rss_kb, record.shmem_rss_kb] = parts;
    record.limit_kb = stored.limit_kb;
    record.cause = stored.cause.as_deref().and_then(Cause::from_word).unwrap_or_default();
    record.source = stored.source.as_deref().and_then(Source::from_word).unwrap_or_default();
    record.command = stored.command.map(shown);
    record.rank = stored.rank;
    record.run_time_ms = stored.run_time_ms;
    record.array_job = stored.array_job;
    record.array_task = stored.array_task;
    record.suggested_mem_kb = stored.suggested_mem_kb;
    record
}

fn facts(stored: StoredFacts) -> Facts {
    let mut facts = Facts::default();
    facts.limit_cgroup = stored.limit_cgroup.map(shown);
    facts.usage_kb = stored.usage_kb;
    facts.anon_kb = stored.anon_kb;
    facts.file_kb = stored.file_kb;
    facts.shmem_kb = stored.shmem_kb;
    facts.kernel_kb = stored.kernel_kb;
    facts.consumers = stored.consumers.into_iter().map(consumer).collect();
    facts.job_limit_kb = stored.job_limit_kb;
    facts.allocated_kb = stored.allocated_kb;
    facts.option = stored.option.and_then(option);
    facts.option_is_unsure = stored.option_is_unsure;
    facts.component = stored.component;
    facts.ceiling_kb = stored.ceiling_kb;
    facts.job_held_kb = stored.job_held_kb;
    facts.job_peak_kb = stored.job_peak_kb;
    facts.node_kb = stored.node_kb;
    facts.memory_nodes = stored.memory_nodes.map(shown);
    facts.group = stored.group.map(group);
    facts.uncounted = stored.uncounted;
    facts.unconfirmed = stored.unconfirmed;
    facts.manual = stored.manual;
    facts.not_a_limit = stored.not_a_limit;
    facts.has_gpus = stored.has_gpus;
    facts.ends_step = stored.ends_step;
    facts.reservation = stored.reservation.map(reservation);
    facts.growth = stored.growth.and_then(growth);
    facts.script = stored.script.map(shown);
    facts.java_heap_kb = stored.java_heap_kb;
    facts.time_left_s = stored.time_left_s;
    facts.help = stored.help.map(shown);
    facts
}

fn consumer(stored: StoredConsumer) -> Consumer {
    let mut consumer = Consumer::default();
    consumer.name = shown(stored.name);
    consumer.script = stored.script.map(shown);
    consumer.processes = stored.processes;
    consumer.rss_kb = stored.rss_kb;
    consumer.anon_kb = stored.anon_kb;
    consumer
}

fn option(stored: StoredOption) -> Option<MemoryOption> {
    (stored.per_node_mb.map(MemoryOption::PerNode))
        .or(stored.per_cpu_mb.map(MemoryOption::PerCpu))
        .or(stored.per_gpu_mb.map(MemoryOption::PerGpu))
}

fn group(stored: StoredGroup) -> Group {
    let mut group = Group::default();
    group.first_pid = stored.first_pid;
    group
}

fn reservation(stored: StoredReservation) -> Reservation {
    let mut reservation = Reservation::default();
    reservation.unfilled_kb = stored.unfilled_kb;
    reservation.processes = stored.processes;
    reservation.was_seen_filling = stored.was_seen_filling;
    reservation
}

fn growth(stored: StoredGrowth) -> Option<Growth> {
    Some(match stored {
        StoredGrowth::Allocation { kb } => Growth::Allocation { kb },
        StoredGrowth::Sudden { kb, ms } => Growth::Sudden { kb, ms },
        StoredGrowth::Steady { kb, ms } => Growth::Steady { kb, ms },
        StoredGrowth::Workers { started, ms } => Growth::Workers { started, ms },
        StoredGrowth::OfALaterRelease => return None,
    })
}
