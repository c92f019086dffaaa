use crate::Scope;
use crate::cgroup::is_within;
use crate::name::{COMM_LENGTH, fits_comm};
use crate::scan::{Scan, find_all, rsplit_once, split_once};

/// The `oom-kill:` line of Linux 5.0 and later, which names the chosen process and its cgroup.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary<'a> {
    /// What ran out.
    pub scope: Scope,
    /// For [`Scope::Numa`], the memory nodes.
    pub memory_nodes: Option<&'a [u8]>,
    /// The cgroup whose limit was met.
    pub limit_cgroup: Option<&'a [u8]>,
    /// The process's cgroup. `None` also if a cgroup's name makes the line ambiguous.
    pub cgroup: Option<&'a [u8]>,
    /// Its name.
    pub name: &'a [u8],
    /// Its process id.
    pub pid: u32,
    /// Its user.
    pub uid: u32,
}

impl<'a> Summary<'a> {
    /// Lists and names hold commas, so this finds keys and does not split.
    pub(crate) fn parse(text: &'a [u8]) -> Option<Self> {
        const TASK: &[u8] = b",task=";
        let (rest, ids) = rsplit_once(text, b",pid=")?;
        let mut ids = Scan(ids);
        let (pid, uid) = (ids.number_then(b",uid=")?, ids.number()?);

        let from = rest.len().saturating_sub(4 * COMM_LENGTH + TASK.len());
        let starts = || find_all(&rest[from..], TASK).map(|at| from + at);
        let fitting = starts().find(|at| fits_comm(&rest[at + TASK.len()..]));
        let at = fitting.or_else(|| starts().last())?;
        let (head, name) = (&rest[..at], &rest[at + TASK.len()..]);
        let mut summary = Self { name, pid, uid, ..Self::default() };

        let (head, cgroup) = split_off(head, b",task_memcg=");
        let (head, limit_cgroup) = split_off(head, b",oom_memcg=");
        let keyless = |path: &[u8]| find_all(path, b"_memcg=").next().is_none();
        let sound = cgroup.is_some_and(|cgroup| {
            keyless(cgroup)
                && limit_cgroup.is_none_or(|limit| keyless(limit) && is_within(cgroup, limit))
        });
        if sound {
            (summary.cgroup, summary.limit_cgroup) = (cgroup, limit_cgroup);
        }

        let constraint = head.strip_prefix(b"oom-kill:constraint=CONSTRAINT_")?;
        // Early kernels say NONE for a cgroup's limit.
        summary.scope = if limit_cgroup.is_some() { Scope::Cgroup } else { scope_of(constraint) };
        if summary.scope == Scope::Numa {
            let is_cpuset = constraint.starts_with(b"CPUSET");
            summary.memory_nodes =
                list(head, if is_cpuset { b",mems_allowed=" } else { b",nodemask=" });
        }
        Some(summary)
    }
}

/// From what follows `CONSTRAINT_`.
pub(super) fn scope_of(constraint: &[u8]) -> Scope {
    let scopes: [(&[u8], _); 4] = [
        (b"MEMCG", Scope::Cgroup),
        (b"NONE", Scope::Node),
        (b"CPUSET", Scope::Numa),
        (b"MEMORY_POLICY", Scope::Numa),
    ];
    scopes.iter().find(|(word, _)| constraint.starts_with(word)).map_or(Scope::Unknown, |it| it.1)
}

fn split_off<'a>(text: &'a [u8], key: &[u8]) -> (&'a [u8], Option<&'a [u8]>) {
    split_once(text, key).map_or((text, None), |(head, value)| (head, Some(value)))
}

fn list<'a>(head: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    let mut scan = Scan(rsplit_once(head, key)?.1);
    let list = scan.take_while(|byte| matches!(byte, b'0'..=b'9' | b'-' | b','));
    Some(list.strip_suffix(b",").unwrap_or(list)).filter(|list| !list.is_empty())
}
