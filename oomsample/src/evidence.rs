//! Adds to a victim what the sampler remembers: its command, its need, and how the memory grew.

use crate::files::SMALLEST_FILE_KB;
use crate::filling::Filling;
use crate::gauge::Gauge;
use crate::history::{History, ms};
use crate::node::{Node, Sizes};
use crate::table::{Process, Remembered};
use oomreport::{Consumer, Growth, JobMemory, Reservation, Role, Source, Victim};
use std::time::{Duration, Instant};

/// Workers that start within less time have started together.
const SHORTEST_RAMP: Duration = Duration::from_millis(500);

type Row = oomreport::Process;

pub fn add<N: Node>(
    victim: &mut Victim,
    gauges: &[Gauge],
    remembered: Option<Remembered<'_, N>>,
    killed_at: Instant,
) {
    // The list gives no time of death, so its victims cannot be placed among the samples.
    if victim.record.source == Source::OomKilled {
        return;
    }
    let filling = remembered.as_ref().and_then(|remembered| {
        group_by_script(victim, remembered);
        victim.facts.files_kb =
            Some(remembered.files().most_kb).filter(|&kb| kb >= SMALLEST_FILE_KB);
        let own = add_own_process(victim, remembered, killed_at)?;
        victim.facts.reservation = Some(reservation(victim, own, remembered, killed_at));
        Some(own)
    });
    let (cause, limit_kb) = (victim.record.cause, victim.record.limit_kb);
    let has_its_limit = |gauge: &&Gauge| gauge.reading.is_some_and(|it| it.limit_kb == limit_kb);
    if let Some((gauge, limit_kb)) =
        gauges.iter().find(has_its_limit).zip(limit_kb).filter(|_| cause.is_slurms_limit())
    {
        add_unlisted_hugetlb(victim, gauge);
        let workers =
            remembered.and_then(|it| more_workers(victim, &it, &gauge.history, killed_at));
        let alike = victim.facts.reservation.map_or(1, |it| u64::from(it.processes.max(1)));
        let allocation = filling
            .filter(|it| it.is_one_allocation && it.size_kb.saturating_mul(alike) >= limit_kb / 2);
        let end_kb = limit_kb + victim.facts.memory.swap_kb.unwrap_or(0);
        victim.facts.growth = workers
            .or(allocation.map(|it| Growth::Allocation { kb: it.size_kb }))
            .or_else(|| gauge.history.growth(end_kb, killed_at));
    }
    victim.update_suggestion();
}

/// With no victim: what the cgroup holds, and what its processes have yet to fill.
pub fn add_to_job<N: Node>(
    job: &mut JobMemory,
    gauge: &Gauge,
    remembered: Option<Remembered<'_, N>>,
    now: Instant,
) {
    let Some(reading) = gauge.reading else { return };
    job.swap_kb = reading.memory.swap_kb;
    let Some(remembered) = remembered else { return };
    let fillings = remembered.all().filter_map(|(_, it)| it.probe.as_ref()?.latest_filling(now));
    job.reservation = Some(sum(fillings));
    // At the limit, only a part of the files can be resident.
    let files = remembered.files();
    job.files_kb =
        files.most_kb.max(if reading.is_near_a_limit() { files.mapped_data_kb } else { 0 });
}

/// The job has grown from its last sample to its limit.
pub fn add_kill_to_job(job: &mut JobMemory, gauge: &Gauge, killed_at: Instant) {
    let Some((reading, limit_kb)) = gauge.reading.zip(job.limit_kb) else { return };
    if let Some(reservation) = &mut job.reservation {
        let grown_kb = limit_kb.saturating_sub(reading.most_need_kb());
        reservation.unfilled_kb = reservation.unfilled_kb.saturating_sub(grown_kb);
    }
    job.growth = gauge.history.growth(limit_kb + job.swap_kb.unwrap_or(0), killed_at);
}

fn sum(fillings: impl Iterator<Item = Filling>) -> Reservation {
    fillings.fold(Reservation::default(), |all, it| Reservation {
        unfilled_kb: all.unfilled_kb.saturating_add(it.unfilled_kb),
        processes: all.processes + 1,
        was_seen_filling: true,
        may_include_idle: all.may_include_idle || !it.is_one_allocation,
    })
}

fn add_unlisted_hugetlb(Victim { facts, .. }: &mut Victim, gauge: &Gauge) {
    let sampled_kb = gauge.reading.and_then(|it| it.memory.hugetlb_kb).filter(|&kb| kb > 0);
    if facts.memory.hugetlb_kb.is_none() && sampled_kb.is_some() {
        facts.memory.hugetlb_kb = facts.memory.unexplained_kb();
    }
}

fn script(process: &Process) -> Option<String> {
    process.command.as_ref()?.script.as_deref().map(String::from)
}

fn add_own_process<N: Node>(
    Victim { record, facts }: &mut Victim,
    remembered: &Remembered<'_, N>,
    killed_at: Instant,
) -> Option<Filling> {
    let process =
        remembered.get(record.pid?, record.comm.as_ref()?, record.role == Some(Role::Task))?;
    // One that started later took over the pid of a victim whose line was read late.
    let run_time = remembered.node.since_boot(killed_at)?.checked_sub(process.stat.started)?;
    if let Some(command) = &process.command {
        record.command = Some(command.text.to_string());
        record.rank = command.rank;
        facts.java_heap_kb = command.java_heap_kb;
    }
    facts.tunables = remembered.tunables(process);
    record.run_time_ms = Some(ms(run_time));
    facts.script = script(process);
    process.probe.as_ref()?.filling(
        Sizes { total_vm_kb: record.total_vm_kb?, anon_kb: record.anon_rss_kb? },
        killed_at,
    )
}

