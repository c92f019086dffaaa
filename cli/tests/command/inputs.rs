//! What people have in hand, besides a clean kernel log.

use crate::*;
use serde_json::json;

const SYSLOG: &str = "2026-12-25T09:43:36+00:00 node1 oom-detect: job=2 step=0 node=node1 task=0 role=task uid=1000 pid=599 \
                      total_vm_kb=410580 rss_kb=102048 limit_kb=102400 cause=job_limit source=kmsg comm=\"a \\\"b\\\" pid=1\"\n";

fn explain(input: impl AsRef<[u8]>) -> Ran {
    feed(&mut command(&["explain", "-"]), input)
}

fn records_of(input: impl AsRef<[u8]>) -> Ran {
    feed(&mut command(&["explain", "--json", "-"]), input)
}

fn journal() -> String {
    std::fs::read_to_string(JOURNAL).unwrap()
}

#[test]
fn what_logrotate_packs_is_read() {
    let (log, expected) = (journal(), run(&["explain", "--json", JOURNAL]).out);
    let bzip2 = |bytes: &[u8]| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let xz = |bytes: &[u8]| {
        let mut encoder =
            lzma_rust2::XzWriter::new(Vec::new(), lzma_rust2::XzOptions::with_preset(1)).unwrap();
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    for pack in [bzip2, xz, zstd] {
        let (head, tail) = log.as_bytes().split_at(3000);
        let packed = [pack(head), pack(tail)].concat();
        assert_eq!(records_of(&packed).ends(0, "").out, expected);
        records_of(&packed[..packed.len() - 40]).ends(1, "cannot read standard input");
    }
}

#[test]
fn a_shippers_json_gives_the_logs_record() {
    let (log, expected) = (journal(), run(&["explain", "--json", JOURNAL]).out);
    let lines = || log.lines().filter_map(|line| Some((line, line.split_once("kernel: ")?.1)));
    let time = "2026-12-25T09:43:35Z";
    type Shape<'a> = &'a dyn Fn(&str, &str) -> Value;
    let shapes: [Shape; 3] = [
        &|whole, text| json!({"@timestamp": time, "host": {"name": "node1"}, "message": text, "event": {"original": whole}}),
        &|whole, _| json!({"streams": [{"values": [["1", whole]]}]}),
        &|_, text| json!({"time": time, "hostname": "node1", "ident": "kernel", "data": {"body": text}}),
    ];
    for shape in shapes {
        assert_eq!(
            records_of(String::from_iter(
                lines().map(|(whole, text)| format!("{}\n", shape(whole, text)))
            ))
            .out,
            expected
        );
    }
    let forged =
        lines().map(|(_, text)| format!("{}\n", json!({"ident": "alice", "message": text})));
    assert_eq!(records_of(String::from_iter(forged)).out, "");
}

#[test]
fn a_report_whose_names_journalctl_has_hidden_is_no_all_clear() {
    let report = "Mar  1 10:00:00 n1 kernel: [98B blob data]\n\
                  Mar  1 10:00:00 n1 kernel: Tasks state (memory values in pages):\n\
                  Mar  1 10:00:00 n1 kernel: [170B blob data]\n";
    for quiet_lines in [0, 5000] {
        let quiet = "Mar  1 10:00:00 n1 kernel: eth0: link up\n".repeat(quiet_lines);
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, [&quiet, report, &quiet].concat()).unwrap();
        run(&["explain", file.path().to_str().unwrap()]).ends(0, "add its option -a");
    }
}

#[test]
fn a_hidden_kill_beside_a_named_one_is_told() {
    let named = "Mar  1 09:00:00 n1 kernel: Tasks state (memory values in pages):\n\
                 Mar  1 09:00:00 n1 kernel: Out of memory: Killed process 7 (fit) total-vm:900kB, anon-rss:800kB, file-rss:0kB\n";
    let hidden = |program| {
        format!(
            "Mar  1 10:00:00 n1 kernel: Tasks state (memory values in pages):\n\
             Mar  1 10:00:00 n1 {program}: [170B blob data]\n"
        )
    };
    for (program, is_told) in [("kernel", true), ("sshd[5]", false)] {
        for text in [hidden(program) + named, named.to_owned() + &hidden(program)] {
            let answer = records_of(text);
            assert_eq!(
                (answer.out.lines().count(), answer.err.contains("can have more kills")),
                (1, is_told)
            );
        }
    }
}

