use crate::*;
use flate2::{Compression, write::GzEncoder};
use serde_json::json;
use std::io::Read;

const KILL: &str = "Out of memory: Killed process 42 (hog) total-vm:9000kB, anon-rss:7000kB, file-rss:0kB, shmem-rss:0kB, UID:5 pgtables:4kB oom_score_adj:0";

fn records_of(input: impl AsRef<[u8]>) -> Ran {
    feed(&mut command(&["explain", "--json", "-"]), input)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_log_gives_the_plugins_report_without_colour() {
    let expected = "
task0: [hog] terminated by OOM killer.
task0: VmSize: 400M RSS: 99M
oom-detect: pid 599 on node1 belonged to task 0 of step 2.0.
oom-detect: Job 2 reached its limit of 100M of host memory on node1, and needed more.
oom-detect: Ask for more, such as --mem=290M. That is an estimate: about three times as much, because the real need is not known.
";
    let ran = run(&["explain", JOURNAL]);
    assert!(
        ran.ends(0, "2026-12-25 10:43:35 CET, node1, job 2, ").out.ends_with(expected),
        "{ran:?}"
    );
}

#[test]
fn a_log_gives_the_record_and_that_reads_back_the_same() {
    let ran = run(&["explain", "--json", JOURNAL]);
    let expected = json!({
        "schema": 1, "time": "2026-12-25T09:43:35.000000Z", "node": "node1", "job": 2, "step": "0",
        "sluid": null, "task": 0, "role": null, "uid": 1000, "pid": 599, "comm": "hog",
        "cgroup": "/system.slice/node1_slurmstepd.scope/job_2/step_0/user/task_0", "total_vm_kb": 410580,
        "rss_kb": 102048, "anon_rss_kb": 101420, "file_rss_kb": 628, "shmem_rss_kb": 0, "limit_kb": 102400,
        "cause": "job_limit", "source": "kmsg", "command": null, "rank": null, "run_time_ms": null,
        "array_job": null, "array_task": null, "suggested_mem_kb": 296960, "facts": null,
    });
    let mut records = ran.json();
    assert_eq!(records[0]["facts"].take()["consumers"][0]["name"], "hog");
    assert_eq!(records, [expected]);
    assert_eq!(feed(&mut command(&["explain", "-"]), ran.out).out, run(&["explain", JOURNAL]).out);
}

#[test]
fn a_kill_for_the_nodes_memory_may_have_been_a_gpus() {
    let records = std::fs::read_to_string(RECORDS.replace("schema-1", "schema-1-facts")).unwrap();
    let ran = feed(&mut command(&["explain", "-"]), records.replace("job_limit", "node"));
    assert!(!ran.ends(0, "The whole node").out.contains("not GPU memory"));
}

#[test]
fn every_fact_of_a_record_reaches_its_report() {
    let ran = run(&["explain", &RECORDS.replace("schema-1", "schema-1-facts")]);
    for text in [
        "It had run `python3 fit.py` as rank 5 for 2 h 5 min.",
        "Job 10_2 reached",
        "not GPU memory",
        "python3 fit.py 60M; 2 x python3 load.py 30M",
        "by about 20M a minute",
        "for component 1, such as --mem-per-cpu=150M",
        "The estimate is 630M: 3 processes had reserved 400M more, and had begun",
        "More help: https://hpc.example.org/oom",
    ] {
        assert!(!ran.ends(0, text).out.contains("scancel"));
    }
}

#[test]
fn stored_records_of_schema_1_open_whole() {
    let stored =
        std::fs::read_to_string(RECORDS).unwrap().replace("\"kmsg\"}", "\"kmsg\",\"later\":[1]}");
    assert_eq!(records_of(&stored).out, stored);
    let ran = run(&["explain", RECORDS]);
    ran.ends(0, "pid 530 on node1 was task 0 itself.").ends(0, "task0: [a\\x0a\"b] terminated");
    ran.ends(0, "task0: VmSize: 4M RSS: 2M").ends(0, "task7: [?] terminated");
}

#[test]
fn a_damaged_or_later_record_is_named_and_the_rest_are_read() {
    let stored = std::fs::read_to_string(RECORDS).unwrap();
    let ran = records_of(format!(
        "{}\n{{\"schema\":2}}\n{{\"schema\":1,\"pid\":\"x\"}}\n{stored}",
        &stored[..90]
    ));
    ran.ends(1, "a damaged line of JSON").ends(1, "schema 2").ends(1, "a damaged record");
    assert_eq!(ran.out, stored);
}

#[test]
fn a_record_cannot_steer_the_terminal() {
    let ran =
        feed(&mut command(&["explain", "-"]), r#"{"schema":1,"comm":"\u001b[2J","node":"a\nb"}"#);
    ran.ends(0, r"[\x1b[2J]").ends(0, r"a\x0ab");
}

#[test]
fn the_journal_as_json() {
    let entry = |transport, message: Value| json!({"_TRANSPORT": transport, "_HOSTNAME": "n1", "__REALTIME_TIMESTAMP": "1772359200000001", "MESSAGE": message});
    let binary = KILL.replace("42 (hog", "43 (\x1b\n").into_bytes();
    let entries = [
        entry("kernel", KILL.into()),
        entry("syslog", KILL.into()),
        entry("kernel", Value::Null),
        entry("kernel", binary.into()),
    ];
    let ran = records_of(entries.map(|entry| entry.to_string() + "\n").concat());
    assert_eq!(ran.column("comm"), json!(["hog", r"\x1b\x0a"]));
    assert_eq!(
        (&ran.json()[0]["node"], &ran.json()[0]["time"]),
        (&json!("n1"), &json!("2026-03-01T10:00:00.000001Z"))
    );
}

#[test]
fn the_time_is_null_unless_the_log_gives_the_date() {
    let prefixes = [
        "[ 12.5]",
        "Mar  1 10:00:00 n kernel:",
        "[Sun Mar  1 10:00:00 2026]",
        "Sun 2026-03-01 10:00:00 CET n kernel:",
        "Sun 2026-03-01 10:00:00 IST n kernel:",
        "2026-02-31T10:00:00Z n kernel:",
    ];
    let times =
        prefixes.map(|prefix| records_of(format!("{prefix} {KILL}")).json()[0]["time"].take());
    let local = "2026-03-01T09:00:00.000000Z";
    assert_eq!(json!(times), json!([null, null, local, local, null, null]));
}

#[test]
fn gzip_and_utf16_are_read_and_other_packing_is_named() {
    let (log, expected) =
        (std::fs::read_to_string(JOURNAL).unwrap(), run(&["explain", "--json", JOURNAL]).out);
    let (head, tail) = log.as_bytes().split_at(3000);
    assert_eq!(records_of([gzip(head), gzip(tail)].concat()).out, expected);
    assert_eq!(
        records_of(Vec::from_iter(
            format!("\u{feff}{log}").encode_utf16().flat_map(u16::to_le_bytes)
        ))
        .out,
        expected
    );
    let whole = gzip(log.repeat(40).as_bytes());
    assert!(
        records_of(&whole[..whole.len() - 30]).ends(1, "cannot read standard input").json().len()
            > 30
    );
    assert_eq!(records_of(format!("\u{feff}{}", log.replace('\n', "\r\n"))).out, expected);
    records_of(format!("[{expected}]")).ends(1, "not one object per line");
    records_of(expected.replace("\"schema\":1", "\"schema\":\"1\""))
        .ends(1, "without a number as its schema");
    records_of(b"PK\x03\x04rest").ends(1, "unzip");
}

#[test]
fn a_carriage_return_ends_a_line_where_no_line_feed_does() {
    let (log, expected) =
        (std::fs::read_to_string(JOURNAL).unwrap(), run(&["explain", "--json", JOURNAL]).out);
    let log = log.replace('\n', "\r");
    assert_eq!(records_of(&log).out, expected);
    assert_eq!(records_of(format!("{log}\n")).out, expected);
    let large = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&large, "Mar  1 09:00:00 node1 cron[1]: tick\r".repeat(200_000) + &log).unwrap();
    assert_eq!(run(&["explain", "--json", large.path().to_str().unwrap()]).out, expected);
    let in_a_name = records_of(KILL.replace("hog", "h\rg") + "\n");
    assert_eq!(in_a_name.column("pid"), json!([42]));
    let in_a_later_line = records_of(format!("start\n{}\n", KILL.replace("hog", "h\rg")));
    assert_eq!(in_a_name.column("comm"), in_a_later_line.column("comm"));
}

#[test]
fn filters() {
    let jobs = |filter: &[&str]| {
        run(&[&["explain", "--json", RECORDS], filter].concat()).ends(0, "").column("job")
    };
    assert_eq!(jobs(&["--job", "1,3.1,2.0"]), json!([1, 3]));
    assert_eq!(jobs(&["--job", "s0R9MAP902ZB00"]), json!([2]));
    assert_eq!(jobs(&["--user", "root"]), json!([2]));
    assert_eq!(jobs(&["--node", "node2"]), json!([2]));
    assert_eq!(jobs(&["--since", "2026-03-02 11:00"]), json!([2, 3]));
    assert_eq!(jobs(&["--since", "2026-03-02T11:00:00Z", "--user", "1000"]), json!([3]));
    assert_eq!(jobs(&["--since", "5000 weeks ago"]), json!([1, 2, 3]));
    assert_eq!(jobs(&["--node", "gpu[1-9],NODE[2-4,7]"]), json!([2]));
    assert_eq!(
        jobs(&["--since", "now-5000weeks", "--until", "2026-03-02T10:00:00Z"]),
        json!([1, 2])
    );
    assert_eq!(jobs(&["--cause", "node,unknown"]), json!([2, 3]));
    run(&["explain", "--since", "today", "--until", "now-2days", RECORDS])
        .ends(0, "no kill can match");
    let element = RECORDS.replace("schema-1", "schema-1-facts");
    for (id, kills) in [("10_2", 1), ("10_[1-3,7],5", 1), ("10", 1), ("10_3", 0)] {
        assert_eq!(run(&["explain", "--json", "--job", id, &element]).json().len(), kills, "{id}");
    }
    run(&["explain", "--job", "10_2", JOURNAL]).ends(0, "lacks an array's id");
    run(&["explain", "--job", "9", RECORDS])
        .ends(0, "No OOM kills match the filters, of 3 kills found.");
    feed(&mut command(&["explain", "--since", "7d", "-"]), KILL)
        .ends(0, "left out 1 kill for which the log lacks");
    for (flag, value) in [
        ("--since", "soon"),
        ("--job", "12+3"),
        ("--node", "n[4-1]"),
        ("--cause", "luck"),
        ("--user", "no such user"),
    ] {
        run(&["explain", flag, value, RECORDS]).ends(2, value);
    }
}

#[test]
fn since_guesses_a_missing_year_from_the_files_age() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(
        &file,
        format!("Dec 31 10:00:00 old kernel: {KILL}\nJan  2 10:00:00 new kernel: {KILL}\n"),
    );
    let january_3_2026 = std::time::UNIX_EPOCH + std::time::Duration::from_secs(1_767_434_400);
    file.as_file().set_modified(january_3_2026).unwrap();
    assert_eq!(
        run(&["explain", "--json", "--since", "2026-01-01", file.path().to_str().unwrap()])
            .column("node"),
        json!(["new"])
    );
}

