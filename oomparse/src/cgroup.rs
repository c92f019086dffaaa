//! The files that describe memory cgroups, in v1 and v2.

use crate::scan::{Scan, lines, split_once, whole_number};

/// The value of `key` in a file of `key value` lines.
///
/// Reads `memory.events`, `memory.oom_control` and `memory.stat`.
///
/// ```
/// let v1 = b"oom_kill_disable 0\nunder_oom 0\noom_kill 3\n";
/// assert_eq!(oomparse::cgroup::counter(v1, "oom_kill"), Some(3));
/// ```
pub fn counter(file: &[u8], key: &str) -> Option<u64> {
    lines(file).find_map(|line| {
        let value = line.strip_prefix(key.as_bytes())?.strip_prefix(b" ")?;
        whole_number(value.trim_ascii())
    })
}

/// Every key of such a file, with its value.
pub fn counters(file: &[u8]) -> impl Iterator<Item = (&[u8], u64)> {
    lines(file).filter_map(|line| {
        let (key, value) = split_once(line, b" ")?;
        Some((key, whole_number(value.trim_ascii())?))
    })
}

/// A file that holds one number, such as `memory.max`. `None` also for both ways to say "no limit".
pub fn value(file: &[u8]) -> Option<u64> {
    whole_number(file.trim_ascii()).filter(|&bytes| bytes < 1 << 60)
}

/// The two cgroup interfaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// One hierarchy per controller.
    V1,
    /// The unified hierarchy.
    V2,
}

/// The controllers and the path of each line of `/proc/PID/cgroup`. v2's line has no controllers.
pub fn memberships(file: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let all = lines(file).filter_map(|line| split_once(split_once(line, b":")?.1, b":"));
    all.filter(|(_, path)| path.starts_with(b"/"))
}

/// A process's memory cgroup, from `/proc/PID/cgroup`.
pub fn memory_cgroup(file: &[u8]) -> Option<(Version, &[u8])> {
    let with = |controller: &'static [u8]| {
        let found = memberships(file).find(|(controllers, _)| lists(controllers, controller));
        found.map(|(_, path)| path)
    };
    let v1 = with(b"memory").map(|path| (Version::V1, path));
    v1.or_else(|| with(b"").map(|path| (Version::V2, path)))
}

/// Where the memory controller's root is mounted, from `/proc/PID/mountinfo`.
pub fn memory_mount(mountinfo: &[u8], version: Version) -> Option<&[u8]> {
    mount(mountinfo, if version == Version::V1 { b"memory" } else { b"" })
}

/// The same for the hierarchy of any of the [`memberships`].
pub fn mount<'a>(mountinfo: &'a [u8], controllers: &[u8]) -> Option<&'a [u8]> {
    mounts(mountinfo, controllers).find(|(root, _)| root == b"/").map(|(_, place)| place)
}

/// Every mount of such a hierarchy: the cgroup at its top, and its place. A container may have only a subtree.
pub fn mounts<'a>(
    mountinfo: &'a [u8],
    controllers: &[u8],
) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    let first = split_once(controllers, b",").map_or(controllers, |(first, _)| first);
    lines(mountinfo).filter_map(move |line| {
        let (mount, filesystem) = split_once(line, b" - ")?;
        let mut fields = mount.split(|&byte| byte == b' ').skip(3);
        let (root, place) = (fields.next()?, fields.next()?);
        let mut scan = Scan(filesystem);
        let (kind, _source, options) = (scan.word(), scan.word(), scan.word());
        let wanted = match first {
            b"" => kind == b"cgroup2",
            _ => kind == b"cgroup" && lists(options, first),
        };
        wanted.then_some((root, place))
    })
}

/// Whether `path` is the cgroup `ancestor` or lies below it. `/job_12` is not within `/job_1`.
pub fn is_within(path: &[u8], ancestor: &[u8]) -> bool {
    let rest = path.strip_prefix(ancestor.strip_suffix(b"/").unwrap_or(ancestor));
    matches!(rest, Some([] | [b'/', ..]))
}

fn lists(list: &[u8], item: &[u8]) -> bool {
    list.split(|&byte| byte == b',').any(|each| each == item)
}
