//! Drives the stand-in host, `tests/programs/host.c`.

use crate::build::built;
use crate::node::{Node, pid};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// Turns a hang into a failure. No test depends on how long it is.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const SIGKILLED: u32 = 9;

pub fn wait_until(what: &str, mut is_done: impl FnMut() -> bool) {
    let limit = Instant::now() + PATIENCE;
    while !is_done() {
        assert!(Instant::now() < limit, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// One file of `/proc` for each thread of a process.
pub fn threads(pid: u32, file: &str) -> Vec<String> {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    threads.filter_map(|it| std::fs::read_to_string(it.ok()?.path().join(file)).ok()).collect()
}

pub struct Stepd<'a> {
    node: &'a Node,
    pub process: Child,
    commands: BufReader<UnixStream>,
    running: Vec<u32>,
}

/// What a step left behind.
pub struct Outcome {
    pub stderr: String,
    pub slurmd: String,
    pub records: Vec<Value>,
}

impl<'a> Stepd<'a> {
    pub fn command() -> Command {
        let mut command = Command::new(&built().host);
        command.arg(&built().plugin).env("LD_LIBRARY_PATH", built().folder.join("good"));
        command
    }

    /// The host, with the plugin loaded. The user's stderr is the file `stderr`, unless one is given.
    pub fn spawn(node: &'a Node, mut command: Command, stderr: Option<Stdio>) -> Self {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_read_timeout(Some(PATIENCE)).unwrap();
        command.current_dir(node.path("")).env("SLURMD_NODENAME", "node17");
        command.env("LD_PRELOAD", &built().fake_node);
        command.stdin(Stdio::null()).stdout(OwnedFd::from(theirs));
        command.stderr(stderr.unwrap_or_else(|| File::create(node.path("stderr")).unwrap().into()));
        let process = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        drop(command);
        let mut stepd = Self { node, process, commands: BufReader::new(ours), running: Vec::new() };
        stepd.order("load");
        stepd
    }

    pub fn new(node: &'a Node) -> Self {
        Self::spawn(node, Self::command(), None)
    }

    /// A running step of four tasks.
    pub fn start(node: &'a Node, arguments: &str) -> Self {
        Self::new(node).launch(arguments, 4)
    }

    /// Runs init, with a record and `$ROOT` replaced, and starts tasks, each in its own cgroup.
    pub fn launch(mut self, arguments: &str, tasks: u32) -> Self {
        self.order(&format!("set TASKS {tasks}"));
        self.init(arguments);
        for task in 0..tasks {
            self.node.place(pid(task), &self.node.task_cgroup(task));
            self.fork(task);
        }
        self
    }

    pub fn init(&mut self, arguments: &str) -> Duration {
        let root = self.node.path("").display().to_string();
        self.order(&format!("init record=$ROOT/record {arguments}").replace("$ROOT/", &root))
    }

    /// Returns the host's answer.
    pub fn ask(&mut self, command: &str) -> String {
        self.commands.get_mut().write_all(format!("{command}\n").as_bytes()).unwrap();
        let mut answer = String::new();
        self.commands.read_line(&mut answer).expect("the hook never returned");
        answer
    }

    /// Every hook must return 0. Returns how long it took.
    pub fn order(&mut self, command: &str) -> Duration {
        let answer = self.ask(command);
        let nanoseconds =
            answer.strip_prefix("0 ").unwrap_or_else(|| panic!("{command}: {answer:?}"));
        Duration::from_nanos(nanoseconds.trim().parse().unwrap())
    }

    pub fn fork(&mut self, task: u32) -> Duration {
        self.running.push(task);
        self.order(&format!("fork {task} {} 0", pid(task)))
    }

    pub fn reap(&mut self, task: u32, status: u32) -> Duration {
        self.running.retain(|&other| other != task);
        self.order(&format!("reap {task} {} {status}", pid(task)))
    }

    pub fn reap_all(&mut self) -> Duration {
        let node = self.node;
        let status = |task| if node.has_killed(pid(task)) { SIGKILLED } else { 0 };
        self.running.clone().into_iter().map(|task| self.reap(task, status(task))).sum()
    }

    /// That of its second stage, once the first has ended.
    pub fn monitor_pid(&self) -> Option<u32> {
        let mut others = self.node.processes();
        others.retain(|&pid| pid != self.process.id());
        let is_second_stage = |pid: &u32| {
            let arguments = std::fs::read_to_string(format!("/proc/{pid}/cmdline"));
            arguments.is_ok_and(|arguments| arguments.contains("\0watch\0"))
        };
        others.first().copied().filter(|pid| others.len() == 1 && is_second_stage(pid))
    }

    pub fn await_monitor(&self) -> u32 {
        let mut found = None;
        wait_until("the monitor", || {
            found = self.monitor_pid();
            found.is_some()
        });
        found.unwrap()
    }

    /// Returns when the signal has taken effect.
    pub fn signal_monitor(&self, signal: Signal) {
        let monitor = self.await_monitor();
        kill(Pid::from_raw(monitor as i32), signal).unwrap();
        wait_until("the signal's effect", || match signal {
            Signal::SIGSTOP => threads(monitor, "stat").iter().all(|stat| stat.contains(") T ")),
            Signal::SIGKILL => self.monitor_pid().is_none(),
            _ => true,
        });
    }

    /// Makes things happen while the monitor cannot scan, so that it finds them all at once.
    pub fn meanwhile(&self, happen: impl FnOnce()) {
        self.signal_monitor(Signal::SIGSTOP);
        happen();
        self.signal_monitor(Signal::SIGCONT);
    }

    /// One file of `/proc` for each of the host's threads.
    pub fn threads(&self, file: &str) -> Vec<String> {
        threads(self.process.id(), file)
    }

    /// The host's real children, also those that have ended and are not yet reaped.
    pub fn children(&self) -> Vec<u32> {
        let parent = format!("\nPPid:\t{}\n", self.process.id());
        let is_child = |pid: &u32| {
            std::fs::read_to_string(format!("/proc/{pid}/status"))
                .is_ok_and(|it| it.contains(&parent))
        };
        let names = std::fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_child).collect()
    }

    /// Waits, without any hook, until the user has this text.
    pub fn hears(&self, text: &str) {
        wait_until(text, || self.node.read("stderr").contains(text));
    }

    /// Ends the step. Slurm closes the user's stderr before the exit hook, so that is read first.
    pub fn finish(mut self) -> Outcome {
        self.reap_all();
        let stderr = self.node.read("stderr");
        self.order("exit");
        self.order("unload");
        self.commands.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
        let status = self.process.wait().unwrap();
        let slurmd = self.node.read("slurmd.log");
        assert!(status.success(), "{status}\n{}", self.node.read("stderr"));
        let records = self
            .node
            .read("record")
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        Outcome { stderr, slurmd, records }
    }
}

impl Drop for Stepd<'_> {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
        if std::thread::panicking() {
            println!("--- slurmd's log\n{:.5000}", self.node.read("slurmd.log"));
        }
    }
}

impl Outcome {
    /// Each record as `task/pid/role`, with `?` for null, joined by spaces.
    pub fn victims(&self) -> String {
        let victim = |it: &Value| format!("{}/{}/{}", it["task"], it["pid"], it["role"]);
        self.records
            .iter()
            .map(victim)
            .collect::<Vec<_>>()
            .join(" ")
            .replace("null", "?")
            .replace('"', "")
    }

    pub fn told(&self) -> usize {
        self.stderr.matches("terminated by OOM killer.\n").count()
    }

    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} in:\n{}", self.stderr);
        self
    }

    pub fn logs(&self, text: &str) -> &Self {
        assert!(self.slurmd.contains(text), "no {text:?} in:\n{}", self.slurmd);
        self
    }
}
