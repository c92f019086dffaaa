//! The machine that the sampler sees. Each read takes time, and its statistics can be old.

use crate::job::{Job, Process};
use oomparse::Name;
use oomreport::Memory;
use oomsample::cgroups::HostMemory;
use oomsample::{
    Activity, Command, DataFile, Limits, Locking, Mapping, Marks, Node, Sizes, Stat, Stats, Told,
    Transfers,
};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

const FIRST_PID: u32 = 1000;
const PIDS_PER_PROGRAM: u32 = 1_000_000;
const BOOTED: f64 = 1000.0;

// In microseconds, on a server whose caches are cold after each sleep.
pub const WAKE_UP: f64 = 20.0;
const SMALL_FILE: f64 = 10.0;
const STATISTICS: f64 = 30.0;
const PAGE_TABLES: f64 = 300.0;

#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub cores: u32,
    /// Each read takes so many times as long as the constants say.
    pub slowness: f64,
    /// The monitor wakes up to so many seconds late.
    pub lateness: f64,
    /// Its kernel refreshes the statistics only every 2 s.
    pub has_stale_statistics: bool,
    /// Other jobs start processes all the time.
    pub forks_per_second: f64,
}

#[derive(Default)]
pub struct Clock {
    pub now: f64,
    /// How far the thread that reads the processes is ahead of that.
    pub scan_time: f64,
    pub cpu: f64,
    refreshed_at: f64,
    /// Reads of the victim's memory during which it was killed. Each would cost a second victim.
    pub harmful_reads: u32,
    is_warned: bool,
}

pub struct SimulatedNode {
    pub job: Job,
    machine: Machine,
    start: Instant,
    kill: Option<(f64, Process)>,
    clock: Mutex<Clock>,
}

pub fn pid((place, index): Process) -> u32 {
    FIRST_PID + place as u32 * PIDS_PER_PROGRAM + index
}

pub fn command_line(job: &Job, (place, _): Process) -> String {
    format!("{} input{place}", job.programs[place].name)
}

impl SimulatedNode {
    pub fn new(job: Job, machine: Machine, kill: Option<(f64, Process)>) -> Self {
        Self { job, machine, start: Instant::now(), kill, clock: Mutex::default() }
    }

    pub fn clock(&self) -> MutexGuard<'_, Clock> {
        self.clock.lock().unwrap()
    }

    pub fn instant(&self, time: f64) -> Instant {
        self.start + Duration::from_secs_f64(time)
    }

    pub fn time(&self, instant: Instant) -> f64 {
        (instant - self.start).as_secs_f64()
    }

    /// Returns the time at which the read ends.
    pub fn spend(&self, microseconds: f64) -> f64 {
        let (mut clock, seconds) = (self.clock(), microseconds * self.machine.slowness / 1e6);
        clock.cpu += seconds;
        *if clock.scan_time > 0.0 { &mut clock.scan_time } else { &mut clock.now } += seconds;
        clock.now + clock.scan_time
    }

    fn spend_in_the_scan(&self, microseconds: f64) -> f64 {
        self.clock().scan_time += 1e-9;
        self.spend(microseconds)
    }

    fn lives(&self, process: Process, time: f64) -> bool {
        self.job.programs[process.0].alive(time).contains(&process.1)
            && self.kill.is_none_or(|(at, victim)| victim != process || time < at)
    }

    fn read_process(&self, &process: &Process, microseconds: f64) -> Option<f64> {
        let (began, ended) = (self.spend_in_the_scan(0.0), self.spend(microseconds));
        let is_harmful =
            self.kill.is_some_and(|(at, victim)| victim == process && (began..ended).contains(&at));
        self.clock().harmful_reads += u32::from(is_harmful);
        self.lives(process, ended).then_some(ended)
    }

    fn held_kb(&self, time: f64) -> f64 {
        self.job.held_kb(time).min(self.job.limit_kb)
    }

    fn forks_until(&self, time: f64) -> u64 {
        let own =
            self.job.programs.iter().map(|program| u64::from(program.alive(time).end)).sum::<u64>();
        own + (time * self.machine.forks_per_second) as u64
    }
}

