//! The line to the guest's agent.

use crate::judge::Run;
use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{ChildStdin, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

type Files = HashMap<String, String>;

/// Covers the image's build and the plugin's.
const BUILD_LIMIT: Duration = Duration::from_secs(1800);
const BOOT_LIMIT: Duration = Duration::from_secs(400);
/// What the agent may take around a scene, for waiting on Slurm and restarting it.
const MARGIN_SECONDS: u64 = 240;

struct Guest {
    requests: ChildStdin,
    answers: Receiver<Files>,
}

pub fn cell() -> String {
    std::env::var("CELL").unwrap_or("24.11".into())
}

pub fn is_from(release: &str) -> bool {
    cell().as_str() >= release
}

/// What reports call node2. Slurm 20.11 leaves the plugin only the machine's name.
pub fn second_node() -> &'static str {
    if is_from("22.05") { "node2" } else { "node1" }
}

pub fn is_v1() -> bool {
    cell().ends_with("-v1")
}

/// What the latest scene left behind, to show if it fails.
static TRANSCRIPT: Mutex<String> = Mutex::new(String::new());

pub fn take_transcript() -> String {
    std::mem::take(&mut TRANSCRIPT.lock().unwrap_or_else(PoisonError::into_inner))
}

fn transcript(files: &Files) -> String {
    let part = |name: &str, is_shown: fn(&&str) -> bool| {
        let lines: Vec<_> = files[name].lines().filter(is_shown).take(1000).collect();
        format!("--- {name}\n{}\n", lines.join("\n"))
    };
    let whole = ["status", "trouble", "stdout", "stderr", "roll", "record", "slurmd"];
    whole.map(|name| part(name, |_| true)).concat() + &part("kmsg", |line| line.contains("ill"))
}

fn boot() -> Option<Guest> {
    #[allow(clippy::zombie_processes, reason = "it ends with this process, when its input closes")]
    let mut qemu = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/boot"))
        .args([&cell(), "--with-test-kit"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .ok()?;
    let mut output = BufReader::new(qemu.stdout.take()?);
    let (sender, answers) = channel();
    std::thread::spawn(move || {
        let (mut files, mut header) = (Files::new(), String::new());
        while output.read_line(&mut header).is_ok_and(|length| length > 0) {
            if matches!(header.as_str(), "booting\n" | "ready\n" | "end 0\n") {
                sender.send(std::mem::take(&mut files)).unwrap();
            } else {
                let parts = header.trim_end().split_once(' ');
                let parts = parts.and_then(|(name, size)| Some((name, size.parse().ok()?)));
                let Some((name, size)) = parts else { panic!("the guest says: {header}") };
                let mut content = vec![0; size];
                output.read_exact(&mut content).unwrap();
                files.insert(name.into(), String::from_utf8_lossy(&content).into());
            }
            header.clear();
        }
    });
    answers.recv_timeout(BUILD_LIMIT).ok()?;
    if answers.recv_timeout(BOOT_LIMIT).is_err() {
        eprintln!("The guest hung in its boot, before any step ran or the plugin was loaded.");
        return None;
    }
    Some(Guest { requests: qemu.stdin.take()?, answers })
}

/// Runs a script in the guest, and requires that it ends in time and leaves Slurm healthy.
pub fn run(script: &str, seconds: u64) -> Run {
    static GUEST: OnceLock<Mutex<Option<Guest>>> = OnceLock::new();
    let mut slot =
        GUEST.get_or_init(|| Mutex::new(boot())).lock().unwrap_or_else(PoisonError::into_inner);
    let mut guest =
        slot.take().expect("the guest is not running: see target/cluster/*/console.log");
    write!(guest.requests, "{seconds} {}\n{script}", script.len()).unwrap();
    let files = guest.answers.recv_timeout(Duration::from_secs(seconds + MARGIN_SECONDS));
    let files = files.expect("the guest stopped answering");
    *slot = Some(guest);
    *TRANSCRIPT.lock().unwrap_or_else(PoisonError::into_inner) = transcript(&files);
    Run::new(files)
}
