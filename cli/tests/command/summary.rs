use crate::*;
use serde_json::json;

#[test]
fn a_table_with_the_most_kills_first() {
    let expected = "\
NODE           KILLS  LARGEST RSS  LAST              JOBS  CAUSES
node1          2      100M         2026-03-03 11:00  2     job_limit 1, unknown 1
node2.example  1      2M           2026-03-02 11:00  1     node 1
";
    assert_eq!(run(&["summary", "--by", "node", RECORDS]).out, expected);
}

#[test]
fn each_key_as_json() {
    let by = |key| run(&["summary", "--json", "--by", key, RECORDS, JOURNAL]);
    let root = json!({"user": "root", "uid": 0, "kills": 1, "jobs": 1, "causes": {"node": 1}, "largest_rss_kb": 2048, "last": "2026-03-02T10:00:00.000000Z"});
    assert_eq!(by("user").json()[1], root);
    assert_eq!(by("job").column("job"), json!([2, 1, 3]));
    assert_eq!(by("program").column("program"), json!(["hog", "a\\x0a\"b", null]));
    assert_eq!(by("cause").column("kills"), json!([2, 1, 1]));
    run(&["summary", "-"]).ends(0, "standard input is empty.");
}

#[test]
fn several_keys_and_the_number_of_jobs() {
    let record =
        |job, comm| format!("{}\n", json!({"schema": 1, "uid": 0, "job": job, "comm": comm}));
    let input = [record(1, "a"), record(1, "a"), record(2, "a"), record(2, "b")].concat();
    let ran = feed(&mut command(&["summary", "--json", "--by", "user,program", "-"]), input);
    let columns = ["user", "program", "kills", "jobs"].map(|key| ran.column(key));
    assert_eq!(json!(columns), json!([["root", "root"], ["a", "b"], [3, 1], [2, 1]]));
}

#[test]
fn elements_are_shown_as_slurm_prints_them_and_trials_are_left_out() {
    let element = RECORDS.replace("schema-1", "schema-1-facts");
    run(&["summary", "--by", "job", &element]).ends(0, "\n10_2 ");
    assert_eq!(
        run(&["summary", "--json", "--by", "job", &element]).column("array_task"),
        json!([2])
    );
    let trial = std::fs::read_to_string(JOURNAL).unwrap().replace("hog", "oom-detect")
        + r#"{"schema":1,"facts":{"is_trial":true}}"#;
    assert_eq!(
        feed(&mut command(&["summary", "--json", "-", RECORDS]), trial).column("kills"),
        json!([2, 1])
    );
}

#[test]
fn prometheus_gets_a_bounded_number_of_series() {
    let records = (0..150)
        .map(|n| format!("{}\n", json!({"schema": 1, "job": n, "comm": format!("a\"\\{n}\n")})));
    let ran = feed(
        &mut command(&["summary", "--format", "prometheus", "--by", "job,program", "-"]),
        String::from_iter(records),
    );
    ran.ends(0, "\noom_kills{slurm_job=\"0\",program=\"a\\\"\\\\0\\\\x0a\"} 1\n");
    ran.ends(0, "\noom_all_kills 150\n").ends(0, "\noom_unlisted_kills 50\n");
    assert_eq!(ran.out.matches("\noom_kills{").count(), 100);
    let alike = "{\"schema\":1}\n{\"schema\":1,\"comm\":\"(unknown)\"}";
    let ran =
        feed(&mut command(&["summary", "--format", "prometheus", "--by", "program", "-"]), alike);
    assert_eq!(ran.ends(0, "\noom_all_kills 2\n").out.matches("\noom_kills{").count(), 1);
    run(&["summary", "--format", "prometheus", "/no/file"]).ends(1, "\noom_input_ok 0\n");
}

#[test]
#[ignore = "needs promtool: run `make test`"]
fn promtool_accepts_the_metrics() {
    for files in [&[RECORDS, JOURNAL][..], &["-"]] {
        let metrics =
            run(&[&["summary", "--format", "prometheus", "--by", "user,program,node"], files]
                .concat());
        let checked = feed(
            Command::new("promtool").args(["check", "metrics"]),
            &metrics.ends(0, "oom_all_kills").out,
        );
        assert_eq!((checked.code, checked.out + &checked.err), (0, String::new()));
    }
}
