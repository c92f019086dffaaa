//! The time limits that depend on each other. A limit that stands alone is beside its code.

use std::time::Duration;

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

macro_rules! assert_ascending {
    ($first:expr, $second:expr $(, $rest:expr)*) => {
        const _: () = assert!($first.as_millis() < $second.as_millis());
        assert_ascending!($second $(, $rest)*);
    };
    ($last:expr) => {};
}

// From a kill to the end of its step.

/// The kernel usually prints a kill's line well within this time of its count.
pub const LINE_DELAY: Duration = ms(10);
/// Bare lines are proven when no counter has moved for so long.
pub const COUNTERS_QUIET: Duration = ms(50);
/// A counted kill waits so long for its line.
pub const LINE_PATIENCE: Duration = ms(150);
/// A hook's request waits so long for such lines, and for headroom.
pub const DECIDE_LIMIT: Duration = ms(300);
/// The same for the hooks, when they scan by themselves.
pub const OWN_SCAN_LIMIT: Duration = ms(400);
/// The end of a step waits until so long after the question to the device service.
pub const DEVICES_LIMIT: Duration = ms(550);
/// A hook's request waits so long for the user's stderr, and for the record's file.
pub const WRITE_LIMIT: Duration = ms(650);
/// A hook kills a monitor that takes longer to answer, and takes over.
pub const HOOK_PATIENCE: Duration = ms(800);
assert_ascending!(
    LINE_DELAY,
    COUNTERS_QUIET,
    LINE_PATIENCE,
    DECIDE_LIMIT,
    OWN_SCAN_LIMIT,
    DEVICES_LIMIT,
    WRITE_LIMIT,
    HOOK_PATIENCE
);

// A busy node.

/// From then on, a hook does not count the time in which the monitor only waits for a processor.
pub const LATE_AFTER: Duration = ms(200);
/// It gives up by then all the same.
pub const LATE_LIMIT: Duration = ms(10_000);
assert_ascending!(LATE_AFTER, HOOK_PATIENCE, LATE_LIMIT);

// After a task's SIGKILL, our lines come before Slurm's if they are quick.

/// The monitor's answer waits so long for a write that has begun.
pub const BRIEF_WRITE: Duration = ms(100);
/// The hook waits so long for that answer. A monitor that is later may be just slow.
pub const SCAN_PATIENCE: Duration = ms(200);
assert_ascending!(BRIEF_WRITE, SCAN_PATIENCE, HOOK_PATIENCE);

// A stop.

/// The suspended step waits so long for headroom. A job can stay full, as with files in tmpfs.
pub const STOP_HEADROOM_LIMIT: Duration = ms(300);
/// The kernel kills a monitor that keeps a step suspended for so long, and with it the tasks.
pub const SUSPENSION_LIMIT: Duration = ms(5000);
assert_ascending!(STOP_HEADROOM_LIMIT, HOOK_PATIENCE, SUSPENSION_LIMIT);

// A retry.

/// A job's nodes take turns to call the controller, and all begin within this time.
pub const ALL_TURNS: Duration = ms(8000);
/// For one of Slurm's commands.
pub const COMMAND_LIMIT: Duration = ms(10_000);
/// A step promises that its `srun` waits for so long. The rest of the hold is for clocks that differ.
pub const PROMISED_HOLD: Duration = ms(18_000);
/// In a job with `--oom-retry`, the last task's exit waits at most so long for the helper.
pub const HOLD_LIMIT: Duration = ms(20_000);
/// After the hold, the helper goes on asking what became of the job until then.
pub const FOLLOW_LIMIT: Duration = ms(80_000);
/// The kernel kills the helper by then. It is within Slurm's usual pause before a job's next run.
pub const HELPER_LIFE: Duration = ms(100_000);
assert_ascending!(ALL_TURNS, COMMAND_LIMIT, PROMISED_HOLD, HOLD_LIMIT, FOLLOW_LIMIT, HELPER_LIFE);

// A user's history, which can be on a disk that never answers.

/// An array's element, and a job that our size may have lost, wait so long at their end. The next job then knows of them.
pub const BRIEF_HISTORY: Duration = ms(300);
/// `sbatch` and the commands go on without the input's size after this time, and without the history after as much again.
pub const HISTORY_LIMIT: Duration = ms(1000);
/// `oom-detect run` waits so long for its write, since the job's end would cut that off.
pub const LAST_WRITE_LIMIT: Duration = ms(2000);
/// `sbatch` waits so long for the monitor's program.
pub const ANSWER_LIMIT: Duration = ms(5000);
assert_ascending!(BRIEF_HISTORY, HISTORY_LIMIT, LAST_WRITE_LIMIT, ANSWER_LIMIT);
