//! `explain --json` beside ripgrep and `peaks` beside jq, on the same cached files, and their memory on long inputs.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const COMMAND: &str = env!("CARGO_BIN_EXE_oom-detect");
const JOURNAL: &str = include_str!("../../oomparse/tests/logs/linux-6.12.journal");
const KMSG: &str = include_str!("../../oomparse/tests/logs/linux-7.2-sluid.kmsg");
/// All that a guest of the virtual cluster logged, from its boot on.
const WHOLE_JOURNAL: &str = include_str!("slurm-24.11.journal");
const WHOLE_V1_JOURNAL: &str = include_str!("slurm-22.05-v1.journal");
const ROUNDS: usize = 9;

/// A central log's usual lines. Some have the words that the reader searches for.
fn chatter(line: usize) -> String {
    let text = match line % 50 {
        0 => "slurmstepd[4242]: task/cgroup: job: alloc=4000MB memory limit set".into(),
        1 if line % 1000 == 1 => {
            "systemd[1]: session-12.scope: Killing process 99 (bash) with signal SIGKILL.".into()
        }
        kind if kind % 3 == 0 => {
            format!("kernel: [{line}.000001] mlx5_core 0000:3b:00.0 ib0: Link up, rate {kind}")
        }
        kind if kind % 3 == 1 => format!(
            "sshd[{line}]: Accepted publickey for user{kind} from 10.0.0.{kind} port 50022 ssh2"
        ),
        _ => format!(
            "slurmd[812]: launch task StepId={line}.0 request from UID:1000 GID:1000 HOST:10.0.0.1"
        ),
    };
    format!(
        "2026-03-01T10:{:02}:{:02}+00:00 node{} {text}\n",
        line / 60 % 60,
        line % 60,
        line % 400
    )
}

fn repeat(block: &str, bytes: usize, out: impl Write) -> usize {
    let (mut out, count) = (BufWriter::new(out), bytes.div_ceil(block.len()));
    (0..count).for_each(|_| out.write_all(block.as_bytes()).unwrap());
    count
}

/// Both write to a pipe, since ripgrep stops at the first match for /dev/null.
fn time(command: &mut Command, lines: usize) -> Duration {
    let start = Instant::now();
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let elapsed = start.elapsed();
    assert_eq!(output.stdout.iter().filter(|&&byte| byte == b'\n').count(), lines);
    elapsed
}

fn compare(name: &str, block: &str, bytes: usize) {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("explain.log");
    let file = File::create(&path).unwrap();
    let copies = repeat(block, bytes, &file);
    let lines = copies * block.matches("Killed process").count();
    // A group's first victim has two lines.
    let kills = lines - copies * block.matches("due to memory.oom.group").count();
    file.sync_all().unwrap();
    let (mut ours, mut theirs): (Vec<_>, Vec<_>) = (0..ROUNDS)
        .map(|_| {
            let ours = time(Command::new(COMMAND).args(["explain", "--json"]).arg(&path), kills);
            (ours, time(Command::new("rg").args(["-a", "Killed process"]).arg(&path), lines))
        })
        .unzip();
    ours.sort();
    theirs.sort();
    let [ours, theirs] = [ours[ROUNDS / 2], theirs[ROUNDS / 2]];
    println!(
        "{name}, {kills} kills: {ours:.0?} beside ripgrep's {theirs:.0?}, {:.2} times",
        ours.div_duration_f64(theirs)
    );
    std::fs::remove_file(path).unwrap();
}

