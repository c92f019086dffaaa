//! The scenes that need slurmdbd and the epilog: see `guest/accounting`.

use crate::guest::cell;
use crate::judge::Run;

mod lookup;
mod manual;
mod mishaps;
mod retry;
mod samples;

impl Run {
    /// The state and the size in MiB of each run, from the line that `runs NAME` printed.
    fn runs(&self, name: &str) -> Vec<(&str, u64)> {
        let start = format!("{name}: ");
        let line = self.stdout.lines().find_map(|line| line.strip_prefix(&start)).unwrap();
        let runs = line.split(", ").map(|run| run.split_once(' ').unwrap());
        runs.map(|(state, size)| (state, size.trim_end_matches('M').parse().unwrap())).collect()
    }

    /// It was requeued after a kill, and cancelled before it ran again.
    #[track_caller]
    fn never_ran_again(&self, name: &str) -> &Self {
        let runs = self.runs(name);

        let is_so = match runs[..] {
            [(only, _)] => only == "REQUEUED",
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
