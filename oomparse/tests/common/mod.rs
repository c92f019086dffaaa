#![allow(dead_code, reason = "each test file uses a part")]

use oomparse::{Event, Kill, Printable, Reader};

/// What `describe` makes of each kill in a log.
pub fn read<T>(log: impl AsRef<[u8]>, describe: impl Fn(&Kill<'_>) -> T) -> Vec<T> {
    let (mut reader, mut found) = (Reader::new().in_any_order(), Vec::new());
    let mut on_event = |event: Event<'_>| {
        if let Event::Kill(kill) = event {
            found.push(describe(kill));
        }
    };
    reader.feed(log.as_ref(), &mut on_event);
    reader.finish(&mut on_event);
    found
}

/// Each kill on one line, with only what is known of it.
pub fn brief(log: impl AsRef<[u8]>) -> Vec<String> {
    read(log, |kill| {
        let text = |raw| Printable::new(raw).to_string();
        let sizes = kill.sizes;
        let sizes = [sizes.total_vm_kb, sizes.anon_rss_kb, sizes.file_rss_kb, sizes.shmem_rss_kb];
        let sizes = sizes.map(|kb| kb.map_or("?".into(), |kb| kb.to_string())).join("/");
        let parts = [
            kill.host.map(|host| format!("@{}", text(host))),
            Some(kill.pid.to_string()),
            kill.name.map(|name| format!("[{name}]")),
            kill.uid.map(|uid| format!("uid={uid}")),
            Some(sizes).filter(|sizes| sizes != "?/?/?/?"),
            Some(format!("{:?}", kill.scope)),
            kill.cgroup.map(|path| format!("in={}", text(path))),
            kill.limit_kb.map(|kb| format!("limit={kb}")),
            kill.memory_nodes.map(|nodes| format!("nodes={}", text(nodes))),
            kill.group.map(|group| format!("with={}", group.first_pid.unwrap_or(0))),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
    })
}

pub const INVOKED: &str =
    "solver invoked oom-killer: gfp_mask=0xcc0(GFP_KERNEL), order=0, oom_score_adj=0";

pub fn usage(limit_kb: u64) -> String {
    format!("memory: usage {limit_kb}kB, limit {limit_kb}kB, failcnt 3")
}

pub fn summary(pid: u32, name: &str, cgroup: &str) -> String {
    format!(
        "oom-kill:constraint=CONSTRAINT_MEMCG,nodemask=(null),cpuset=/,mems_allowed=0,2-3,\
         oom_memcg={cgroup},task_memcg={cgroup}/t,task={name},pid={pid},uid=500"
    )
}

pub fn killed(pid: u32, name: &str) -> String {
    format!(
        "Memory cgroup out of memory: Killed process {pid} ({name}) total-vm:9000kB, anon-rss:700kB, \
         file-rss:30kB, shmem-rss:4kB, UID:500 pgtables:64kB oom_score_adj:0"
    )
}

/// A short report of a current kernel.
pub fn report(pid: u32, name: &str, cgroup: &str, limit_kb: u64) -> Vec<String> {
    vec![INVOKED.into(), usage(limit_kb), summary(pid, name, cgroup), killed(pid, name)]
}

pub fn prefixed(prefix: &str, lines: &[String]) -> String {
    lines.iter().map(|line| format!("{prefix}{line}\n")).collect()
}