impl Marks for SimulatedNode {
    fn claim(&self, _: &[u8], _: Told) -> bool {
        !std::mem::replace(&mut self.clock().is_warned, true)
    }

    fn has(&self, _: &[u8], _: Told) -> bool {
        self.clock().is_warned
    }

    fn clear(&self, _: &[u8], _: Told) {
        self.clock().is_warned = false;
    }
}

impl Node for SimulatedNode {
    type Handle = Process;
    const SCANS_IN_A_THREAD: bool = false;

    fn now(&self) -> Instant {
        self.instant(self.spend(0.0))
    }

    fn since_boot(&self, time: Instant) -> Option<Duration> {
        Some(Duration::from_secs_f64(BOOTED) + (time - self.start))
    }

    fn cpu_time(&self) -> Duration {
        Duration::from_secs_f64(self.clock().cpu)
    }

    fn host_memory(&self) -> Option<HostMemory> {
        let available_kb = (self.job.available_kb - self.held_kb(self.spend(SMALL_FILE))) as u64;
        Some(HostMemory {
            total_kb: self.job.available_kb.max(self.job.limit_kb) as u64,
            available_kb,
        })
    }

    fn limited_cgroups(&self) -> Vec<Vec<u8>> {
        vec![b"/job".into()]
    }

    fn usage_kb(&self, _: &[u8]) -> Option<u64> {
        let time = self.spend(SMALL_FILE);
        let held_kb = self.held_kb(time);
        Some((held_kb + self.job.cache_kb(time, held_kb)) as u64)
    }

    fn limits(&self, _: &[u8]) -> Limits {
        self.spend(2.0 * SMALL_FILE);
        Limits { max_kb: Some(self.job.limit_kb as u64), high_kb: None }
    }

    fn stats(&self, _: &[u8]) -> Option<Stats> {
        let now = self.spend(STATISTICS + SMALL_FILE);
        let time = if self.machine.has_stale_statistics {
            (now - now % 2.0).max(self.clock().refreshed_at)
        } else {
            now
        };
        let (held_kb, read_kb) = (self.held_kb(time), self.job.read_kb_per_second * time);
        let cache_kb = self.job.cache_kb(time, held_kb);
        let memory = Memory {
            anon_kb: Some(held_kb as u64),
            file_kb: Some(cache_kb as u64),
            kernel_kb: Some(0),
            ..Memory::default()
        };
        let activity = Activity {
            faulted_kb: Some(held_kb as u64),
            reclaimed_kb: Some((read_kb - cache_kb) as u64),
            major_faults: 0,
            refaults: Some(0),
            refaulted_kb: 0,
        };
        Some(Stats { memory, mapped_kb: 0, activity, unlisted_hugetlb_kb: 0 })
    }

    fn refresh_stats(&self, _: &[u8]) {
        let now = self.spend(3.0 * STATISTICS);
        self.clock().refreshed_at = now;
    }

    fn events(&self, _: &[u8], _: &str) -> Option<u64> {
        let time = self.spend(SMALL_FILE);
        Some(
            (self.job.read_kb_per_second * time + self.held_kb(time) - self.job.limit_kb) as u64
                / 256,
        )
    }

    fn stalled(&self, _: &[u8]) -> Option<Duration> {
        self.spend(SMALL_FILE);
        Some(Duration::ZERO)
    }

    /// No job here ever shrinks.
    fn take_peak_kb(&self) -> Option<u64> {
        self.usage_kb(b"")
    }

    fn locking(&self) -> Option<Locking> {
        // The kernel adds up each core's counters.
        self.spend(STATISTICS + f64::from(self.machine.cores) / 2.0);
        Some(Locking::default())
    }

    fn kills(&self) -> Option<u64> {
        self.spend(SMALL_FILE);
        Some(0)
    }

    fn marks(&self) -> &dyn Marks {
        self
    }

