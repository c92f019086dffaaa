//! A job as a function of time. Times are in seconds from its start, and sizes in kB.

use std::ops::Range;

/// A process's own memory grows by so much, at a steady rate, from so long after its start.
#[derive(Clone, Copy, Debug)]
pub struct Fill {
    pub after: f64,
    pub kb: f64,
    pub kb_per_second: f64,
    /// Otherwise it maps its memory piece by piece, as a leak does.
    pub is_one_allocation: bool,
}

/// Processes that are alike. They start in batches, one after another.
#[derive(Clone, Debug)]
pub struct Program {
    pub name: &'static str,
    pub count: u32,
    pub batch: u32,
    pub start: f64,
    pub between_batches: f64,
    /// Each batch ends when the next begins, and shares the pages of the job's first process.
    pub is_a_pool: bool,
    pub fills: Vec<Fill>,
    /// Address space that it never uses.
    pub idle_kb: f64,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub limit_kb: f64,
    /// What the node has left for it. If that is less than its limit, the node runs out first.
    pub available_kb: f64,
    pub programs: Vec<Program>,
    /// It reads files at this rate, and they stay in its cache as far as there is room.
    pub read_kb_per_second: f64,
    pub end: f64,
    pub warn_percent: Option<u8>,
}

/// A program's place in the job, and the process's in the program.
pub type Process = (usize, u32);

impl Fill {
    pub fn filled_kb(&self, age: f64) -> f64 {
        ((age - self.after) * self.kb_per_second).clamp(0.0, self.kb)
    }
}

impl Program {
    pub fn new(name: &'static str, count: u32, fills: Vec<Fill>) -> Self {
        Self {
            name,
            count,
            batch: count,
            start: 0.0,
            between_batches: f64::MAX,
            is_a_pool: false,
            fills,
            idle_kb: 0.0,
        }
    }

    pub fn start_of(&self, index: u32) -> f64 {
        match index / self.batch {
            0 => self.start,
            earlier => self.start + f64::from(earlier) * self.between_batches,
        }
    }

    pub fn alive(&self, time: f64) -> Range<u32> {
        let batches = if time < self.start {
            0
        } else {
            ((time - self.start) / self.between_batches) as u32 + 1
        };
        let started = batches.saturating_mul(self.batch).min(self.count);
        if self.is_a_pool { started.saturating_sub(self.batch)..started } else { 0..started }
    }

    fn own_kb(&self, index: u32, time: f64) -> f64 {
        self.fills.iter().map(|fill| fill.filled_kb(time - self.start_of(index))).sum()
    }

    fn held_kb(&self, time: f64) -> f64 {
        let (alive, full_kb) =
            (self.alive(time), self.fills.iter().map(|fill| fill.kb).sum::<f64>());
        let (mut kb, mut end) = (0.0, alive.end);
        while end > alive.start {
            let each_kb = self.own_kb(end - 1, time);
            // Once a batch is full, so are all before it.
            let start =
                if each_kb == full_kb { alive.start } else { (end - 1) / self.batch * self.batch };
            (kb, end) = (kb + each_kb * f64::from(end - start), start);
        }
        kb
    }
}

impl Job {
    pub fn held_kb(&self, time: f64) -> f64 {
        self.programs.iter().map(|program| program.held_kb(time)).sum()
    }

    pub fn cache_kb(&self, time: f64, held_kb: f64) -> f64 {
        (self.read_kb_per_second * time).min(self.limit_kb - held_kb).max(0.0)
    }

    /// What it would hold at its end, with no limit.
    pub fn need_kb(&self) -> f64 {
        self.held_kb(self.end)
    }

    /// When it first holds so much.
    pub fn reaches(&self, kb: f64) -> Option<f64> {
        let narrow = |(early, late): (f64, f64), _| {
            let middle = f64::midpoint(early, late);
            if self.held_kb(middle) >= kb { (early, middle) } else { (middle, late) }
        };
        (self.need_kb() >= kb).then(|| (0..60).fold((0.0, self.end), narrow).1)
    }

    pub fn processes(&self, time: f64) -> impl Iterator<Item = Process> {
        self.programs
            .iter()
            .enumerate()
            .flat_map(move |(place, program)| program.alive(time).map(move |index| (place, index)))
    }

    /// Its resident private memory, with the pages that it shares with its parent.
    pub fn anon_kb(&self, (place, index): Process, time: f64) -> f64 {
        let program = &self.programs[place];
        let shared_kb = if program.is_a_pool {
            self.programs[0].own_kb(0, program.start_of(index))
        } else {
            0.0
        };
        program.own_kb(index, time) + shared_kb
    }

    /// The allocation that it is filling, and how far it has come.
    pub fn filling(&self, (place, index): Process, time: f64) -> Option<(usize, Fill, f64)> {
        let program = &self.programs[place];
        let each =
            program.fills.iter().enumerate().map(|(number, &fill)| {
                (number, fill, fill.filled_kb(time - program.start_of(index)))
            });
        each.into_iter().find(|(_, fill, kb)| fill.is_one_allocation && *kb > 0.0 && *kb < fill.kb)
    }

    pub fn unfilled_kb(&self, process: Process, time: f64) -> f64 {
        self.filling(process, time).map_or(0.0, |(_, fill, kb)| fill.kb - kb)
    }

    pub fn address_space_kb(&self, process: Process, time: f64) -> f64 {
        self.anon_kb(process, time)
            + self.unfilled_kb(process, time)
            + self.programs[process.0].idle_kb
    }
}
