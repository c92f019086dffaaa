//! Joins one kernel's messages into kills.
//!
//! Logs lose lines, so the hard part is to know where a report ends. Its lines come in a fixed
//! order, close together, and about one cgroup. A line that breaks any of that starts a new one.

mod repeats;
mod report;

use crate::message::{Killed, Summary, Trimmed};
use crate::{Group, Kill, Message, Name, NodeMemory, Scope, Stamp, Table};
use repeats::{First, Repeats};
use report::PAUSE_US;
use report::{Report, Text};

/// The longest that a task table takes on a slow console.
const TABLE_US: u64 = 600_000_000;
// The longest pause before a group's next member. A serial console takes 0.1 s and more per line,
// so it is as long as the evidence allows: by whether the report's table has that pid.
const LISTED_MEMBER_US: u64 = 2_000_000;
const MEMBER_US: u64 = 250_000;
const BURST_US: u64 = 50_000;
const MAX_PIECES_LENGTH: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stage {
    Idle,
    Invoked,
    TaskIn,
    Usage,
    Stats,
    Title,
    Rows,
    Summary,
    Announced,
    Killed,
    Group,
}

/// Turns the messages of one kernel, in order, into [`Kill`]s.
///
/// Use it on `/dev/kmsg`. For a log file, [`Reader`](crate::Reader) does the rest as well.
///
/// ```
/// use oomparse::{Assembler, KmsgRecord, Message, Stamp};
/// let record = KmsgRecord::parse(b"3,9,100,-;Out of memory: Killed process 42 (hog)").unwrap();
/// let mut assembler = Assembler::new();
/// let mut pids = Vec::new();
/// if let Some(message) = Message::parse(record.text).filter(|_| record.is_from_kernel()) {
///     let stamp = Stamp::new(None, Some(record.uptime_us));
///     assembler.push(message, stamp, |kill| pids.push(kill.pid));
/// }
/// assert_eq!(pids, [42]);
/// ```
#[derive(Clone, Debug)]
pub struct Assembler {
    stage: Stage,
    /// Of the last line that was not a statistic or a row.
    stamp: Stamp,
    report: Report,
    /// From the `oom-kill:` line, until the `Killed process` line confirms it.
    chosen: Option<Kill<'static>>,
    first: Option<First>,
    /// The latest member of a group. It may turn out to be the next group's first victim.
    last_member: Option<First>,
    repeats: Repeats,
    group: Text,
    pieces: Vec<u8>,
    pieces_stamp: Stamp,
    /// From a report that has just found no victim. A panic comes next.
    node_without_victim: NodeMemory,
    /// The log may have been through grep.
    filtered: bool,
}

impl Default for Assembler {
    fn default() -> Self {
        Self::new()
    }
}

impl Assembler {
    /// An assembler between two reports.
    pub fn new() -> Self {
        Self {
            stage: Stage::Idle,
            stamp: Stamp::default(),
            report: Report::new(),
            chosen: None,
            first: None,
            last_member: None,
            repeats: Repeats::default(),
            group: Text::default(),
            pieces: Vec::new(),
            pieces_stamp: Stamp::default(),
            node_without_victim: NodeMemory::default(),
            filtered: false,
        }
    }

    /// Keeps at least the `rows` largest rows of a task table, and at most twice as many.
    /// The default is 1024.
    pub fn row_limit(mut self, rows: usize) -> Self {
        self.report.table.row_limit = rows;
        self
    }

    pub(crate) fn for_log(mut self, details: bool) -> Self {
        (self.filtered, self.report.table.threads_only) = (true, !details);
        self
    }

    pub(crate) fn without_event_counts(mut self) -> Self {
        self.report.stats.stops_at_event_counts = true;
        self
    }

