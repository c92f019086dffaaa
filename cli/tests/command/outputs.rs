//! A job's output, seff and sacct. Each file in `tests/outputs` has a text, a line `=====`, and what `explain` must say.

use crate::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/outputs");

fn explain(input: impl AsRef<[u8]>) -> String {
    feed(&mut command(&["explain", "-"]), input).ends(0, "").out.clone()
}

fn cases() -> impl Iterator<Item = (String, String, String)> {
    std::fs::read_dir(FOLDER).unwrap().map(|entry| {
        let path = entry.unwrap().path();
        let content = std::fs::read_to_string(&path).unwrap();
        let (text, answer) = content.split_once("=====\n").unwrap();
        (path.file_stem().unwrap().to_str().unwrap().into(), text.into(), answer.into())
    })
}

#[test]
fn each_text_gets_its_answer_however_it_was_saved_and_none_is_a_record() {
    for (name, text, answer) in cases() {
        let quoted = String::from_iter(text.lines().map(|line| format!("> {line}\n")));
        let after_a_progress_bar =
            format!("{}\r\n{text}", "\r 50%|#####     | 5/10".repeat(20_000));
        for variant in [
            &text,
            &text.replace('\n', "\r\n"),
            &text.replace(' ', "\u{a0}"),
            &quoted,
            &after_a_progress_bar,
            text.trim_end(),
        ] {
            assert_eq!(explain(variant), answer, "{name}: {variant:.300?}");
        }
        assert_eq!(
            explain(Vec::from_iter(
                format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes)
            )),
            answer,
            "{name}"
        );
        assert_eq!(feed(&mut command(&["explain", "--json", "-"]), &text).out, "", "{name}");
    }
}

#[test]
fn each_row_of_the_table_has_a_file() {
    let names = Vec::from_iter(cases().map(|(name, ..)| name));
    let table = include_str!("../../src/job_output/signs.rs");
    let words =
        Vec::from_iter(table.split("word: \"").skip(1).map(|rest| rest.split('"').next().unwrap()));
    assert!(
        words.len() > 10 && words.iter().all(|word| names.iter().any(|name| name == word)),
        "{words:?}"
    );
}

#[test]
fn sacct_is_read_by_its_header() {
    let rows = [
        ["JobID", "JobName", "ReqMem", "State", "MaxRSS"],
        ["7", "a, b", "4G", "OUT_OF_MEMORY", ""],
        ["7.batch", "batch", "", "OUT_OF_MEMORY", "1024000K"],
    ];
    let table = |row: &dyn Fn([&str; 5]) -> String| rows.map(row).join("\n");
    let aligned = |row: [&str; 5]| row.map(|it| format!("{it:>13}")).join(" ");
    let expected = explain(table(&|row| row.join("|")));
    assert!(
        expected.contains(
            "It asked for 4G. sacct shows a use of 1000M.\n  That figure cannot be trusted"
        ),
        "{expected}"
    );
    for text in [
        table(&|row| row.join("|") + "|"),
        table(&|row| row.join("\t")),
        table(&|[a, b, c, d, e]| [e, d, c, b, a].join(";")),
        table(&|row| row.map(|it| format!("\"{it}\"")).join(",")),
        table(&|row| row.join(",")),
        table(&|row| format!("| {} |", row.join(" | "))).replacen(
            '\n',
            "\n|---|---|---|---|---|\n",
            1,
        ),
        table(&aligned).replacen('\n', &format!("\n{}\n", aligned(["-------------"; 5])), 1),
        table(&|row| Vec::from_iter(aligned(row).split_whitespace()).join(" ")),
    ] {
        assert_eq!(explain(format!("$ sacct -j 7\n{text}\nThanks!")), expected, "{text}");
    }
}

#[test]
fn what_only_looks_like_a_sign_is_none() {
    let text = "except MemoryError:\n    raise MemoryError\nstep 137 of 200, exit in 137 s\nState: running\nJob ID: 5\nKilled 3 birds\n\
                mpirun noticed that process rank 1 with PID 7 on node n1 exited on signal 11 (Segmentation fault).\n";
    assert!(explain(text).contains("no known sign"), "{}", explain(text));
}

#[test]
fn a_sign_is_found_far_into_a_large_file_and_in_a_nodes_log() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (filler, sign) in [
        ("a step's output\n", "srun: error: n1: task 0: Out Of Memory\n"),
        (
            "Mar  1 10:00:00 n1 sshd[7]: Accepted\n",
            "Mar  1 10:00:00 n1 slurmstepd[8]: error: Detected 1 oom_kill event in StepId=7.0.\n",
        ),
    ] {
        write(&file, [&filler.repeat(300_000), sign, &filler.repeat(300_000)].concat());
        run(&["explain", file.path().to_str().unwrap()])
            .ends(0, "Slurm saw a job run out of memory");
    }
    let journal = std::fs::read_to_string(JOURNAL).unwrap();
    assert!(!explain(journal + "srun: error: n1: task 0: Out Of Memory\n").contains("Slurm saw"));
}
