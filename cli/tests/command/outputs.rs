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
        let each_line = |change: &dyn Fn(&str) -> String| {
            String::from_iter(text.lines().map(|line| change(line) + "\n"))
        };
        let marked_up = |mark: &str| {
            each_line(&|line| {
                if line.is_empty() { String::new() } else { format!("{mark}{line}{mark}") }
            })
        };
        let after_a_progress_bar =
            format!("{}\r\n{text}", "\r 50%|#####     | 5/10".repeat(20_000));
        for variant in [
            &text,
            &text.replace('\n', "\r\n"),
            &text.replace(' ', "\u{a0}"),
            &text.replace('\n', "\r"),
            &each_line(&|line| format!("> {line}")),
            &each_line(&|line| format!("&gt; {}", line.replace('>', "&gt;").replace('_', "\\_"))),
            &each_line(&|line| format!("2026-03-01T10:00:00Z [web-1] {line}")),
            &each_line(&|line| format!("3: {line}")),
            &each_line(&|line| format!("stderr | {line}")),
            &format!("My job failed:\n```\n{text}```\n"),
            &marked_up("`"),
            &marked_up("**"),
            &after_a_progress_bar,
            text.trim_end(),
        ] {
            // A line that is not understood is quoted as it is.
            let is_quoted = name == "not_understood"
                && explain(variant).contains("the memory pool is exhausted");
            assert!(
                is_quoted || explain(variant) == answer,
                "{name}: {variant:.600}\n{}",
                explain(variant)
            );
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
    let files =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/job_output/signs")).unwrap();
    let table =
        String::from_iter(files.map(|it| std::fs::read_to_string(it.unwrap().path()).unwrap()));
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
    assert!(
        explain(text).starts_with("standard input has lines that speak of memory"),
        "{}",
        explain(text)
    );
    assert!(explain("the room was filled\nState: running\n").contains("no known sign"));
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

#[test]
fn each_of_these_lines_is_understood() {
    for (shows, lines) in [
        (
            "could not allocate memory",
            &[
                "ERROR: LoadError: OutOfMemoryError()",
                "fatal error: runtime: out of memory",
                "Out of memory in perl:util:safesysmalloc",
                "cc1plus: out of memory allocating 33554372 bytes after a total of 74424320 bytes",
                "0: ALLOCATE: 1683627180 bytes requested; not enough memory",
                "samtools sort: couldn't allocate memory for bam_mem",
                "classify: unable to allocate hash table memory",
                "Error: BLAST ran out of memory",
                "ERROR on proc 0: Failed to allocate 2400000000 bytes for array atom:x (src/memory.cpp:66)",
                "[0]PETSC ERROR: Out of memory. This could be due to allocating",
                "'R_Calloc' could not allocate memory (2500000000 of 8 bytes)",
            ][..],
        ),
        (
            "SIGKILL",
            &[
                "== Error ==  system call for: \"['spades-hammer']\" finished abnormally, OS return value: -9",
                "Command: megahit_core count -k 21; Exit code -9",
                "make[2]: *** [Makefile:76: a.o] Killed",
                "make: *** [Makefile:50: main.o] Error 137",
                "(ERR): bowtie2-align died with signal 9 (KILL)",
                "error running tool: signal: killed",
                "<Process name='Process-1' pid=123 parent=120 stopped exitcode=-SIGKILL>",
            ],
        ),
        (
            "a worker process ended",
            &[
                "1 parallel function call did not deliver a result",
                "Error in unserialize(node$con) : error reading from connection",
                "concurrent.futures.process.BrokenProcessPool: A process in the process pool was terminated abruptly",
                "(raylet) A worker died or was killed while executing a task. Worker PID: 650 (1) The process is killed by SIGKILL by OOM killer",
                "nbclient.exceptions.DeadKernelError: Kernel died",
                "org.apache.spark.SparkException: Python worker exited unexpectedly (crashed)",
                "ERROR: LoadError: ProcessExitedException(2)",
            ],
        ),
    ] {
        for line in lines {
            assert!(
                explain(line)
                    .lines()
                    .next()
                    .is_some_and(|it| it.contains(shows) && it.contains(" shows that ")),
                "{line}: {}",
                explain(line)
            );
        }
    }
}

#[test]
fn a_json_array_is_refused_by_name() {
    let records = std::fs::read_to_string(RECORDS).unwrap().trim_end().replace('\n', ",");
    for text in [
        format!("[{records}]"),
        format!("[\n  {records}\n]\n"),
        format!("\u{feff}[\r\n    {records}]"),
    ] {
        feed(&mut command(&["explain", "-"]), text).ends(1, "it is a JSON array");
    }
}
