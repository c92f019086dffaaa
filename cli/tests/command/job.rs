//! `job` and `epilog`, with scripts in place of Slurm's commands. The scenes use the real ones.

use crate::*;
use serde_json::json;
use tempfile::TempDir;

struct Site(TempDir);

impl Site {
    /// Each row is `RAW_ID|ID|STATE|COMMENT|STDOUT`, of a run with 100M. It gets a batch step that has ended like it.
    fn new(rows: &[&str]) -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        let folder = site.0.path().display();
        let row = |raw_id: &str, id: &str, state: &str, comment: &str, stdout: &str| {
            let tasks = if id.ends_with(".many") { 2 } else { 1 };
            format!(
                "{raw_id}|{id}|1000|{state}|0:0|900|1000|{tasks}|1|n1|mem=100M|{comment}||a\nname|alice|{folder}|{stdout}||\n"
            )
        };
        let with_its_step = |text: &&str| match text.split('|').collect::<Vec<_>>()[..] {
            [raw_id, id, state, comment, stdout] if raw_id.contains('.') => {
                row(raw_id, id, state, comment, stdout)
            }
            [raw_id, id, state, comment, stdout] => {
                row(raw_id, id, state, comment, stdout)
                    + &row(&format!("{raw_id}.batch"), &format!("{id}.batch"), state, "", "")
            }
            _ => panic!("{text}"),
        };
        site.write("rows", String::from_iter(rows.iter().map(with_its_step)));
        site.write("config", "TaskPlugin = task/cgroup\nConstrainRAMSpace = yes\n");
        // A script that this process has just written could still be open in another test's child.
        for name in ["sacct", "scontrol"] {
            std::os::unix::fs::symlink(
                concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins/sacct"),
                site.0.path().join(name),
            )
            .unwrap();
        }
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
        if cause != "job_limit" {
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
    site.job(&["7"]).ends(0, "cannot tell").ends(0, "may be about another job");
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

    // Where Slurm counts no kills, nothing shows that anybody watched.
    site.write("config", "TaskPlugin = task/affinity\n");
    assert_eq!(site.job(&["--json", "10_1"]).column("oom"), json!([null]));
    assert_eq!(answers.column("more_memory_helps"), json!(vec![Value::Null; 8]));
}

fn peak(job: &str, mb: u64, advice: &str) -> String {
    format!(
        "oom-detect: Peak: job {job} held at most {mb}M of its 100M on n1, without cached files.\noom-detect: {advice}\n"
    )
}

#[test]
fn an_array_begins_with_an_overview_and_each_element_has_its_peak() {
    let site = Site::new(&[
        "11|10_1|COMPLETED||",
        "12|10_2|REQUEUED|oom-detect(cause=job_limit)|",
        "12|10_2|COMPLETED||",
        "13|10_3|FAILED||",
        "10|10_[4-6]|PENDING||",
    ]);
    site.write("slurm-10_1.out", peak("10_1", 40, "Next time, --mem=50M should be enough."));
    site.write(
        "slurm-10_2.out",
        peak("10_2", 200, "Next time, --mem-per-cpu=125M (250M on the node) should be enough."),
    );
    site.write(
        "slurm-10_3.out",
        peak("10_3", 9, "The job failed, was cancelled or was short of memory."),
    );
    let answers = site.job(&["--json", "10"]);
    assert_eq!(
        json!([answers.column("peak_mem_mb"), answers.column("enough_mem_mb")]),
        json!([[40, 200, 9, null], [50, 250, null, null]])
    );
    let overview = "Array 10 has 6 elements: 1 killed for memory, 1 retried, 2 done, 3 not ended yet.\n  \
                    Peaks of 2 elements: from 40M to 200M, with a median of 200M.\n  Next time, try --mem=250M.";
    assert!(site.job(&["10"]).out.starts_with(overview));
    assert!(!site.job(&["10"]).out.contains("it is not known whether"));
    assert_eq!(site.job(&["--json"]).column("job"), json!(["10_2"]));
    site.job(&[]).ends(
        0,
        "a\\x0aname  1     10_2    1970-01-01 01:16  kill    100M  --mem=250M  COMPLETED\n",
    );
    site.write("config", "TaskPlugin = task/none\n");
    site.job(&["10"]).ends(0, "  For 1 element, it is not known whether a process was killed.\n");
}

#[test]
fn a_steps_own_limit_never_lowers_the_jobs_size() {
    let site = Site::new(&[
        "7|7|FAILED|oom-detect(cause=step_limit limit=30M estimate=86M)|",
        "8|8|FAILED|oom-detect(cause=step_limit estimate=290M)|",
    ]);
    assert_eq!(site.job(&["--json", "7"]).column("suggested_mem_mb"), json!([null, 290]));
}

#[test]
fn of_runs_in_one_file_the_last_with_a_kill_counts() {
    let site = Site::new(&["7|7|REQUEUED||", "7|7|REQUEUED||", "7|7|COMPLETED||"]);
    let run = |limit, next| {
        format!(
            "error: task0: [a] terminated by OOM killer.\noom-detect: Job 7 reached its limit of {limit}M of host memory on n1.\n\
             oom-detect: Ask for more, such as --mem={next}M.\noom-detect: The job may hang now, or end with incomplete results.\n\
             oom-detect: The job needs more memory, so --oom-retry runs it again, with --mem={next}M.\n"
        )
    };
    site.write("slurm-7.out", run(30, 86) + &run(86, 250));
    let answer = &site.job(&["--json", "7"]).json()[0];
    assert_eq!(json!([answer["suggested_mem_mb"], answer["oom_run"]]), json!([250, 2]));
    assert!(!site.job(&["7"]).ends(0, "limit of 86M").out.contains("hang"));
}

#[test]
fn the_outputs_other_signs_count_too() {
    let site = Site::new(&["7|7|FAILED||"]);
    for (line, expected) in [
        ("RuntimeError: CUDA out of memory.", json!([false, false, null, "gpu_memory"])),
        ("MemoryError", json!([false, null, null, "python"])),
        (
            "error: StepId=7.batch exceeded memory limit (209715200 > 104857600), being killed",
            json!([true, true, 300, null]),
        ),
        ("error: Detected 1 oom_kill event in StepId=8.batch.", json!([null, null, null, null])),
    ] {
        site.write("slurm-7.out", line);
        let answer = &site.job(&["--json", "7"]).json()[0];
        assert_eq!(
            json!(
                ["oom", "more_memory_helps", "suggested_mem_mb", "failure"].map(|key| &answer[key])
            ),
            expected,
            "{line}"
        );
    }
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

#[test]
fn a_run_that_has_not_started_or_began_later_is_not_blamed() {
    let kill = "error: task0: [a] terminated by OOM killer.\noom-detect: Job 7 reached its limit of 30M of host memory on n1.\n";
    let second_run = "oom-detect: This is run 2. The job was requeued.\n";
    for (state, text, run) in [
        ("PENDING", kill.into(), 1),
        ("COMPLETED", [kill, second_run].concat(), 1),
        ("FAILED", [kill, second_run, kill].concat(), 2),
    ] {
        let site = Site::new(&["7|7|REQUEUED||", &format!("7|7|{state}||")]);
        site.write("slurm-7.out", text);
        assert_eq!(site.job(&["--json", "7"]).column("oom_run"), json!([run]), "{state}");
    }
}

#[test]
fn an_id_with_a_cluster_is_looked_up_there() {
    let site = Site::new(&["7|7|OUT_OF_MEMORY||"]);
    std::fs::rename(site.0.path().join("rows"), site.0.path().join("rows-b")).unwrap();
    site.write("rows", "");
    assert_eq!(site.job(&["--json", "7;b", "7"]).column("oom"), json!([true, null]));
}

#[test]
fn an_array_is_a_short_table_and_its_size_is_above_that_of_any_kill() {
    let rows = (1..=50).map(|it| {
        format!("{}|10_{it}|{}||", 10 + it, if it == 7 { "OUT_OF_MEMORY" } else { "COMPLETED" })
    });
    let rows = Vec::from_iter(rows);
    let site = Site::new(&Vec::from_iter(rows.iter().map(String::as_str)));
    for index in (1..=50).filter(|&it| it != 7) {
        site.write(
            &format!("slurm-10_{index}.out"),
            peak(&format!("10_{index}"), 9, "Next time, --mem=30M should be enough."),
        );
    }
    let ran = site.job(&["10"]);
    ran.ends(0, "Next time, try --mem=290M.")
        .ends(0, "49     COMPLETED      no kill  100M  9M            1-6,8-50\n");
    assert_eq!(ran.out.lines().count(), 8, "{}", ran.out);
    site.job(&["10_7"]).ends(0, "ended OUT_OF_MEMORY");
}

#[test]
fn no_size_is_at_or_below_one_that_killed_the_job() {
    let notes = [
        "",
        "oom-detect(cause=job_limit)",
        "oom-detect(cause=node more_memory_helps=no)",
        "oom-detect(cause=step_limit estimate=86M)",
    ];
    let mut advised = 0;
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let note = rng.choice(notes).unwrap();
        let mut rows = vec![format!("11|10_1|OUT_OF_MEMORY|{note}|"), "12|10_2|COMPLETED||".into()];
        let last_run =
            rng.choice(["", "COMPLETED", "FAILED", "PENDING"]).filter(|it| !it.is_empty());
        rows.splice(1..1, last_run.map(|state| format!("11|10_1|{state}||")));
        let site = Site::new(&Vec::from_iter(rows.iter().map(String::as_str)));
        for id in ["10_1", "10_2"].into_iter().skip(usize::from(last_run.is_none())) {
            let mb = rng.u64(1..80);
            let advice = format!("Next time, --mem={}M should be enough.", (mb * 5 / 4).max(30));
            site.write(&format!("slurm-{id}.out"), peak(id, mb, &advice));
        }
        let json = site.job(&["--json", "10_1"]).json().remove(0);
        let text = site.job(&["10"]).out + &site.job(&[]).out;
        let sizes = text.split("--mem=").skip(1).map(|it| it.split('M').next()?.parse().ok());
        for mb in sizes
            .chain(["enough_mem_mb", "suggested_mem_mb"].map(|key| json[key].as_u64()))
            .flatten()
        {
            assert!(mb > 100, "seed {seed}: {json} {text}");
            advised += 1;
        }
    }
    assert!(advised > 30);
}

#[test]
fn a_job_that_was_slowed_down_or_requeued_after_a_warning_has_its_size() {
    let site = Site::new(&["7|7|TIMEOUT||", "8|8|REQUEUED||", "8|8|PENDING||"]);
    site.write(
        "slurm-7.out",
        "oom-detect: Job 7 is being slowed down on n1, because it needs more than its 100M of host memory.\n\
         oom-detect: Ask for more, such as --mem=340M. That is an estimate.\n",
    );
    site.write(
        "slurm-8.out.job8.run1",
        "oom-detect: Warning: Job 8 holds 90M on n1.\n\
         oom-detect: The job needs more memory, so --oom-retry runs it again, with --mem=290M.\n",
    );
    let answers = site.job(&["--json"]);
    assert_eq!(
        json!(["shortage", "suggested_mem_mb"].map(|key| answers.column(key))),
        json!([["slowed_down", "warned"], [340, 290]])
    );
    site.job(&["7"]).ends(0, "It was slowed down by its memory limit.").ends(0, "--mem=340M");
    site.job(&["8"]).ends(0, "Run 1 was requeued after a warning.");
    site.job(&[]).ends(0, "a\\x0aname  2     8  ").ends(0, "--mem=340M");
}

#[test]
fn the_report_of_run_2_counts_although_slurm_saw_only_the_kill_of_run_1() {
    let report = |limit, next| {
        format!(
            "error: task0: [a] terminated by OOM killer.\noom-detect: Job 7 reached its limit of {limit}M of host memory on n1.\n\
             oom-detect: Ask for more, such as --mem={next}M.\n"
        )
    };
    let site = Site::new(&["7|7|REQUEUED||", "7.0|7.0|OUT_OF_MEMORY||", "7|7|FAILED||"]);
    site.write("slurm-7.out.job7.run1", report(100, 290));
    site.write("slurm-7.out", report(290, 830));
    let answer = &site.job(&["--json", "7"]).json()[0];
    assert_eq!(json!([answer["oom_run"], answer["suggested_mem_mb"]]), json!([2, 830]));
}
