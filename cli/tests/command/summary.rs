use crate::*;
use serde_json::json;

#[test]
fn a_table_with_the_most_kills_first() {
    let expected = "\
NODE           KILLS  LARGEST RSS  LAST              CAUSES
node1          2      100M         2026-03-03 11:00  job_limit 1, unknown 1
node2.example  1      2M           2026-03-02 11:00  node 1
";
    assert_eq!(run(&["summary", "--by", "node", RECORDS]).out, expected);
}

#[test]
fn each_key_as_json() {
    let by = |key| run(&["summary", "--json", "--by", key, RECORDS, JOURNAL]);
    let root = json!({"user": "root", "uid": 0, "kills": 1, "causes": {"node": 1}, "largest_rss_kb": 2048, "last": "2026-03-02T10:00:00.000000Z"});
    assert_eq!(by("user").json()[1], root);
    assert_eq!(by("job").column("job"), json!([2, 1, 3]));
    assert_eq!(by("program").column("program"), json!(["hog", "a\\x0a\"b", null]));
    assert_eq!(by("cause").column("kills"), json!([2, 1, 1]));
    run(&["summary", "-"]).ends(0, "No OOM kills found.");
}
