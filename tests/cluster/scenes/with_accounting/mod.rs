//! The scenes that need slurmdbd and the epilog: see `guest/accounting`.

use crate::judge::Run;

mod lookup;
mod mishaps;
mod retry;

impl Run {
    /// The state and the size in MiB of each run, from the line that `runs NAME` printed.
    fn runs(&self, name: &str) -> Vec<(&str, u64)> {
        let start = format!("{name}: ");
        let line = self.stdout.lines().find_map(|line| line.strip_prefix(&start)).unwrap();
        let runs = line.split(", ").map(|run| run.split_once(' ').unwrap());
        runs.map(|(state, size)| (state, size.trim_end_matches('M').parse().unwrap())).collect()
    }

    #[track_caller]
    fn ran(&self, name: &str, states: &[&str]) -> &Self {
        assert_eq!(Vec::from_iter(self.runs(name).iter().map(|run| run.0)), states, "{name}");
        self
    }
}
