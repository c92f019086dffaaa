//! Which processes can take a warning's signal without dying of it.

use crate::node::Node;
use crate::table::{Process, Remembered};
use nix::sys::signal::Signal;
use std::collections::BTreeSet;

impl<N: Node> Remembered<'_, N> {
    /// The first on each way down from the tasks. A process named `relay` passes signals on, and is left out with all below it.
    pub fn topmost_handlers(&self, signal: Signal, tasks: &BTreeSet<u32>, relay: &str) -> Vec<u32> {
        let (mut handlers, mut parents) = (Vec::new(), BTreeSet::new());
        let mut seen = tasks.clone();
        let mut generation: Vec<_> = self.all().filter(|(pid, _)| tasks.contains(pid)).collect();
        while !generation.is_empty() {
            parents.clear();
            for (pid, process) in generation {
                let name = process.stat.name.to_string();
                if name == relay || self.get(pid, &name, tasks.contains(&pid)).is_none() {
                    continue;
                }
                if handles(process, signal) {
                    handlers.push(pid);
                } else {
                    parents.insert(pid);
                }
            }
            let children = self.all().filter(|(_, it)| parents.contains(&it.stat.parent));
            generation = children.filter(|&(pid, _)| seen.insert(pid)).collect();
        }
        handlers
    }
}

fn handles(process: &Process, signal: Signal) -> bool {
    let catches = |signal: Signal| process.stat.caught >> (signal as u32 - 1) & 1 == 1;
    // With a trap on EXIT, bash catches every fatal signal, only to run that trap and die.
    let is_shell = process.command.as_ref().is_some_and(|command| command.is_shell);
    catches(signal) && !(is_shell && catches(Signal::SIGVTALRM))
}
