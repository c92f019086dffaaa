//! Ends processes in an order in which none can notice another's end.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::HashMap;
use std::fs;
use std::iter::successors;

/// Deeper processes go in the order of their pids.
const MAX_DEPTH: usize = 64;
/// A process with more threads is searched for children only in its oldest ones.
const MAX_THREADS: usize = 256;

/// Parents go first, so that none sees its child's end and runs its next line.
pub fn kill_parents_first(processes: Vec<u32>) {
    parents_first(processes).into_iter().for_each(|pid| send(pid, Signal::SIGKILL));
}

pub fn send(pid: u32, signal: Signal) {
    let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
}

/// Pids come round again, so a child can have a lower one than its parent.
pub fn parents_first(processes: Vec<u32>) -> Vec<u32> {
    let parents = parents_among(&processes);
    by_depth(processes, &parents)
}

/// Oldest first. This list touches no process's memory.
pub fn threads_of(pid: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
    entries.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok())
}

fn parents_among(processes: &[u32]) -> HashMap<u32, u32> {
    let mut parents = HashMap::new();
    for &parent in processes {
        for thread in threads_of(parent).take(MAX_THREADS) {
            let list = fs::read_to_string(format!("/proc/{parent}/task/{thread}/children"));
            let list = list.unwrap_or_default();
            parents.extend(
                list.split_whitespace().filter_map(|it| Some((it.parse::<u32>().ok()?, parent))),
            );
        }
    }
    parents
}

fn by_depth(mut processes: Vec<u32>, parents: &HashMap<u32, u32>) -> Vec<u32> {
    processes.sort_by_cached_key(|pid| {
        (successors(Some(pid), |it| parents.get(it)).take(MAX_DEPTH).count(), *pid)
    });
    processes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_goes_before_children_with_lower_pids() {
        let parents = HashMap::from([(500, 32000), (501, 32000), (300, 501)]);
        assert_eq!(by_depth(vec![300, 500, 501, 32000], &parents), [32000, 500, 501, 300]);
    }

    #[test]
    fn the_parent_of_a_real_process_is_found() {
        let mut child = std::process::Command::new("sleep").arg("60").spawn().unwrap();
        let own = std::process::id();
        let parents = parents_among(&[own, child.id()]);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(parents, HashMap::from([(child.id(), own)]));
    }
}