/// Another process counts if it was seen filling a mapping, or if it is of the victim's program and size.
fn reservation<N: Node>(
    Victim { record, facts }: &Victim,
    own: Filling,
    remembered: &Remembered<'_, N>,
    killed_at: Instant,
) -> Reservation {
    let end_kb = record.anon_rss_kb.unwrap_or(0).saturating_add(own.unfilled_kb);
    let filling_of = |row: &Row| {
        let (name, anon_kb) = (row.name.to_string(), row.anon_kb.unwrap_or(row.rss_kb));
        let probe = remembered.get(row.pid, &name, false).and_then(|it| it.probe.as_ref());
        let seen = probe
            .and_then(|it| it.filling(Sizes { total_vm_kb: row.total_vm_kb, anon_kb }, killed_at));
        let is_alike = Some(&name) == record.comm.as_ref()
            && row.total_vm_kb.abs_diff(record.total_vm_kb?) <= own.size_kb / 8;
        seen.or(is_alike.then(|| Filling { unfilled_kb: end_kb.saturating_sub(anon_kb), ..own }))
    };
    let others =
        facts.processes.iter().filter(|row| Some(row.pid) != record.pid).filter_map(filling_of);
    sum(others.filter(|it| it.unfilled_kb > own.unfilled_kb / 16).chain([own]))
}

/// Splits each program by its scripts, and notes which of its processes started the others.
fn group_by_script<N: Node>(Victim { record, facts }: &mut Victim, remembered: &Remembered<'_, N>) {
    for row in &facts.processes {
        let name = row.name.to_string();
        let was_a_task = Some(row.pid) == record.pid && record.role == Some(Role::Task);
        let Some(process) = remembered.get(row.pid, &name, was_a_task) else { continue };
        let script = script(process);
        if let Some(script) = &script {
            move_to_script(&mut facts.consumers, row, &name, script);
        }
        let program = facts.consumers.iter_mut().find(|it| it.name == name && it.script == script);
        if let Some(program) = program.filter(|_| process.has_forked_its_like) {
            program.parent_kb = program.parent_kb.max(Some(row.rss_kb));
        }
    }
    facts.consumers.retain(|consumer| consumer.processes > 0);
    facts.consumers.sort_by_key(|consumer| std::cmp::Reverse(consumer.rss_kb));
}

fn move_to_script(consumers: &mut Vec<Consumer>, row: &Row, name: &str, script: &str) {
    let place =
        |script| consumers.iter().position(|it| it.name == name && it.script.as_deref() == script);
    let (Some(from), to) = (place(None), place(Some(script))) else { return };
    let source = &mut consumers[from];
    source.processes = source.processes.saturating_sub(1);
    source.rss_kb = source.rss_kb.saturating_sub(row.rss_kb);
    source.anon_kb = source.anon_kb.zip(row.anon_kb).map(|(all, own)| all.saturating_sub(own));
    let to = to.unwrap_or_else(|| {
        consumers.push(Consumer {
            name: name.into(),
            script: Some(script.into()),
            anon_kb: Some(0),
            ..Consumer::default()
        });
        consumers.len() - 1
    });
    let target = &mut consumers[to];
    target.processes += 1;
    target.rss_kb = target.rss_kb.saturating_add(row.rss_kb);
    target.anon_kb = target.anon_kb.zip(row.anon_kb).map(|(all, own)| all.saturating_add(own));
}

/// Whether the largest program kept its workers and gained many more, while the second half of the memory filled.
fn more_workers<N: Node>(
    Victim { record, facts }: &Victim,
    remembered: &Remembered<'_, N>,
    history: &History,
    killed_at: Instant,
) -> Option<Growth> {
    let limit_kb = record.limit_kb?;
    let half_full = history.last_at_most(limit_kb / 2, killed_at)?;
    let (name, since) = (&facts.consumers.first()?.name, remembered.node.since_boot(half_full)?);
    let rows = Vec::from_iter(facts.processes.iter().filter(|row| row.name.to_string() == *name));
    let (mut earlier, mut started, mut parents_kb) = (0, 0, 0);
    for row in &rows {
        match remembered.get(row.pid, name, false) {
            Some(process) if process.has_forked_its_like => {
                parents_kb += row.anon_kb.unwrap_or(row.rss_kb)
            }
            Some(process) if process.stat.started <= since => earlier += 1,
            Some(_) => started += 1,
            None => started += u32::from(remembered.is_newer(row.pid, half_full)),
        }
    }
    // One that was there before may be a parent whose children all came and went unseen.
    let has_had_workers = earlier >= if parents_kb > 0 { 1 } else { 2 };
    let time = killed_at - half_full;
    let is_a_ramp =
        has_had_workers && started >= 2 && started * 3 >= earlier && time >= SHORTEST_RAMP;
    (is_a_ramp && parents_kb < limit_kb / 2 && remembered.has_only_gained(rows.first()?.name))
        .then_some(Growth::Workers { started, ms: ms(time) })
}
