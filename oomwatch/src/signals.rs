use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// Parents go first, so that none sees its child's end and runs its next line.
pub fn kill_parents_first(mut threads: Vec<u32>) {
    threads.sort_unstable();
    for thread in threads {
        let _ = kill(Pid::from_raw(thread.cast_signed()), Signal::SIGKILL);
    }
}
