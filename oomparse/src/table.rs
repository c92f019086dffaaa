use crate::{Name, scan::Scan};
use std::cmp::Reverse;

const MAX_PROGRAMS: usize = 128;
const MAX_PIDS: usize = 4096;

/// A report's task table, in bounded memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Table {
    rows: Vec<Row>,
    programs: Vec<Program>,
    /// The pid and the uid of every row, also of those that are not kept.
    pids: Vec<(u32, u32)>,
    row_count: usize,
    has_anon: bool,
    /// The numeric columns after `rss`, which differ between kernels.
    extra_columns: Option<usize>,
    pub(crate) row_limit: usize,
    pub(crate) threads_only: bool,
}

/// One process of a [`Table`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Row {
    /// The thread that holds the memory.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
    /// Its process.
    pub tgid: u32,
    /// Its address space.
    pub total_vm_pages: u64,
    /// Its resident memory, including what it shares.
    pub rss_pages: u64,
    /// The part of that which is neither a file nor shared memory, from Linux 6.8.
    pub anon_pages: Option<u64>,
    /// The last column before its name. The oldest kernels have `oom_adj` there.
    pub oom_score_adj: i32,
    /// Its name.
    pub name: Name,
}

/// The rows of a [`Table`] that share a name and a user.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Program {
    /// Their name.
    pub name: Name,
    /// Their user.
    pub uid: u32,
    /// How many there are.
    pub processes: u32,
    /// The sum of their resident memory. A page that they share counts once for each.
    pub rss_pages: u64,
    /// The same, without files and shared memory, from Linux 6.8.
    pub anon_pages: Option<u64>,
}

impl Table {
    /// From Linux 6.8.
    pub(crate) const COLUMNS_WITH_ANON: usize = 11;

    /// How many columns follow `[pid]`, if the text has as many numbers as some kernel's rows, and then a name.
    pub(crate) fn columns_of_a_row(columns: &[u8]) -> Option<usize> {
        let mut scan = Scan(columns);
        let mut words = std::iter::from_fn(|| Some(scan.word()).filter(|word| !word.is_empty()));
        let numbers =
            words.position(|word| !word.iter().all(|&it| it.is_ascii_digit() || it == b'-'))?;
        Some(numbers + 1).filter(|&count| matches!(count, 8 | 9 | Self::COLUMNS_WITH_ANON))
    }

    pub(crate) fn new() -> Self {
        Self {
            rows: Vec::new(),
            programs: Vec::new(),
            pids: Vec::new(),
            row_count: 0,
            has_anon: false,
            extra_columns: None,
            row_limit: 1024,
            threads_only: false,
        }
    }

    /// The rows in the kernel's order. Of a table past the row limit, the largest, in no order.
    pub fn rows(&self) -> &[Row] {
        &self.rows
    }

    /// How many rows the log had.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// All rows, added up by name and user. Past 128 programs, the smallest give way.
    pub fn programs(&self) -> &[Program] {
        &self.programs
    }

    pub(crate) fn set_columns(&mut self, columns: usize, has_anon: bool) {
        self.has_anon = has_anon;
        self.extra_columns = columns.checked_sub(5);
    }

    /// Takes what follows a row's `[pid]`.
    pub(crate) fn add(&mut self, pid: u32, columns: &[u8]) -> Option<()> {
        let mut scan = Scan(columns);
        let uid = scan.spaces().number()?;
        let tgid = scan.spaces().number()?;
        if self.pids.len() < MAX_PIDS {
            self.pids.push((pid, uid));
        }
        if self.threads_only && pid == tgid {
            return None;
        }
        let total_vm_pages = scan.spaces().number()?;
        let rss_pages = scan.spaces().number()?;
        // A name can look like a number, so only the header tells where it starts.
        let (mut anon_pages, mut last) = (None, 0);
        for column in 0..self.extra_columns? {
            let sign = if scan.spaces().eat(b"-") { -1 } else { 1 };
            let value = scan.number::<u64>()?;
            last = sign * value.min(1000) as i32;
            if column == 0 && self.has_anon {
                anon_pages = Some(value);
            }
        }
        scan.eat(b" ");
        let name = Name::from_log(scan.0);
        let row = Row {
            pid,
            uid,
            tgid,
            total_vm_pages,
            rss_pages,
            anon_pages,
            oom_score_adj: last,
            name,
        };
        self.row_count += 1;
        self.add_to_program(&row);
        if self.rows.len() >= self.row_limit.saturating_mul(2).max(1) {
            // A row whose pid is not its tgid is the only link between that victim's two lines.
            let rank = |row: &Row| (row.pid == row.tgid, Reverse(row.rss_pages));
            self.rows.select_nth_unstable_by_key(self.row_limit, rank);
            self.rows.truncate(self.row_limit);
        }
        self.rows.push(row);
        Some(())
    }

    fn add_to_program(&mut self, row: &Row) {
        let Row { name, uid, rss_pages, anon_pages, .. } = *row;
        let new = Program { name, uid, processes: 1, rss_pages, anon_pages };
        let same = |each: &&mut Program| each.uid == uid && each.name == name;
        if let Some(program) = self.programs.iter_mut().find(same) {
            program.processes = program.processes.saturating_add(1);
            program.rss_pages = program.rss_pages.saturating_add(rss_pages);
            program.anon_pages =
                program.anon_pages.zip(anon_pages).map(|(sum, pages)| sum.saturating_add(pages));
        } else if self.programs.len() < MAX_PROGRAMS {
            self.programs.push(new);
        } else if let Some(smallest) = self.programs.iter_mut().min_by_key(|each| each.rss_pages)
            && smallest.rss_pages < rss_pages
        {
            *smallest = new;
        }
    }

    pub(crate) fn row(&self, pid: u32) -> Option<&Row> {
        self.rows.iter().find(|row| row.pid == pid)
    }

    /// `None` if there is no table, or it is too long to tell.
    pub(crate) fn has_pid(&self, pid: u32) -> Option<bool> {
        (1..MAX_PIDS).contains(&self.pids.len()).then(|| self.uid_of(pid).is_some())
    }

    pub(crate) fn uid_of(&self, pid: u32) -> Option<u32> {
        self.pids.iter().find(|it| it.0 == pid).map(|it| it.1)
    }

    pub(crate) fn clear(&mut self) {
        self.pids.clear();
        self.rows.clear();
        self.programs.clear();
        (self.row_count, self.extra_columns) = (0, None);
    }

    pub(crate) fn footprint(&self) -> usize {
        self.pids.capacity() * size_of::<(u32, u32)>()
            + self.rows.capacity() * size_of::<Row>()
            + self.programs.capacity() * size_of::<Program>()
    }
}
