//! Real-time priority for short moments. All monitors of a node share one cgroup's part of the processors,
//! and a nice value counts only within that.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    Normal = 0,
    /// For a monitor that a hook waits for.
    Awaited = 1,
    /// For the stop.
    Urgent = 2,
}

/// 0 is the calling thread. New threads and processes do not inherit it. A cgroup can refuse it.
#[allow(unsafe_code)]
pub fn set(thread: u32, priority: Priority) {
    let policy = if priority == Priority::Normal { libc::SCHED_OTHER } else { libc::SCHED_RR };
    let level = priority as libc::c_int;
    // SAFETY: the kernel's parameter is one int, which outlives the call.
    unsafe {
        let policy = policy | libc::SCHED_RESET_ON_FORK;
        libc::syscall(libc::SYS_sched_setscheduler, thread, policy, &raw const level)
    };
}
