//! `oom-detect size`, and `peaks` on the user's own history.

use crate::{Ran, command, feed, write};
use std::path::Path;

/// A history as it was first stored. Never change this file: every later release must read it.
const STORED: &str = include_str!("../records/history-1.jsonl");

fn run_in(home: &Path, arguments: &[&str]) -> Ran {
    feed(command(arguments).env("HOME", home).env_remove("XDG_STATE_HOME"), "")
}

fn home_with_a_history() -> tempfile::TempDir {
    let home = tempfile::tempdir().unwrap();
    write(home.path().join(".local/state/oom-detect/history/fit.runs/1.jsonl"), STORED);
    home
}

#[test]
fn it_prints_the_learnt_size_or_else_the_default() {
    let home = home_with_a_history();
    let run = |arguments: &[&str]| run_in(home.path(), arguments);
    assert_eq!(
        [run(&["size", "fit"]).out, run(&["size", "fit", "--default", "2G"]).out],
        ["261M\n"; 2]
    );
    assert_eq!(run(&["size", "fit", "--input", "40M"]).out, "444M\n");
    assert_eq!(run(&["size", "new", "--default=2048"]).ends(0, "").out, "2G\n");
    assert_eq!(run(&["size", "new"]).ends(1, "\"new\" has 0 of the 2 successful runs").out, "");
    assert_eq!(
        run(&["size", "fit", "--input", "absent"]).ends(0, "absent: No such file").out,
        "261M\n"
    );
    run(&["size", "fit", "--default", "lots"]).ends(2, "such as 500M or 4G");
    run(&["size", ""]).ends(1, "the key is empty");
    let answer = &run(&["size", "fit", "--json"]).json()[0];
    assert_eq!(
        (&answer["mem_mb"], &answer["learnt"], &answer["runs"]),
        (&261.into(), &true.into(), &3.into())
    );
}

#[test]
fn peaks_reads_the_history_until_it_is_forgotten() {
    let home = home_with_a_history();
    let run = |arguments: &[&str]| run_in(home.path(), arguments);
    let row = &run(&["peaks", "--json"]).json()[0];
    assert_eq!((&row["name"], &row["jobs"]), (&"fit".into(), &3.into()));
    run(&["size", "fit", "--forget"]).ends(0, "is deleted");
    run(&["size", "fit", "--forget"]).ends(0, "has no history");
    run(&["peaks"]).ends(0, "Your history is empty");
}

#[test]
fn a_home_that_cannot_be_used_gives_the_default() {
    assert_eq!(
        run_in(Path::new("/dev/null"), &["size", "fit", "--default", "2G"])
            .ends(0, "cannot be read: Not a directory")
            .out,
        "2G\n"
    );
}