#[test]
fn with_nothing_found_it_says_what_the_text_cannot_show() {
    for (input, kind) in [
        ("hello\n", "That does not rule one out"),
        (
            "[    1.500000] eth0: link up\n",
            "No OOM kills found in standard input, which is a kernel log.\nIt covers only",
        ),
        ("Mar  1 10:00:00 n1 sshd[7]: Accepted\n", "journalctl -a _TRANSPORT=kernel"),
        ("#!/bin/sh\n#SBATCH --mem=4G\n", "is a job's script"),
        ("\x7fELF\0", "is not text"),
        ("{\"schema\":1,\"job\":1,\"node\":\"n\",\"uid\":0,\"peak_kb\":1}\n", "oom-detect peaks"),
    ] {
        feed(&mut command(&["explain", "-"]), input).ends(0, kind);
        assert_eq!(records_of(input).ends(0, kind).out, "");
    }
}

#[test]
fn a_job_id_or_a_file_in_the_wrong_place_gets_a_hint() {
    run(&["6"]).ends(2, "oom-detect job 6");
    run(&[JOURNAL]).ends(2, "oom-detect explain /");
    run(&["explain", "4711"]).ends(1, "oom-detect job 4711");
}

#[test]
fn an_unreadable_file_is_named_and_the_others_are_read() {
    let ran = run(&["explain", "--json", "/no/such\x1b", JOURNAL]);
    assert_eq!(ran.ends(1, r"cannot read /no/such\x1b: No such").json().len(), 1);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let file = tempfile::NamedTempFile::new().unwrap();
    write(&file, std::fs::read_to_string(JOURNAL).unwrap().repeat(1000));
    let mut child = command(&["explain", file.path().to_str().unwrap()])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[test]
fn a_line_larger_than_its_address_space_is_skipped_with_a_warning() {
    let script = r#"{ head -c 300M /dev/zero | tr '\0' x; echo; cat; } | (ulimit -v 262144; "$0" explain --json -)"#;
    let ran = feed(Command::new("sh").args(["-c", script, env!("CARGO_BIN_EXE_oom-detect")]), KILL);
    assert_eq!(
        ran.ends(0, "skipped a line longer than 64 KiB, at byte 0").column("pid"),
        json!([42])
    );
}

#[test]
fn a_large_file_gives_what_its_stream_gives() {
    let (file, journal) =
        (tempfile::NamedTempFile::new().unwrap(), std::fs::read_to_string(JOURNAL).unwrap());
    let log: String = (1000..3000).map(|pid| journal.replace("599", &pid.to_string())).collect();
    write(&file, &log);
    let ran = run(&["explain", "--json", file.path().to_str().unwrap()]);
    assert_eq!(ran.column("pid"), Value::from_iter(1000..3000));
    assert_eq!(ran.out, records_of(log).out);
}
