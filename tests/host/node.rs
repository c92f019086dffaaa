//! The kernel's side of the stand-in: its cgroups, its log and `/proc`.

use nix::time::{ClockId, clock_gettime};
use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{FileExt, symlink};
use std::path::PathBuf;
use std::time::Duration;

pub const JOB: &str = "/system.slice/slurmstepd.scope/job_4711";
const V1_JOB: &str = "/slurm/uid_1000/job_4711";

/// The pid of a task's own process.
pub fn pid(task: u32) -> u32 {
    1000 + task
}

pub struct Node {
    root: tempfile::TempDir,
    pub is_v1: bool,
    log: File,
    sequence: Cell<u64>,
    /// How far the log's clock is ahead.
    skew: Cell<Duration>,
    killed: RefCell<HashSet<u32>>,
    counts: RefCell<HashMap<String, u64>>,
}

impl Node {
    /// A node with cgroup v2, the kernel's log and the initial pid namespace.
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("dev")).unwrap();
        let log = File::create(root.path().join("dev/kmsg")).unwrap();
        let node = Self {
            root,
            is_v1: false,
            log,
            sequence: Cell::new(0),
            skew: Cell::default(),
            killed: RefCell::default(),
            counts: RefCell::default(),
        };
        node.set_pid_namespace(4_026_531_836);
        node.set("/system.slice/slurmstepd.scope/system", "cgroup.procs", "");
        node.set(&format!("{JOB}/step_0"), "memory.events.local", "oom 0");
        node
    }

    pub fn v1() -> Self {
        Self { is_v1: true, ..Self::new() }
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path.trim_start_matches('/'))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path("new"), content).unwrap();
        fs::rename(self.path("new"), self.path(path)).unwrap();
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    pub fn set_pid_namespace(&self, inode: u64) {
        self.link("/proc/self/ns/pid", &format!("pid:[{inode}]"));
    }

    pub fn link(&self, path: &str, target: &str) {
        self.write(path, "");
        self.remove(path);
        symlink(target, self.path(path)).unwrap();
    }

    pub fn remove(&self, path: &str) {
        fs::remove_file(self.path(path)).unwrap();
    }

    /// Writes a file of a cgroup, on v2.
    pub fn set(&self, cgroup: &str, file: &str, content: impl std::fmt::Display) {
        self.write(&format!("/sys/fs/cgroup{cgroup}/{file}"), format!("{content}\n"));
    }

    pub fn fill_the_job(&self) {
        self.set(JOB, "memory.max", 100 << 20);
        self.set(JOB, "memory.current", 100 << 20);
    }

    /// Gives the job a limit, and so much memory that the kernel cannot drop.
    pub fn hold(&self, mib: u64, limit_mib: u64) {
        self.set(JOB, "memory.max", limit_mib << 20);
        self.set(JOB, "memory.stat", format!("anon {}\nfile 0\nshmem 0", mib << 20));
        self.set(JOB, "memory.current", mib << 20);
    }

    /// Starts a process named `hog` in a task's cgroup. It has reserved 400M, and filled 20M.
    pub fn run(&self, task: u32, pid: u32, command: &str) {
        let cgroup = self.task_cgroup(task);
        self.place(pid, &cgroup);
        self.write(&format!("/proc/{pid}/stat"), format!("{pid} (hog) S{}\n", " 1".repeat(49)));
        self.write(&format!("/proc/{pid}/statm"), "102400 5120 0 1 0 102000 0\n");
        self.write(&format!("/proc/{pid}/cmdline"), command.replace(' ', "\0") + "\0");
        self.write(&format!("/proc/{pid}/environ"), format!("PMIX_RANK={task}\0"));
        let listed = self.read(&format!("/sys/fs/cgroup{cgroup}/cgroup.procs"));
        self.set(&cgroup, "cgroup.procs", format!("{listed}{pid}"));
    }

    /// The real processes that run on this node: the host, and what it has started.
    pub fn processes(&self) -> Vec<u32> {
        let root = self.root.path().canonicalize().unwrap();
        let is_here =
            |pid: &u32| fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|it| it == root);
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.to_str()?.parse().ok()).filter(is_here).collect()
    }

    pub fn job(&self) -> &'static str {
        if self.is_v1 { V1_JOB } else { JOB }
    }

    pub fn task_cgroup(&self, task: u32) -> String {
        format!("{}/step_0{}/task_{task}", self.job(), if self.is_v1 { "" } else { "/user" })
    }

    /// Puts a process in a cgroup, which is made if it is new.
    pub fn place(&self, pid: impl std::fmt::Display, cgroup: &str) {
        let hierarchy = if self.is_v1 { "0::/other\n4:memory" } else { "0:" };
        self.write(&format!("/proc/{pid}/cgroup"), format!("{hierarchy}:{cgroup}\n"));
        self.link(&format!("/proc/{pid}/exe"), "/bin/hog");
        self.raise(cgroup, 0);
    }

    /// Counts kills in a cgroup, and on v2 then in its ancestors, as the kernel does.
    pub fn raise(&self, cgroup: &str, mut kills: u64) {
        let mut path = cgroup;
        while !path.is_empty() {
            let mut counts = self.counts.borrow_mut();
            let count = counts.entry(path.into()).or_default();
            *count += kills;
            let file = match self.is_v1 {
                true => self.path(&format!("/sys/fs/cgroup/memory{path}/memory.oom_control")),
                false => self.path(&format!("/sys/fs/cgroup{path}/memory.events")),
            };
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            let file =
                fs::OpenOptions::new().write(true).create(true).truncate(false).open(file).unwrap();
            file.write_all_at(format!("oom_kill_disable 0\noom_kill {count:<9}\n").as_bytes(), 0)
                .unwrap();
            kills *= u64::from(!self.is_v1);
            path = path.rsplit_once('/').unwrap().0;
        }
    }

    pub fn log_as(&self, priority: u32, text: &str) {
        let sequence = self.sequence.replace(self.sequence.get() + 1);
        let uptime =
            Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC).unwrap()) + self.skew.get();
        let record = format!("{priority},{sequence},{},-;{text}\n", uptime.as_micros());
        (&self.log).write_all(record.as_bytes()).unwrap();
    }

    pub fn has_killed(&self, pid: u32) -> bool {
        self.killed.borrow().contains(&pid)
    }

    pub fn log(&self, text: &str) {
        let victim =
            text.split_once("Killed process ").and_then(|(_, rest)| rest.split(' ').next());
        self.killed.borrow_mut().extend(victim.map(|pid| pid.parse::<u32>().unwrap()));
        self.log_as(6, text);
    }

    pub fn pass_time(&self, time: Duration) {
        self.skew.set(self.skew.get() + time);
    }

    pub fn lose_records(&self) {
        self.sequence.set(self.sequence.get() + 50);
    }

    /// The one line that the kernel's rate limit leaves.
    pub fn log_bare(&self, pid: u32, uid: u32) {
        self.log(&format!(
            "Memory cgroup out of memory: Killed process {pid} (hog) total-vm:409600kB, anon-rss:98304kB, \
             file-rss:1024kB, shmem-rss:1024kB, UID:{uid} pgtables:244kB oom_score_adj:0"
        ));
    }

    pub fn log_report(&self, pid: u32, cgroup: &str) {
        self.log("hog invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0");
        self.log("memory: usage 102400kB, limit 102400kB, failcnt 9");
        self.log_verdict(pid, cgroup);
    }

    pub fn log_verdict(&self, pid: u32, cgroup: &str) {
        let limited = cgroup.split("/step_").next().unwrap();
        self.log(&format!(
            "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,\
             oom_memcg={limited},task_memcg={cgroup},task=hog,pid={pid},uid=1000"
        ));
        self.log_bare(pid, 1000);
    }

    /// A kill in a task's cgroup, with its whole report.
    pub fn kill(&self, task: u32, pid: u32) {
        self.raise(&self.task_cgroup(task), 1);
        self.log_report(pid, &self.task_cgroup(task));
    }

    /// The same in a storm.
    pub fn kill_bare(&self, task: u32, pid: u32) {
        self.raise(&self.task_cgroup(task), 1);
        self.log_bare(pid, 1000);
    }
}
