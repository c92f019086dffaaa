//! What Slurm's logger puts before an error on the user's stderr. Sites' scripts match it.

use jiff::ZonedDateTime;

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
            Self::Timestamp => {
                format!("[{}] error: ", ZonedDateTime::now().strftime("%Y-%m-%dT%H:%M:%S%.3f"))
            }
        }
    }
}
