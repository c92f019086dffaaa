//! `job` and `epilog`, with scripts in place of Slurm's commands. The scenes use the real ones.

use crate::*;
use serde_json::json;
use tempfile::TempDir;

struct Site(TempDir);

impl Site {
    /// Each row is `RAW_ID|ID|STATE|COMMENT|STDOUT`.
    fn new(rows: &[&str]) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        let folder = site.0.path().display();
        let row = |row: &&str| {
            let [raw_id, id, state, comment, stdout] = row.split('|').collect::<Vec<_>>()[..]
            else {
                panic!("{row}")
            };
            let tasks = if id.ends_with(".many") { 2 } else { 1 };
            format!(
                "{raw_id}|{id}|{state}|4000000000|1000|{tasks}|1|{comment}||a\nname|alice|{folder}|n[1-2]|{stdout}||\n"
            )
        };
        site.write("rows", String::from_iter(rows.iter().map(row)).replace('|', "\x1f"));
        // A script that this process has just written could still be open in another test's child.
        let scripts = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins/sacct");
        std::os::unix::fs::symlink(scripts, site.0.path().join("sacct")).unwrap();
        site
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        write(self.0.path().join(name), content);
    }

    fn job(&self, arguments: &[&str]) -> Ran {
        let folder = self.0.path();
        let mut job = command(&[&["job"], arguments].concat());
        feed(
            job.env("PATH", folder)
                .env("SLURM_CONF", folder.join("slurm.conf"))
                .current_dir(folder),
            "",
        )
    }
}

/// What the plugin wrote for the first stored record, and that record.
fn report() -> (String, Value) {
    let record = include_str!("../records/schema-1-facts.jsonl");
    (feed(&mut command(&["explain", "-"]), record).out, serde_json::from_str(record).unwrap())
}

#[test]
fn a_report_is_found_among_other_output_however_it_was_saved() {
    let (report, record) = report();
    let job = record["job"].to_string();
    let site = Site::new(&[&format!("{job}|10_2|COMPLETED||my.log")]);
    let labelled = String::from_iter(report.lines().map(|line| format!("0: 50%\r{line}\r\n")));
    for text in [&report, &labelled] {
        site.write(
            "my.log",
            [b"\xff\x1b[2J\n", &[b'x'; 200_000][..], b"\n", text.as_bytes()].concat(),
        );
        let answer = &site.job(&["--json", &job]).json()[0];
        assert_eq!((&answer["oom"], &answer["cause"]), (&json!(true), &record["cause"]));
        assert!(!site.job(&[&job]).ends(0, "\n  oom-detect: pid ").out.contains(['\r', '\x1b']));
    }
}

#[test]
fn each_kind_of_report_gives_the_records_cause_and_size() {
    let site = Site::new(&["7|7|FAILED||"]);
    let logged = run(&["explain", "--json", JOURNAL]).json().remove(0);
    for cause in ["job_limit", "step_limit", "cgroup_limit", "node", "numa", "unknown"] {
        let mut record = logged.clone();
        (record["job"], record["cause"]) = (json!(7), json!(cause));
        if !matches!(cause, "job_limit" | "step_limit") {
            record["suggested_mem_kb"] = Value::Null;
        }
        site.write("slurm-7.out", feed(&mut command(&["explain", "-"]), record.to_string()).out);
        let answer = &site.job(&["--json", "7"]).json()[0];
        assert_eq!(answer["cause"], record["cause"], "{record}");
        assert_eq!(
            answer["suggested_mem_mb"],
            json!(record["suggested_mem_kb"].as_u64().map(|kb| kb >> 10))
        );
    }
}

#[test]
fn another_jobs_report_is_no_answer() {
    let site = Site::new(&["7|7|COMPLETED||shared.log"]);
    site.write("shared.log", report().0);
    site.job(&["7"]).ends(0, "cannot tell").ends(0, "may be another job's");
}

#[test]
fn no_kill_and_cannot_tell_are_different_answers() {
    let site = Site::new(&[
        "11|10_1|COMPLETED||",
        "12|10_2|COMPLETED||/dev/null",
        "13|10_3|RUNNING||",
        "14|10_4|NODE_FAIL||",
        "15|10_5|CANCELLED by 0||",
        "15.0|10_5.0|OUT_OF_MEMORY||",
        "16|10_6|REQUEUED|theirs oom-detect(cause=job_limit estimate=2G)|",
        "16|10_6|COMPLETED||",
        "17|10_0|COMPLETED||",
        "17.0|10_0.many|COMPLETED||",
        "10|10_[7-9%2]|PENDING||",
    ]);
    (0..=6).for_each(|index| site.write(&format!("slurm-10_{index}.out"), "fine\n"));
    let answers = site.job(&["--json", "10"]);
    assert_eq!(answers.column("oom"), json!([false, null, null, null, true, true, null, null]));
    assert_eq!(answers.column("suggested_mem_mb")[5], 2048);
    assert_eq!(
        site.job(&["--json", "10_[2,5-6%3]"]).column("job"),
        json!(["10_2", "10_5", "10_6", "10_[7-9%2]"])
    );

    site.write("slurm.conf", "Epilog=/e");
    site.write("plugstack.conf", "optional oom-detect.so epilog");
    site.write("version", "slurm 21.08.8");
    assert_eq!(site.job(&["--json", "10"]).column("oom"), answers.column("oom"));
    site.write("version", "slurm-wlm 22.05.8");
    assert_eq!(
        site.job(&["--json", "10"]).column("oom"),
        json!([false, false, null, null, true, true, false, null])
    );
}

#[test]
fn a_bad_or_unknown_id_is_named() {
    let site = Site::new(&[]);
    for id in ["all", "1 -u bob", "1_[", "1_2_3", ""] {
        site.job(&[id]).ends(2, "such as 4711");
    }
    assert_eq!(
        site.job(&["--json", "5"]).ends(1, "job 5: sacct does not know").column("oom"),
        json!([null])
    );
}

#[test]
fn the_epilog_succeeds_outside_slurm_and_with_no_kill() {
    run(&["epilog"]).ends(0, "this is for Slurm's Epilog");
    let slurms = [
        ("SLURM_JOB_ID", "1"),
        ("SLURMD_NODENAME", "none"),
        ("SLURM_SCRIPT_CONTEXT", "epilog_slurmd"),
    ];
    let ran = feed(command(&[]).envs(slurms), "");
    assert_eq!((ran.code, ran.err + &ran.out), (0, String::new()));
}