fn memory() {
    let mut command = Command::new("time");
    command.args([
        "-f",
        "10 GB stream of 20,000 hosts' reports: %M KiB at most",
        COMMAND,
        "explain",
        "-",
    ]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("GNU time");
    let block: String =
        (0..20_000).map(|host| JOURNAL.replace("node1 ", &format!("node{host} "))).collect();
    repeat(&block, 10_000_000_000, child.stdin.take().unwrap());
    assert!(child.wait().unwrap().success());
}

fn summary_memory() {
    let mut command = Command::new("time");
    command.args(["-f", "summary --by job of a million jobs: %M KiB at most", COMMAND]);
    command.args(["summary", "--by", "job", "-", "/dev/null"]);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().expect("GNU time");
    let record = include_str!("../tests/records/schema-1.jsonl").lines().next().unwrap();
    let mut input = BufWriter::new(child.stdin.take().unwrap());
    for job in 0..1_000_000 {
        let record = record.replace("\"job\":1,", &format!("\"job\":{job},"));
        writeln!(input, "{}", record.replace("\"pid\":530", &format!("\"pid\":{job}"))).unwrap();
    }
    drop(input);
    assert!(child.wait().unwrap().success());
}

/// The time, and the most memory in KiB.
fn run_once(program: &str, arguments: &[&str], path: &Path) -> (Duration, String) {
    let start = Instant::now();
    let output = Command::new("time")
        .args(["-f", "%M", program])
        .args(arguments)
        .arg(path)
        .output()
        .expect("GNU time");
    assert!(output.status.success() && !output.stdout.is_empty(), "{output:?}");
    (start.elapsed(), String::from_utf8(output.stderr).unwrap().trim().to_owned())
}

/// The median of three runs.
fn measure(program: &str, arguments: &[&str], path: &Path) -> (Duration, String) {
    let mut runs = [(); 3].map(|()| run_once(program, arguments, path));
    runs.sort();
    runs[1].clone()
}

fn peaks() {
    const SUM: &str = "reduce inputs as $it ({}; .[$it.uid | tostring] += ($it.allocated_kb - $it.peak_kb) * $it.run_time_s)";
    let (path, stored) = (
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("peaks.jsonl"),
        include_str!("../tests/records/peaks-1.jsonl"),
    );
    let [small, large] = [1_000_000, 10_000_000].map(|count| {
        let mut file = BufWriter::new(File::create(&path).unwrap());
        for job in 0..count {
            let line = stored
                .replace("\"job\":14", &format!("\"job\":{job}"))
                .replace("\"uid\":0", &format!("\"uid\":{}", job % 50));
            file.write_all(line.as_bytes()).unwrap();
        }
        file.into_inner().unwrap().sync_all().unwrap();
        (
            measure(COMMAND, &["peaks", "--by", "user"], &path),
            (count == 1_000_000).then(|| measure("jq", &["-n", SUM], &path).0),
        )
    });
    let (((ours, kib), jq), ((tenfold, tenfold_kib), _)) = (small, large);
    println!(
        "peaks, a million lines: {ours:.0?} in {kib} KiB, {:.1} times as fast as jq",
        jq.unwrap().div_duration_f64(ours)
    );
    println!(
        "peaks, ten million lines: {:.1} times as long, in {tenfold_kib} KiB",
        tenfold.div_duration_f64(ours)
    );
    std::fs::remove_file(path).unwrap();
}

fn job_output(name: &str, block: &str) {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("slurm-1.out");
    let [tenth, whole] = [100_000_000, 1_000_000_000].map(|bytes| {
        repeat(block, bytes, File::create(&path).unwrap());
        run_once(COMMAND, &["explain"], &path).0
    });
    println!(
        "1 GB of a job's output, {name}: {whole:.1?}, {:.1} times as long as a tenth of it",
        whole.div_duration_f64(tenth)
    );
    std::fs::remove_file(path).unwrap();
}

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return println!("A benchmark, and no test: run `make bench`.");
    }
    compare(
        "1 GB of a central log",
        &((0..200_000).map(chatter).collect::<String>() + JOURNAL),
        1_000_000_000,
    );
    compare("300 MB of reports from the journal", JOURNAL, 300_000_000);
    compare("300 MB of reports from /dev/kmsg", KMSG, 300_000_000);
    for (version, whole) in [("v2", WHOLE_JOURNAL), ("v1", WHOLE_V1_JOURNAL)] {
        let boot = String::from_iter(
            whole.split_inclusive('\n').take_while(|line| !line.contains("invoked oom-killer")),
        );
        compare(
            &format!("1 GB of a quiet {version} journal"),
            &(boot.repeat(2000) + JOURNAL),
            1_000_000_000,
        );
        compare(
            "1 GB of it with its only kill at the end",
            &(boot.repeat(1_000_000_000 / boot.len()) + JOURNAL),
            1,
        );
        compare(
            &format!("300 MB of a {version} journal that is full of reports"),
            whole,
            300_000_000,
        );
    }
    let progress = String::from_iter(
        (0..1000).map(|step| format!("\repoch 3: step {step} of 1000, loss 0.{step}, 12.5 it/s")),
    );
    job_output("a training log", &(progress + "\nRuntimeError: CUDA out of memory.\n"));
    job_output(
        "a sign on every line",
        "run.sh: line 3:  4242 Killed                  python3 fit.py --in data.csv\n",
    );
    peaks();
    memory();
    summary_memory();
}
