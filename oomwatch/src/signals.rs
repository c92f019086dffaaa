//! Ends processes in an order in which none can notice another's end.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::HashMap;
use std::fs;
use std::iter::successors;

/// Deeper processes go in the order of their pids.
const MAX_DEPTH: usize = 64;

/// Parents go first, so that none sees its child's end and runs its next line.
pub fn kill_parents_first(threads: Vec<u32>) {
    for thread in parents_first(threads) {
        let _ = kill(Pid::from_raw(thread.cast_signed()), Signal::SIGKILL);
    }
}

/// Pids come round again, so a child can have a lower one than its parent.
pub fn parents_first(threads: Vec<u32>) -> Vec<u32> {
    let parents = parents_among(&threads);
    by_depth(threads, &parents)
}

/// For each thread of a child, the thread that forked it. These files touch no process's memory.
fn parents_among(threads: &[u32]) -> HashMap<u32, u32> {
    let mut parents = HashMap::new();
    for &parent in threads {
        let children = fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"));
        for child in children.unwrap_or_default().split_whitespace() {
            let entries = fs::read_dir(format!("/proc/{child}/task")).into_iter().flatten();
            let its_threads = entries.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
            parents.extend(its_threads.map(|thread: u32| (thread, parent)));
        }
    }
    parents
}

fn by_depth(mut threads: Vec<u32>, parents: &HashMap<u32, u32>) -> Vec<u32> {
    threads.sort_by_cached_key(|thread| {
        (successors(Some(thread), |it| parents.get(it)).take(MAX_DEPTH).count(), *thread)
    });
    threads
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
        let own = nix::unistd::gettid().as_raw().cast_unsigned();
        let parents = parents_among(&[own, child.id()]);
        child.kill().and_then(|()| child.wait()).unwrap();
        assert_eq!(parents, HashMap::from([(child.id(), own)]));
    }
}
