//! The built command, run as a user would.

mod devices;
mod doctor;
mod explain;
mod inputs;
mod job;
mod outputs;
mod pages;
mod peaks;
mod run;
mod size;
mod summary;

use serde_json::Value;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

const JOURNAL: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../oomparse/tests/logs/linux-6.12.journal");
/// Records as they were first stored. Never change this file: every later release must read it.
const RECORDS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/records/schema-1.jsonl");

#[derive(Debug)]
struct Ran {
    code: i32,
    out: String,
    err: String,
}

fn command(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oom-detect"));
    command.args(arguments).env("TZ", "CET-1");
    command
}

fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Ran {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref().to_vec());
    std::thread::spawn(move || stdin.write_all(&input));
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

fn run(arguments: &[&str]) -> Ran {
    feed(&mut command(arguments), "")
}

fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    std::fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

fn compile(library: &Path, source: impl AsRef<Path>, flags: &[&str]) {
    let mut cc = Command::new("cc");
    assert!(
        cc.args(["-shared", "-fPIC", "-o"])
            .arg(library)
            .arg(source.as_ref())
            .args(flags)
            .status()
            .unwrap()
            .success()
    );
}

impl Ran {
    fn json(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn column(&self, key: &str) -> Value {
        self.json().into_iter().map(|mut line| line[key].take()).collect()
    }

    #[track_caller]
    fn ends(&self, code: i32, text: &str) -> &Self {
        assert!(
            self.code == code && (self.out.contains(text) || self.err.contains(text)),
            "{code} {text:?}: {self:#?}"
        );
        self
    }
}

#[test]
fn every_command_has_an_example_and_a_manual_entry() {
    let manual = run(&["manual"]).out.replace('\\', "");
    for name in [
        "run",
        "size",
        "job",
        "epilog",
        "explain",
        "summary",
        "peaks",
        "doctor",
        "devices",
        "completions",
    ] {
        let help = run(&[name, "--help"]);
        let flags =
            help.ends(0, "Example").out.split_whitespace().filter(|word| word.starts_with("--"));
        for word in flags.filter_map(|it| it.split(['[', '=']).next()).chain([name]) {
            assert!(manual.contains(word), "the manual lacks {word}");
        }
    }
    run(&["completions", "bash"]).ends(0, "--since");
    run(&["explain", "--nonsense"]).ends(2, "--nonsense");
}
