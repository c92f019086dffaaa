//! The scenes that need slurmdbd and the epilog: see `guest/accounting`.

use crate::guest::cell;
use crate::judge::Run;

mod lookup;
mod manual;
mod mishaps;
mod retry;

impl Run {
    /// The state and the size in MiB of each run, from the line that `runs NAME` printed.
    fn runs(&self, name: &str) -> Vec<(&str, u64)> {
        let start = format!("{name}: ");
        let line = self.stdout.lines().find_map(|line| line.strip_prefix(&start)).unwrap();
        let runs = line.split(", ").map(|run| run.split_once(' ').unwrap());
        let mut runs = Vec::from_iter(
            runs.map(|(state, size)| (state, size.trim_end_matches('M').parse().unwrap())),
        );
        // Slurm 26.05 leaves a requeued run the state with which it ended.
        if cell().starts_with("26.05") {
            let earlier = runs.iter_mut().rev().skip(1);
            let by_itself =
                earlier.filter(|run| ["OUT_OF_MEMORY", "FAILED", "COMPLETED"].contains(&run.0));
            by_itself.for_each(|run| run.0 = "REQUEUED");
        }
        runs
    }

    /// It was requeued after a kill, and cancelled before it ran again.
    #[track_caller]
    fn never_ran_again(&self, name: &str) -> &Self {
        let runs = self.runs(name);
        let requeued = if cell().starts_with("26.05") { "OUT_OF_MEMORY" } else { "REQUEUED" };
        let is_so = match runs[..] {
            [(only, _)] => only == requeued,
            [first, second] => (first.0, second) == ("REQUEUED", ("CANCELLED", 0)),
            _ => false,
        };
        assert!(is_so, "{runs:?}");
        self
    }

    /// Before Slurm 23.02, sacctmgr stores a note in lower case.
    #[track_caller]
    fn notes(&self, text: &str) -> &Self {
        self.prints(&if cell().as_str() < "23.02" { text.to_lowercase() } else { text.into() })
    }

    #[track_caller]
    fn ran(&self, name: &str, states: &[&str]) -> &Self {
        assert_eq!(Vec::from_iter(self.runs(name).iter().map(|run| run.0)), states, "{name}");
        self
    }
}