#[test]
fn kernel_logs_that_start_or_end_in_the_middle() {
    explain("[ 1.5] fit invoked oom-killer: gfp_mask=0xcc0, order=0")
        .ends(0, "but not which process");
    let table = FULL_NODE.split_once("name\n").unwrap().1;
    explain(table).ends(0, "The victim held only 10M, and fit held 3G.");
    let allocating = "Memory cgroup out of memory (oom_kill_allocating_task): Kill process 7 (a) score 0 or sacrifice child\n\
                      Killed process 7 (a) total-vm:900kB, anon-rss:100kB, file-rss:0kB\n";
    assert_eq!(records_of(allocating).column("cause"), json!(["cgroup_limit"]));
}

#[test]
fn the_plugins_syslog_line_is_a_record() {
    let record = &records_of(SYSLOG).json()[0];
    let values = ["time", "job", "pid", "comm", "cause"].map(|key| &record[key]);
    assert_eq!(
        json!(values),
        json!(["2026-12-25T09:43:36.000000Z", 2, 599, "a \"b\" pid=1", "job_limit"])
    );
    let entry = |uid| json!({"_TRANSPORT": "syslog", "_UID": uid, "MESSAGE": SYSLOG.split_once(": ").unwrap().1});
    assert_eq!(records_of(format!("{}\n{}", entry("0"), entry("1000"))).json().len(), 1);
}

#[test]
fn a_kill_counts_once_across_a_record_a_log_and_syslog() {
    let record = run(&["explain", "--json", JOURNAL]).out;
    let kills =
        |input: String| feed(&mut command(&["summary", "--json", "-"]), input).column("kills");
    assert_eq!(kills(journal() + SYSLOG + &record), json!([1]));
    assert_eq!(
        kills(record.repeat(2) + &journal() + SYSLOG + &SYSLOG.replace(":36+", ":37+")),
        json!([1])
    );
    let filtered =
        feed(&mut command(&["summary", "--job", "9", "-"]), journal() + SYSLOG + &record);
    filtered.ends(0, "of 1 kill found");
    assert_eq!(kills(journal() + &SYSLOG.replace("599", "600")), json!([2]));
    assert_eq!(feed(&mut command(&["explain", "--json", JOURNAL, "-"]), &record).out, record);
}

#[test]
fn a_folder_is_read_as_its_files_and_their_copies_count_once() {
    let (folder, records) =
        (tempfile::tempdir().unwrap(), std::fs::read_to_string(RECORDS).unwrap());
    // Counters give lines with no pid, and two of those can be alike.
    let nameless = records.lines().last().unwrap().to_owned() + "\n";
    for name in ["n1/kills.jsonl", "n1/kills.jsonl.1"] {
        write(folder.path().join(name), records.clone() + &nameless);
    }
    for name in ["kern.log", "messages"] {
        write(folder.path().join(name), journal());
    }
    write(folder.path().join("another-node.log"), journal().replace("node1 ", "node9 "));
    write(
        folder.path().join("n1/peaks.jsonl"),
        r#"{"schema":1,"job":1,"node":"n1","uid":0,"peak_kb":1}"#,
    );
    let ran = run(&["summary", "--json", "--by", "node", folder.path().to_str().unwrap()]);
    assert_eq!(
        json!([ran.ends(0, "").column("node"), ran.column("kills")]),
        json!([["node1", "node2.example", "node9"], [4, 1, 1]])
    );
}

