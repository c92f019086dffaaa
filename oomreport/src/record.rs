use jiff::Timestamp;
use oomparse::{Kill, Level, Printable, Scope, SlurmPath};
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// One victim, as stored: the fields are the keys of the JSON record, schema 1.
///
/// Text is held as it is shown, with control bytes and invalid UTF-8 written `\xNN`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    #[serde(serialize_with = "in_microseconds", deserialize_with = "of_any_release")]
    pub time: Option<Timestamp>,
    pub node: Option<String>,
    pub job: Option<u32>,
    pub step: Option<String>,
    pub sluid: Option<String>,
    pub task: Option<u32>,
    #[serde(deserialize_with = "of_any_release")]
    pub role: Option<Role>,
    pub uid: Option<u32>,
    pub pid: Option<u32>,
    pub comm: Option<String>,
    pub cgroup: Option<String>,
    pub total_vm_kb: Option<u64>,
    /// The sum of the next three. `/proc/oomkilled` gives only this.
    pub rss_kb: Option<u64>,
    pub anon_rss_kb: Option<u64>,
    pub file_rss_kb: Option<u64>,
    pub shmem_rss_kb: Option<u64>,
    pub limit_kb: Option<u64>,
    #[serde(deserialize_with = "of_any_release")]
    pub cause: Cause,
    #[serde(deserialize_with = "of_any_release")]
    pub source: Source,
    /// The victim's command line, shortened. It can hold secrets.
    pub command: Option<String>,
    pub rank: Option<u32>,
    pub run_time_ms: Option<u64>,
    pub array_job: Option<u32>,
    pub array_task: Option<u32>,
    pub suggested_mem_kb: Option<u64>,
}

fn in_microseconds<S: Serializer>(time: &Option<Timestamp>, out: S) -> Result<S::Ok, S::Error> {
    match time {
        Some(time) => out.collect_str(&format_args!("{time:.6}")),
        None => out.serialize_none(),
    }
}

/// A word or a kind that a later release has added reads as unknown.
pub(crate) fn of_any_release<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(
    input: D,
) -> Result<T, D::Error> {
    match Value::deserialize(input)? {
        value @ (Value::Null | Value::String(_) | Value::Object(_)) => {
            Ok(serde_json::from_value(value).unwrap_or_default())
        }
        other => Err(D::Error::custom(format_args!("invalid value: {other}"))),
    }
}

/// Defines an enum together with the words that stand for it in the record.
macro_rules! worded {
    ($(#[$meta:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $name { $($(#[$about])* #[serde(rename = $word)] $variant,)+ }

        impl $name {
            /// Its word in the record.
            pub fn word(self) -> &'static str {
                match self { $(Self::$variant => $word,)+ }
            }

            /// The value that a record's word stands for.
            pub fn from_word(word: &str) -> Option<Self> {
                match word { $($word => Some(Self::$variant),)+ _ => None }
            }
        }
    };
}

worded! {
    /// What the victim was to its task.
    Role {
        /// The process that Slurm started.
        Task = "task",
        /// One of its descendants.
        Child = "child",
    }
}

worded! {
    /// What ran out.
    #[derive(Default)]
    Cause {
        /// The job's cgroup.
        JobLimit = "job_limit",
        /// The step's cgroup.
        StepLimit = "step_limit",
        /// A cgroup that is not known to be one of those.
        CgroupLimit = "cgroup_limit",
        /// The whole node.
        Node = "node",
        /// The memory nodes of a cpuset or a NUMA policy.
        Numa = "numa",
        /// The evidence does not say.
        #[default]
        Unknown = "unknown",
    }
}

worded! {
    /// Where the kill was seen.
    #[derive(Default)]
    Source {
        /// `/proc/oomkilled`
        OomKilled = "oomkilled",
        /// The kernel's log.
        #[default]
        Kmsg = "kmsg",
        /// A cgroup's `oom_kill` counter.
        Counters = "counters",
    }
}

impl Record {
    /// The job's id as its user knows it, or else its SLUID.
    pub fn job_name(&self) -> Option<String> {
        let element =
            self.array_job.zip(self.array_task).map(|(job, task)| format!("{job}_{task}"));
        element.or(self.job.map(|job| job.to_string())).or_else(|| self.sluid.clone())
    }

    pub(crate) fn is_slurmstepd(&self) -> bool {
        self.uid == Some(0) && self.comm.as_deref() == Some("slurmstepd")
    }

    /// What the kernel's log alone says. The caller knows the clock, and so adds the time.
    pub fn from_kill(kill: &Kill<'_>) -> Self {
        let shown = |raw| Printable::new(raw).to_string();
        let path = kill
            .cgroup
            .or(kill.group.map(|group| group.cgroup))
            .or(kill.limit_cgroup)
            .and_then(SlurmPath::parse);
        // slurmstepd is the one process of root's in a job's cgroup.
        let is_users = kill.name.is_some_and(|name| name.as_bytes() != b"slurmstepd");
        let sizes = kill.sizes;
        let rss = sizes.anon_rss_kb.zip(sizes.file_rss_kb);
        Self {
            node: kill.host.map(shown),
            job: path.and_then(|path| path.job),
            step: path.and_then(|path| path.step).map(String::from),
            sluid: path.and_then(|path| path.sluid).map(String::from),
            task: path.and_then(|path| path.task),
            uid: kill.uid.or(path.filter(|_| is_users).and_then(|path| path.uid)),
            pid: Some(kill.pid),
            comm: kill.name.map(|name| name.to_string()),
            cgroup: kill.cgroup.map(shown),
            total_vm_kb: sizes.total_vm_kb,
            rss_kb: rss.map(|(anon, file)| {
                anon.saturating_add(file).saturating_add(sizes.shmem_rss_kb.unwrap_or(0))
            }),
            anon_rss_kb: sizes.anon_rss_kb,
            file_rss_kb: sizes.file_rss_kb,
            shmem_rss_kb: sizes.shmem_rss_kb,
            limit_kb: kill.limit_kb,
            cause: Cause::of(kill, path),
            source: Source::Kmsg,
            ..Self::default()
        }
    }
}

impl Cause {
    pub const ALL: [Self; 6] =
        [Self::CgroupLimit, Self::JobLimit, Self::Node, Self::Numa, Self::StepLimit, Self::Unknown];

    fn of(kill: &Kill<'_>, path: Option<SlurmPath<'_>>) -> Self {
        match kill.scope {
            Scope::Cgroup if path.is_some_and(|it| Some(it.job_cgroup) == kill.limit_cgroup) => {
                Self::JobLimit
            }
            Scope::Cgroup => kill.limit_cgroup.map_or(Self::CgroupLimit, Self::of_limit),
            Scope::Node => Self::Node,
            Scope::Numa => Self::Numa,
            _ => Self::Unknown,
        }
    }

    /// The cause when the cgroup at `path` has met its limit.
    pub fn of_limit(path: &[u8]) -> Self {
        match SlurmPath::parse(path).map(|path| path.level) {
            Some(Level::Job) => Self::JobLimit,
            Some(Level::Step) => Self::StepLimit,
            _ => Self::CgroupLimit,
        }
    }

    pub fn is_slurms_limit(self) -> bool {
        matches!(self, Self::JobLimit | Self::StepLimit)
    }
}