    /// Takes the next message, and calls `emit` for each kill that it completes.
    pub fn push(&mut self, message: Message<'_>, stamp: Stamp, mut emit: impl FnMut(&Kill<'_>)) {
        self.take(message, &stamp, &mut emit);
    }

    /// Ends the open report. Call it at the end of the log, and wherever messages were lost.
    pub fn finish(&mut self, mut emit: impl FnMut(&Kill<'_>)) {
        self.take_trimmed_summary(&mut emit);
        self.close(&mut emit);
    }

    pub(crate) fn take(&mut self, message: Message<'_>, stamp: &Stamp, emit: Emit<'_>) {
        let may_interrupt = || {
            matches!(
                message,
                Message::SummaryPiece([b',', ..]) | Message::Stats(_) | Message::Row { .. }
            )
        };
        if !self.pieces.is_empty() && self.filtered && !may_interrupt() {
            self.take_trimmed_summary(emit);
        }
        match message {
            Message::Invoked { manual, has_nodemask, .. } => {
                self.enter(Stage::Invoked, stamp, false, emit);
                self.report.old_style = has_nodemask;
                self.report.add_scope(if manual { Scope::Manual } else { Scope::Unknown });
            }
            Message::TaskIn { cgroup, limit_cgroup } => {
                self.enter(Stage::TaskIn, stamp, true, emit);
                (self.report.old_style, self.report.scope) = (true, Scope::Cgroup);
                self.report.cgroup.set(Some(cgroup));
                self.report.limit_cgroup.set(Some(limit_cgroup));
            }
            Message::Usage { counter, usage_kb, limit_kb } => {
                if counter == b"memory" {
                    self.enter(Stage::Usage, stamp, true, emit);
                    self.report.scope = Scope::Cgroup;
                }
                if self.stage == Stage::Usage {
                    self.report.add_usage(counter, usage_kb, limit_kb);
                }
            }
            Message::StatsFor { cgroup, stats } => self.stats_for(cgroup, stats, stamp, emit),
            Message::Stats(stats) if self.stage == Stage::Stats => self.report.stats.add(stats),
            Message::TableTitle => self.enter(Stage::Title, stamp, true, emit),
            // Only kernels with a title print an `oom-kill:` line, which needs the rows.
            Message::TableHeader { columns, has_anon } if self.stage < Stage::Rows => {
                self.stage = Stage::Rows;
                self.report.table.set_columns(columns, has_anon);
            }
            Message::TableHeader { .. } => self.report.table.clear(),
            Message::Row { pid, columns } if self.stage == Stage::Rows => {
                self.report.table.add(pid, columns);
            }
            // A pasted report can start below its table's header.
            Message::Row { pid, columns } if self.filtered && !self.report.table.threads_only => {
                if let Some(count) = Table::columns_of_a_row(columns) {
                    if self.stage > Stage::Rows {
                        self.close(emit);
                    }
                    self.stage = Stage::Rows;
                    self.report.table.set_columns(count, count == Table::COLUMNS_WITH_ANON);
                    self.report.table.add(pid, columns);
                }
            }
            Message::Summary(summary) => self.summary(&summary, stamp, emit),
            Message::SummaryPiece(piece) => self.summary_piece(piece, stamp, emit),
            Message::Announced { scope } => {
                self.enter(Stage::Announced, stamp, self.report.agrees_with(scope), emit);
                self.report.add_scope(scope);
            }
            Message::Killed(killed) => self.killed(&killed, stamp, emit),
            Message::Group { cgroup } => self.open_group(cgroup, stamp, emit),
            Message::NoVictim => {
                self.chosen = self.chosen.filter(|_| !self.is_near(stamp, PAUSE_US));
                let node = self.report.node;
                self.close(emit);
                self.node_without_victim = node;
            }
            Message::Panic => self.close(emit),
            _ if self.stage == Stage::Invoked => self.report.add_to_node(message),
            _ => {}
        }
    }

    /// What the latest report has said of the machine, unless it had a victim.
    pub(crate) fn node_memory(&self) -> NodeMemory {
        if self.is_open() { self.report.node } else { self.node_without_victim }
    }

    /// Only in a log: the kernel itself always finishes that line.
    fn take_trimmed_summary(&mut self, emit: Emit<'_>) {
        let (mut pieces, stamp) = (std::mem::take(&mut self.pieces), self.pieces_stamp);
        if let Some(trimmed) = Trimmed::parse(&pieces).filter(|_| self.filtered) {
            let limited = &self.report.limit_cgroup;
            let same_cgroup =
                limited.get().is_none() || trimmed.limit_cgroup.is_none_or(|it| limited.equals(it));
            self.enter(
                Stage::Summary,
                &stamp,
                same_cgroup && self.report.agrees_with(trimmed.scope),
                emit,
            );
            self.report.add_scope(trimmed.scope);
            if trimmed.limit_cgroup.is_some() {
                self.report.limit_cgroup.set(trimmed.limit_cgroup);
            }
            let name = trimmed.name.map(Name::from_log);
            self.chosen = trimmed.pid.map(|pid| Kill {
                stamp,
                pid,
                tgid: Some(pid),
                name,
                ..Kill::default()
            });
        }
        pieces.clear();
        self.pieces = pieces;
    }

    fn is_near(&self, stamp: &Stamp, microseconds: u64) -> bool {
        self.stamp.is_near(stamp, microseconds).unwrap_or(true)
    }

    /// Moves on to `stage`: in this report if the line `fits` it, or else in a new one.
    fn enter(&mut self, stage: Stage, stamp: &Stamp, fits: bool, emit: Emit<'_>) {
        let after_table = self.stage == Stage::Rows && self.report.limit_cgroup.get().is_some();
        let pause = if after_table && stage == Stage::Summary { TABLE_US } else { PAUSE_US };
        if !(fits && self.stage < stage && self.is_near(stamp, pause)) {
            self.close(emit);
        }
        if stage < Stage::Killed {
            self.repeats.clear();
        }
        (self.stage, self.stamp) = (stage, *stamp);
    }

    fn close(&mut self, emit: Emit<'_>) {
        if let Some(chosen) = self.chosen.take() {
            emit(&self.report.describe(chosen));
        }
        (self.stage, self.stamp, self.first) = (Stage::Idle, Stamp::default(), None);
        (self.last_member, self.node_without_victim) = (None, NodeMemory::default());
        self.report.clear();
        self.pieces.clear();
    }

    fn stats_for(&mut self, cgroup: &[u8], stats: &[u8], stamp: &Stamp, emit: Emit<'_>) {
        let limited = self.report.limit_cgroup.get();
        let is_descendant = self.stage == Stage::Stats
            && !stats.is_empty()
            && limited.is_some_and(|limited| {
                cgroup != limited && crate::cgroup::is_within(cgroup, limited)
            });
        if !is_descendant {
            let fits = limited.is_none() || self.report.limit_cgroup.equals(cgroup);
            self.enter(Stage::Stats, stamp, fits, emit);
            self.report.scope = Scope::Cgroup;
            self.report.limit_cgroup.set(Some(cgroup));
        }
        self.report.stats.add(stats);
    }

    fn summary(&mut self, summary: &Summary<'_>, stamp: &Stamp, emit: Emit<'_>) {
        let limited = &self.report.limit_cgroup;
        let same_cgroup = limited.get().is_none()
            || summary.limit_cgroup.is_some_and(|cgroup| limited.equals(cgroup));
        self.enter(
            Stage::Summary,
            stamp,
            same_cgroup && self.report.agrees_with(summary.scope),
            emit,
        );
        self.report.add_scope(summary.scope);
        self.report.cgroup.set(summary.cgroup);
        self.report.limit_cgroup.set(summary.limit_cgroup);
        self.report.memory_nodes.set(summary.memory_nodes);
        self.chosen = Some(Kill {
            stamp: *stamp,
            pid: summary.pid,
            tgid: Some(summary.pid),
            name: Some(Name::from_log(summary.name)),
            uid: Some(summary.uid),
            ..Kill::default()
        });
    }

    fn summary_piece(&mut self, piece: &[u8], stamp: &Stamp, emit: Emit<'_>) {
        let mut pieces = std::mem::take(&mut self.pieces);
        if !piece.starts_with(b",") || pieces.len() + piece.len() > MAX_PIECES_LENGTH {
            pieces.clear();
        }
        pieces.extend(piece.iter().take(MAX_PIECES_LENGTH));
        if let Some(summary) = Summary::parse(&pieces) {
            self.summary(&summary, stamp, emit);
            pieces.clear();
        }
        (self.pieces, self.pieces_stamp) = (pieces, *stamp);
    }

    fn open_group(&mut self, cgroup: &[u8], stamp: &Stamp, emit: Emit<'_>) {
        let mistaken_member = self.last_member.take().filter(|_| self.is_near(stamp, PAUSE_US));
        self.enter(Stage::Group, stamp, self.stage == Stage::Killed, emit);
        self.group.set(Some(cgroup));
        self.first = self.first.or(mistaken_member);
        if let Some(first) = self.first.filter(|_| !self.filtered || mistaken_member.is_some()) {
            self.repeats.expect(first);
        }
    }

    fn killed(&mut self, killed: &Killed<'_>, stamp: &Stamp, emit: Emit<'_>) {
        let mut victim = Kill {
            stamp: *stamp,
            pid: killed.pid,
            name: killed.name.map(Name::from_log),
            uid: killed.uid,
            sizes: killed.sizes,
            scope: killed.scope,
            oom_score_adj: killed.oom_score_adj,
            confirmed: true,
            ..Kill::default()
        };
        if self.stage >= Stage::Killed && self.follows_first(&victim, emit) {
            self.stamp = *stamp;
            return;
        }

        let fits = self.report.agrees_with(killed.scope)
            && match self.chosen {
                // If the main thread has ended, the two lines name different threads.
                Some(chosen) => {
                    let tgid = self.report.table.row(killed.pid).map(|row| row.tgid);
                    chosen.pid == killed.pid || Some(chosen.pid) == tgid
                }
                None if self.stage == Stage::Announced => killed.scope == Scope::Unknown,
                None => self.report.old_style || self.stage == Stage::Summary,
            };
        self.enter(Stage::Killed, stamp, fits, emit);
        if let Some(chosen) = self.chosen.take() {
            victim.tgid = chosen.tgid;
            victim.name = victim.name.or(chosen.name);
            // A line that is cut off can end inside its uid.
            victim.uid = victim.uid.filter(|_| killed.oom_score_adj.is_some()).or(chosen.uid);
        }
        self.report.add_scope(killed.scope);
        self.first = Some(First::of(&victim));
        // grep may have dropped the group's own line.
        if self.filtered {
            self.repeats.expect(First::of(&victim));
        }
        emit(&self.report.describe(victim));
    }

    /// Handles a victim that may belong to the same OOM event as the one before it.
    fn follows_first(&mut self, victim: &Kill<'_>, emit: Emit<'_>) -> bool {
        let is_repeat = self.repeats.take(victim);
        if self.stage == Stage::Group && self.continues_group(victim) {
            let first = self.first;
            let repeated = is_repeat || first.is_some_and(|first| first.is(victim));
            self.last_member = (!repeated).then(|| First::of(victim));
            let first_pid = first.map(|first| first.pid);
            let group = self.group.get().map(|cgroup| Group { first_pid, cgroup });
            emit(&match first.is_none_or(|first| first.uid == victim.uid) {
                true => Kill { group, repeated, cgroup: None, ..self.report.describe(*victim) },
                false => Kill { repeated, ..*victim },
            });
            return true;
        }
        if is_repeat {
            emit(&Kill { repeated: true, ..*victim });
        }
        is_repeat
    }

    fn continues_group(&self, victim: &Kill<'_>) -> bool {
        let pause = match self.report.table.has_pid(victim.pid) {
            _ if self.first.is_some_and(|first| first.is(victim)) => PAUSE_US,
            Some(true) => LISTED_MEMBER_US,
            Some(false) => BURST_US,
            None => MEMBER_US,
        };
        self.is_near(&victim.stamp, pause) && self.report.agrees_with(victim.scope)
    }

    /// Whether lines that no search finds, statistics and rows, may come next.
    pub(crate) fn wants_every_line(&self) -> bool {
        let from = if self.report.table.threads_only { Stage::Title } else { Stage::Invoked };
        (from..=Stage::Rows).contains(&self.stage)
            && !(self.stage == Stage::Stats && self.report.stats.has_stopped)
    }

    #[inline]
    pub(crate) fn add_statistic(&mut self, text: &[u8]) -> bool {
        self.stage == Stage::Stats && self.report.stats.add_one(text).is_some()
    }

    pub(crate) fn is_in_its_table(&self) -> bool {
        self.stage == Stage::Rows
    }

    pub(crate) fn has_only_opened(&self) -> bool {
        self.stage == Stage::Invoked
    }

    pub(crate) fn is_open(&self) -> bool {
        (Stage::Invoked..Stage::Killed).contains(&self.stage)
    }

    pub(crate) fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.report.footprint()
            + self.repeats.footprint()
            + self.pieces.capacity()
    }
}

pub(crate) type Emit<'a> = &'a mut dyn FnMut(&Kill<'_>);