    fn most_processes(&self) -> usize {
        1024
    }

    fn pids(&self) -> Vec<u32> {
        let pids =
            Vec::from_iter(self.job.processes(self.spend_in_the_scan(3.0 * STATISTICS)).map(pid));
        self.spend(pids.len() as f64 / 4.0);
        pids
    }

    /// It counts from above all of the job's pids, so no pid is ever given out again.
    fn last_pid(&self) -> Option<u64> {
        Some(u64::from(u32::MAX) + self.forks_until(self.spend_in_the_scan(SMALL_FILE)))
    }

    fn forks(&self) -> Option<u64> {
        Some(
            self.forks_until(
                self.spend_in_the_scan(SMALL_FILE + 2.0 * f64::from(self.machine.cores)),
            ),
        )
    }

    fn open(&self, pid: u32) -> Option<Process> {
        let process =
            (((pid - FIRST_PID) / PIDS_PER_PROGRAM) as usize, (pid - FIRST_PID) % PIDS_PER_PROGRAM);
        self.lives(process, self.spend_in_the_scan(2.0 * SMALL_FILE)).then_some(process)
    }

    fn is_alive(&self, &process: &Process) -> bool {
        self.lives(process, self.spend_in_the_scan(SMALL_FILE / 2.0))
    }

    /// The first process reads the job's files, each once.
    fn transfers(&self, &process: &Process) -> Option<Transfers> {
        let time = self.spend_in_the_scan(SMALL_FILE);
        let kb = if process == (0, 0) { (self.job.read_kb_per_second * time) as u64 } else { 0 };
        Some(Transfers { read_kb: kb, written_kb: 0, from_disk_kb: kb })
    }

    fn transfers_of_ended_tasks(&self) -> Option<Transfers> {
        self.spend_in_the_scan(SMALL_FILE);
        Some(Transfers::default())
    }

    fn open_files(&self, _: &Process, _: u64) -> Vec<DataFile> {
        self.spend_in_the_scan(5.0 * SMALL_FILE);
        Vec::new()
    }

    fn resident_files_kb(&self, process: &Process) -> Option<u64> {
        self.read_process(process, 2.0 * SMALL_FILE).map(|_| 0)
    }

    fn mapped_files(&self, process: &Process, _: u64) -> Vec<DataFile> {
        self.read_process(process, PAGE_TABLES);
        Vec::new()
    }

    fn stat(&self, process: &Process) -> Option<Stat> {
        self.read_process(process, SMALL_FILE)?;
        let program = &self.job.programs[process.0];
        Some(Stat {
            name: Name::new(program.name.as_bytes()),
            parent: if process.0 == 0 { 1 } else { FIRST_PID },
            started: Duration::from_secs_f64(BOOTED + program.start_of(process.1)),
            caught: 0,
            faults: 0,
            faults_of_children: 0,
            arguments: (0, 0),
        })
    }

    fn sizes(&self, process: &Process) -> Option<Sizes> {
        let time = self.read_process(process, SMALL_FILE)?;
        Some(Sizes {
            total_vm_kb: self.job.address_space_kb(*process, time) as u64,
            anon_kb: self.job.anon_kb(*process, time) as u64,
        })
    }

    fn command(&self, process: &Process) -> Option<Command> {
        self.read_process(process, 3.0 * SMALL_FILE)?;
        Command::parse(command_line(&self.job, *process).replace(' ', "\0").as_bytes(), false, b"")
    }

    fn partly_filled(&self, process: &Process, least_kb: u64) -> Vec<Mapping> {
        let filling = self
            .read_process(process, PAGE_TABLES)
            .and_then(|time| self.job.filling(*process, time));
        let mapping = filling.map(|(number, fill, kb)| Mapping {
            address: number as u64,
            size_kb: fill.kb as u64,
            filled_kb: kb as u64,
            is_one_allocation: true,
        });
        Vec::from_iter(mapping.filter(|it| it.size_kb >= least_kb))
    }
}
