//! Adds to a victim what the sampler remembers: its command, its need, and how the memory grew.

use crate::sampler::{Filling, History, Process, Remembered, Sampler};
use nix::time::{ClockId, clock_gettime};
use oomreport::{Cause, Consumer, Growth, Reservation, Role, Victim};
use std::time::{Duration, Instant};

/// Workers that start within less time have started together.
const SHORTEST_RAMP: Duration = Duration::from_millis(500);

pub fn add(victim: &mut Victim, sampler: &Sampler, killed_at: Instant) {
    let remembered = sampler.remembered();
    let filling = remembered.as_ref().and_then(|remembered| {
        add_other_processes(victim, remembered, killed_at);
        add_own_process(victim, remembered, killed_at)
    });
    let Victim { record, facts, .. } = &*victim;
    let has_its_limit = |limit_kb| {
        let mut gauges = sampler.gauges.iter();
        gauges.find(|gauge| gauge.reading.is_some_and(|it| it.limit_kb == Some(limit_kb)))
    };
    if matches!(record.cause, Cause::JobLimit | Cause::StepLimit)
        && let Some(limit_kb) = record.limit_kb
        && let Some(gauge) = has_its_limit(limit_kb)
    {
        let workers = remembered.and_then(|it| workers(victim, &it, &gauge.history, killed_at));
        let alike = facts.reservation.map_or(1, |it| u64::from(it.processes.max(1)));
        let is_large =
            |it: &Filling| it.was_seen && it.allocation_kb.saturating_mul(alike) >= limit_kb / 2;
        let allocation =
            filling.filter(is_large).map(|it| Growth::Allocation { kb: it.allocation_kb });
        victim.facts.growth =
            workers.or(allocation).or_else(|| gauge.history.growth(limit_kb, killed_at));
    }
}

/// With no victim: what the processes have yet to fill, by their latest samples.
pub fn add_reservations(victim: &mut Victim, sampler: &Sampler) {
    let Some(remembered) = sampler.remembered() else { return };
    let mut all = Reservation::default();
    all.was_seen_filling = true;
    for filling in remembered.all().map(|(_, process)| process.latest_filling()) {
        if filling.was_seen && filling.unfilled_kb > 0 {
            all.unfilled_kb = all.unfilled_kb.saturating_add(filling.unfilled_kb);
            all.processes += 1;
        }
    }
    victim.facts.reservation = Some(all);
}

/// The time since the node's boot, on the clock of a process's start.
fn since_boot(time: Instant) -> Option<Duration> {
    Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?).checked_sub(time.elapsed())
}

fn ms(time: Duration) -> u64 {
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

fn script(process: &Process) -> Option<String> {
    process.command.as_ref()?.script.as_deref().map(String::from)
}

fn add_own_process(
    victim: &mut Victim,
    remembered: &Remembered<'_>,
    killed_at: Instant,
) -> Option<Filling> {
    let Victim { record, facts, .. } = victim;
    let process =
        remembered.get(record.pid?, record.comm.as_ref()?, record.role == Some(Role::Task))?;
    // One that started later took over the pid of a victim whose line was read late.
    let run_time = since_boot(killed_at)?.checked_sub(process.stat.started)?;
    if let Some(command) = &process.command {
        record.command = Some(command.text.to_string());
        record.rank = command.rank;
        facts.java_heap_kb = command.java_heap_kb;
    }
    record.run_time_ms = Some(ms(run_time));
    facts.script = script(process);

    let filling = process.filling(record.total_vm_kb?, record.anon_rss_kb?, killed_at);
    // A JVM that was sampled before it reserved its heap seems to have made a huge allocation.
    let is_evidence = filling.was_seen || record.comm.as_deref() != Some("java");
    let unfilled_kb = if is_evidence { filling.unfilled_kb } else { 0 };
    victim.facts.reservation = Some(Reservation::around(victim, unfilled_kb, filling.was_seen));
    Some(filling)
}

/// Splits each program by its scripts, and notes what each process still had to fill.
fn add_other_processes(victim: &mut Victim, remembered: &Remembered<'_>, killed_at: Instant) {
    let Victim { record, facts, .. } = victim;
    for row in &mut facts.processes {
        let name = row.name.to_string();
        let was_a_task = Some(row.pid) == record.pid && record.role == Some(Role::Task);
        let Some(process) = remembered.get(row.pid, &name, was_a_task) else { continue };
        let filling =
            process.filling(row.total_vm_kb, row.anon_kb.unwrap_or(row.rss_kb), killed_at);
        row.unfilled_kb = if filling.was_seen { filling.unfilled_kb } else { 0 };
        if let Some(script) = script(process) {
            move_to_script(&mut facts.consumers, row, name, script);
        }
    }
    facts.consumers.retain(|consumer| consumer.processes > 0);
    facts.consumers.sort_by_key(|consumer| std::cmp::Reverse(consumer.rss_kb));
}

fn move_to_script(
    consumers: &mut Vec<Consumer>,
    row: &oomreport::Process,
    name: String,
    script: String,
) {
    let place = |script: Option<&String>| {
        consumers.iter().position(|it| it.name == name && it.script.as_ref() == script)
    };
    let (Some(from), to) = (place(None), place(Some(&script))) else { return };
    let source = &mut consumers[from];
    source.processes = source.processes.saturating_sub(1);
    source.rss_kb = source.rss_kb.saturating_sub(row.rss_kb);
    source.anon_kb = source.anon_kb.zip(row.anon_kb).map(|(all, own)| all.saturating_sub(own));
    let to = to.unwrap_or_else(|| {
        let mut consumer = Consumer::default();
        consumer.name = name;
        consumer.script = Some(script);
        consumer.anon_kb = Some(0);
        consumers.push(consumer);
        consumers.len() - 1
    });
    let target = &mut consumers[to];
    target.processes += 1;
    target.rss_kb = target.rss_kb.saturating_add(row.rss_kb);
    target.anon_kb = target.anon_kb.zip(row.anon_kb).map(|(all, own)| all.saturating_add(own));
}

/// Whether the largest program gained many processes while the second half of the memory filled.
fn workers(
    victim: &Victim,
    remembered: &Remembered<'_>,
    history: &History,
    killed_at: Instant,
) -> Option<Growth> {
    let Victim { record, facts, .. } = victim;
    let half_full = history.last_at_most(record.limit_kb? / 2, killed_at)?;
    let (name, since) = (&facts.consumers.first()?.name, since_boot(half_full)?);
    let (mut earlier, mut started) = (0, 0);
    for row in facts.processes.iter().filter(|row| row.name.to_string() == *name) {
        match remembered.get(row.pid, name, false) {
            Some(process) if process.stat.started <= since => earlier += 1,
            Some(_) => started += 1,
            None => started += u32::from(remembered.is_newer(row.pid, half_full)),
        }
    }
    let time = killed_at - half_full;
    (earlier > 0 && started >= 2 && started * 3 >= earlier && time >= SHORTEST_RAMP)
        .then_some(Growth::Workers { started, ms: ms(time) })
}
