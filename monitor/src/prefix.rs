//! What Slurm's logger puts before an error on the user's stderr. Sites' scripts match it.

use std::time::{SystemTime, UNIX_EPOCH};

const TIMESTAMPS_FROM: u32 = 25 << 16 | 5 << 8;

#[derive(Debug)]
pub enum Prefix {
    Program(String),
    Timestamp,
}

impl Prefix {
    /// A Slurm that is built for several slurmds on a node adds the node's name, here as in its cgroups.
    pub fn new(slurm_version: u32, node: &str, step_cgroup: Option<&[u8]>) -> Self {
        if slurm_version >= TIMESTAMPS_FROM {
            return Self::Timestamp;
        }
        let names = [format!("{node}_slurmstepd.scope"), format!("slurm_{node}")];
        let mut parts = step_cgroup.unwrap_or_default().split(|&byte| byte == b'/');
        if parts.any(|part| names.iter().any(|name| name.as_bytes() == part)) {
            Self::Program(format!("slurmstepd-{node}"))
        } else {
            Self::Program("slurmstepd".into())
        }
    }

    pub fn now(&self) -> String {
        match self {
            Self::Program(program) => format!("{program}: error: "),
            Self::Timestamp => format!("[{}] error: ", local_time()),
        }
    }
}

#[allow(unsafe_code)]
fn local_time() -> String {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let seconds = now.as_secs().try_into().unwrap_or_default();
    // SAFETY: zeros are a valid `tm`, both pointers outlive the call, and nothing here changes `TZ`.
    let time = unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        libc::localtime_r(&seconds, &mut time);
        time
    };
    let date = format!("{}-{:02}-{:02}", time.tm_year + 1900, time.tm_mon + 1, time.tm_mday);
    let milliseconds = now.subsec_millis();
    format!("{date}T{:02}:{:02}:{:02}.{milliseconds:03}", time.tm_hour, time.tm_min, time.tm_sec)
}
