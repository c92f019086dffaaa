use crate::scan::whole_number;

/// What a cgroup path says of the Slurm job that it belongs to.
///
/// ```
/// use oomparse::SlurmPath;
/// let path = SlurmPath::parse(b"/system.slice/slurmstepd.scope/job_7/step_0/user/task_2").unwrap();
/// assert_eq!((path.job, path.step, path.task), (Some(7), Some("0"), Some(2)));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SlurmPath<'a> {
    /// The job's owner, in cgroup v1 paths.
    pub uid: Option<u32>,
    /// The job id, unless the path has a SLUID in its place.
    pub job: Option<u32>,
    /// The job's SLUID, from Slurm 26.05.
    pub sluid: Option<&'a str>,
    /// A number, `batch`, `extern` or `interactive`. A heterogeneous step adds `+N`.
    pub step: Option<&'a str>,
    /// The N of `task_N`, which can be node-local before Slurm 23.11.
    pub task: Option<u32>,
    /// The path as far as the job's cgroup.
    pub job_cgroup: &'a [u8],
    /// The path as far as the step's cgroup.
    pub step_cgroup: Option<&'a [u8]>,
    /// What the path as a whole names.
    pub level: Level,
}

/// The depth of a [`SlurmPath`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// The cgroup that has the job's limit.
    Job,
    /// A cgroup that has the step's limit: `step_S` or `step_S/user`.
    Step,
    /// Anything deeper.
    Below,
}

impl<'a> SlurmPath<'a> {
    /// Parses a v1 or v2 path. `None` if it is not in one of Slurm's jobs.
    pub fn parse(path: &'a [u8]) -> Option<Self> {
        let mut end = 0;
        let mut parts = path.split(|&byte| byte == b'/').map(|part| {
            end += part.len() + 1;
            (part, &path[..end - 1])
        });
        let mut parent: &[u8] = b"";
        let mut found = loop {
            let (part, so_far) = parts.next()?;
            // Users name the cgroups below their own systemd instance, so those prove nothing.
            if part.starts_with(b"user@") {
                return None;
            }
            if let Some(job) = Self::job(parent, part, so_far) {
                break job;
            }
            parent = part;
        };

        let Some((part, so_far)) = parts.next() else {
            return Some(found);
        };
        found.level = Level::Below;
        let Some(step) = part.strip_prefix(b"step_").and_then(identifier) else {
            return Some(found);
        };
        (found.step, found.step_cgroup) = (Some(step), Some(so_far));
        let mut below = parts.map(|(part, _)| part).peekable();
        below.next_if(|&part| part == b"user");
        match below.next() {
            None => found.level = Level::Step,
            Some(part) => found.task = numbered(part, b"task_"),
        }
        Some(found)
    }

    fn job(parent: &[u8], part: &'a [u8], job_cgroup: &'a [u8]) -> Option<Self> {
        let uid = numbered(parent, b"uid_");
        if uid.is_none() && !parent.ends_with(b"slurmstepd.scope") {
            return None;
        }
        let job = numbered(part, b"job_");
        let sluid = identifier(part).filter(|text| text.len() == 14 && text.starts_with('s'));
        (job.is_some() || sluid.is_some()).then_some(Self {
            uid,
            job,
            sluid,
            step: None,
            task: None,
            job_cgroup,
            step_cgroup: None,
            level: Level::Job,
        })
    }
}

fn numbered(part: &[u8], prefix: &[u8]) -> Option<u32> {
    whole_number(part.strip_prefix(prefix)?)
}

fn identifier(part: &[u8]) -> Option<&str> {
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'+';
    str::from_utf8(part).ok().filter(|_| !part.is_empty() && part.iter().all(plain))
}
