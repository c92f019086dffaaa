use crate::*;
use serde_json::json;

/// A line as it was first stored. Never change this file: every later release must read it.
const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/records/peaks-1.jsonl");

/// A job that ran for an hour.
pub fn line(job: u32, uid: u32, name: &str, asked_mb: u64, peak_mb: u64) -> String {
    let line = json!({
        "schema": 1, "time": "2026-03-01T10:00:00Z", "node": "n1", "job": job, "uid": uid, "name": name, "step": null, "run_time_s": 3600,
        "restarts": 0, "succeeded": true, "kills": 0, "limit_kb": asked_mb << 10, "peak_kb": peak_mb << 10,
    });
    format!("{line}\n")
}

fn peaks(arguments: &[&str], input: impl AsRef<[u8]>) -> Ran {
    feed(&mut command(&[&["peaks", "-"], arguments].concat()), input)
}

#[test]
fn a_stored_line_gives_a_row_that_its_user_can_read() {
    let table = "\
USER  ACCOUNT  PARTITION  NAME  JOB   JOBS  ASKED  HELD  USED  UNUSED GiB-h  LARGEST PEAK  ENOUGH
root  lab      short      fit   10_2  1     16G    4G    25%   24.0          4G            --mem=5G
";
    run(&["peaks", "--by", "user,account,partition,name,job", STORED]).ends(0, table);
}

#[test]
fn the_most_unused_comes_first_and_a_job_counts_once() {
    let two_nodes = line(1, 0, "a", 2048, 1024) + &line(1, 0, "a", 2048, 512).replace("n1", "n2");
    let killed = line(2, 70_000, "b", 100, 100).replace("\"kills\":0", "\"kills\":3");
    let ran = peaks(&["--json"], killed + &two_nodes.repeat(2));
    let columns = ["user", "jobs", "unused_gib_hours", "enough_mem_mb"].map(|key| ran.column(key));
    assert_eq!(json!(columns), json!([["root", "70000"], [1, 1], [2.5, 0.0], [1300, null]]));
    assert_eq!(
        peaks(&["--json", "--node", "n2"], &two_nodes).column("largest_peak_kb"),
        json!([512 << 10])
    );
    peaks(&["--user", "9"], two_nodes).ends(0, "No peaks match the filters, of 2 lines found.");
}

#[test]
fn the_lines_of_a_jobs_steps_become_one() {
    let step =
        |step, hour, mb| line(1, 0, "a", 4096, mb).replace("null", step).replace("T10", hour);
    let ran = peaks(&["--json"], step("\"0\"", "T10", 1024) + &step("\"1\"", "T12", 2048));
    assert_eq!(
        json!([ran.column("asked_gib_hours"), ran.column("unused_gib_hours")]),
        json!([[12.0], [6.0]])
    );
}

#[test]
fn a_damaged_line_is_counted_and_named_and_the_rest_is_read() {
    let (good, kill) = (line(1, 0, "a\x1b", 2048, 1024), std::fs::read_to_string(RECORDS).unwrap());
    let damaged = [
        &good[..40],
        "\n",
        &good.replace("\"schema\":1", "\"schema\":2"),
        &"x".repeat(70_000),
        "\n\r\n",
        &kill,
        &good,
        &good[..90],
    ];
    let ran = peaks(&["--by", "name"], damaged.concat());
    ran.ends(1, "skipped line 2: it has schema 2")
        .ends(1, "line 3: it is longer than 64 KiB")
        .ends(1, "line 9: it is cut short");
    ran.ends(1, "skipped 4 damaged lines in all").ends(1, "\na\\x1b  1 ");
}

#[test]
#[ignore = "needs promtool: run `make test`"]
fn promtool_accepts_the_metrics() {
    let metrics = run(&["peaks", "--format", "prometheus", "--by", "user,job", STORED]);
    metrics.ends(
        0,
        &format!(
            "\noom_unused_byte_seconds{{user=\"root\",slurm_job=\"10_2\"}} {}\n",
            (12u64 << 30) * 7200
        ),
    );
    let checked = feed(Command::new("promtool").args(["check", "metrics"]), &metrics.out);
    assert_eq!((checked.code, checked.out + &checked.err), (0, String::new()));
}

#[test]
fn only_a_run_that_succeeded_undisturbed_lowers_a_size() {
    let with = |job, mb, change: &str| {
        let mut line: Value = serde_json::from_str(&line(job, 0, "a", 100, mb)).unwrap();
        line.as_object_mut()
            .unwrap()
            .extend(serde_json::from_str::<serde_json::Map<_, _>>(change).unwrap());
        format!("{line}\n")
    };
    let (fine, crash) = (with(1, 40, "{}"), r#"{"succeeded":false}"#);
    for (lines, expected) in [
        (with(2, 2, crash), json!(null)),
        (with(2, 20, r#"{"slowed_down":true}"#), json!(null)),
        (with(2, 9, r#"{"kills":1}"#) + &fine, json!(null)),
        (with(2, 2, crash) + &fine, json!(50)),
        (with(2, 64, crash) + &fine, json!(80)),
        (with(2, 20, r#"{"files_kb":307200}"#) + &fine, json!(340)),
        (with(2, 100, r#"{"kills":1}"#) + &line(3, 0, "a", 290, 160), json!(200)),
    ] {
        assert_eq!(peaks(&["--json"], &lines).column("enough_mem_mb")[0], expected, "{lines}");
    }
}

#[test]
fn a_file_that_cannot_be_read_is_not_called_empty() {
    assert_eq!(run(&["peaks", "/no/such/file"]).ends(1, "cannot read").out, "");
}