/// A node of 16G with 64K pages, as a Grace has them.
pub const FULL_NODE: &str = "\
agent invoked oom-killer: gfp_mask=0x100cca, order=0, oom_score_adj=0
active_anon:98304 inactive_anon:0 isolated_anon:0
 slab_reclaimable:5 slab_unreclaimable:16000
 mapped:1 shmem:32 pagetables:384
Node 0 hugepages_total=4 hugepages_free=4 hugepages_surp=0 hugepages_size=524288kB
Free swap  = 0kB
Total swap = 2097152kB
262144 pages RAM
Tasks state (memory values in pages):
[  pid  ]   uid  tgid total_vm      rss pgtables_bytes swapents oom_score_adj name
[     11]   500    11    65536    49152   458752        0             0 fit
[     12]   500    12    65536    49152   458752        0             0 fit
[     13]   600    13     1024      160   458752        0           900 agent
oom-kill:constraint=CONSTRAINT_NONE,nodemask=(null),cpuset=/,mems_allowed=0,global_oom,task_memcg=/,task=agent,pid=13,uid=600
Out of memory: Killed process 13 (agent) total-vm:65536kB, anon-rss:10240kB, file-rss:0kB, shmem-rss:0kB, UID:600 pgtables:448kB oom_score_adj:900
";

#[test]
fn a_full_node_with_64k_pages() {
    explain(FULL_NODE)
        .ends(0, "VmSize: 64M RSS: 10M")
        .ends(0, "of the 16G that it can use: 2 x fit (uid 500) 6G; kernel 1G; huge pages that are set aside 2G.")
        .ends(0, "The victim held only 10M, and fit held 3G. The kernel chose it because its oom_score_adj is 900, against 0.")
        .ends(0, "Its processes account for only 6G. The log does not explain 6.9G.")
        .ends(0, "The node's swap of 2G was full.");
    assert!(!records_of(FULL_NODE).out.contains("fit"));
}

#[test]
fn a_job_with_64k_pages() {
    let log = "\
fit invoked oom-killer: gfp_mask=0xcc0, order=0, oom_score_adj=0
memory: usage 4194304kB, limit 4194304kB, failcnt 3
Tasks state (memory values in pages):
[  pid  ]   uid  tgid total_vm      rss pgtables_bytes swapents oom_score_adj name
[     11]   500    11    49152    40960   458752        0             0 fit
[     12]   500    12    32768    24576   458752        0             0 load
oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,oom_memcg=/slurm/uid_500/job_7,task_memcg=/slurm/uid_500/job_7/step_0,task=fit,pid=11,uid=500
Memory cgroup out of memory: Killed process 11 (fit) total-vm:3145728kB, anon-rss:2621440kB, file-rss:0kB, shmem-rss:0kB, UID:500 pgtables:448kB oom_score_adj:0
";
    explain(log)
        .ends(0, "VmSize: 3072M RSS: 2560M")
        .ends(0, "limit of 4G")
        .ends(0, "held: fit 2.5G; load 1.5G.");
}

#[test]
fn a_panic_is_no_all_clear() {
    let head = FULL_NODE.split_once("Tasks state").unwrap().0.replace("16000", "131072");
    let ran = explain(
        head + "Out of memory and no killable processes...\nKernel panic - not syncing: System is deadlocked on memory\n",
    );
    assert!(
        !ran.ends(0, "stopped with a panic")
            .ends(0, "(slab) held 50%")
            .out
            .contains("No OOM kills")
    );
}

#[test]
fn a_closed_pipe_is_no_damaged_file() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let records = std::fs::read_to_string(RECORDS).unwrap();
    write(
        &file,
        String::from_iter((0..12_000).map(|pid| records.replace(":530,", &format!(":{pid},")))),
    );
    let script = r#"set -o pipefail; "$0" explain "$1" | head -n 1 >/dev/null"#;
    let ran = feed(
        Command::new("bash")
            .args(["-c", script, env!("CARGO_BIN_EXE_oom-detect")])
            .arg(file.path()),
        "",
    );
    assert_eq!((ran.code, ran.err.as_str()), (0, ""));
}
