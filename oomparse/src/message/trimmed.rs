use crate::Scope;
use crate::scan::{split_once, whole_number};

/// What is left of an `oom-kill:` line that someone has shortened or typed again.
#[derive(Default)]
pub(crate) struct Trimmed<'a> {
    pub scope: Scope,
    pub limit_cgroup: Option<&'a [u8]>,
    pub name: Option<&'a [u8]>,
    pub pid: Option<u32>,
}

impl<'a> Trimmed<'a> {
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let fields = text.strip_prefix(b"oom-kill:constraint=CONSTRAINT_")?;
        let mut trimmed = Self { scope: super::summary::scope_of(fields), ..Self::default() };
        // The kernel puts no space after a comma. Without one, the line may be cut inside its last value.
        let is_retyped = split_once(fields, b", pid=").is_some();
        let whole = fields.split_inclusive(|&byte| byte == b',');
        for field in
            whole.filter_map(|field| field.strip_suffix(b",").or(is_retyped.then_some(field)))
        {
            match split_once(field.trim_ascii(), b"=") {
                Some((b"oom_memcg", path)) => {
                    (trimmed.scope, trimmed.limit_cgroup) = (Scope::Cgroup, Some(path))
                }
                Some((b"task", name)) => trimmed.name = Some(name),
                Some((b"pid", pid)) => trimmed.pid = whole_number(pid).filter(|_| is_retyped),
                _ => {}
            }
        }
        // Early kernels say NONE for a cgroup's limit, and show that only later in the line.
        if trimmed.scope == Scope::Node && split_once(fields, b"global_oom").is_none() {
            trimmed.scope = Scope::Unknown;
        }
        Some(trimmed)
    }
}
