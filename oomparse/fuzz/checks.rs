//! What must hold for any input. The fuzz targets and the property tests share it.

#![allow(dead_code, reason = "each fuzz target uses one")]

use oomparse::cgroup::{self, Version};
use oomparse::{
    Assembler, Event, KmsgRecord, Message, Name, OomKilled, Reader, Searched, SlurmPath, Stamp,
};

pub fn message(text: &[u8]) {
    if let Some(Message::Killed(killed)) = Message::parse(text) {
        let shown = Name::from_log(killed.name.unwrap_or_default()).to_string();
        assert!(!shown.chars().any(char::is_control));
    }
}

pub fn kmsg(records: &[u8]) {
    let (mut assembler, mut lines, mut kills) = (Assembler::new().row_limit(2), 0, 0);
    for record in records.split(|&byte| byte == b'\n').filter_map(KmsgRecord::parse) {
        let Some(message) = Message::parse(record.text) else { continue };
        lines += u32::from(matches!(message, Message::Killed(_)));
        assembler.push(message, Stamp::new(None, Some(record.uptime_us)), |kill| {
            kills += u32::from(kill.confirmed);
            assert!(kill.table.is_none_or(|table| table.rows().len() <= 4));
            std::hint::black_box(kill.stats.map(|stats| (stats.kernel_kb(), stats.shmem_kb())));
        });
    }
    assert_eq!(kills, lines, "every kill line comes out, once");
}

/// The first byte is the size of a chunk, and the second picks the reader's mode.
pub fn log(input: &[u8]) {
    let [size, mode, log @ ..] = input else { return };
    // A reader starts to search, in place of reading each line, only after its first lines.
    let log = [&vec![b'\n'; usize::from(mode & 1) * 1000], log].concat();
    let events = |size: usize, searches_first: bool| {
        let reader = if mode & 2 == 0 { Reader::new() } else { Reader::new().without_details() };
        let mut reader = if mode & 4 == 0 { reader } else { reader.in_any_order() };
        let mut events = Vec::new();
        let mut note = |event: Event<'_>| events.push(format!("{event:?}"));
        for chunk in log.chunks(size) {
            match searches_first {
                true => reader.feed_searched(&Searched::new(chunk), &mut note),
                false => reader.feed(chunk, &mut note),
            }
        }
        reader.finish(&mut note);
        events
    };
    assert_eq!(events(usize::from(*size) + 1, mode & 8 == 0), events(usize::MAX, mode & 16 == 0));
}

pub fn oomkilled(file: &[u8]) {
    for kill in OomKilled::parse_all(file) {
        let numbers =
            format!("{} {} {} {} ", kill.container, kill.pid, kill.total_vm_kb, kill.rss_kb);
        assert_eq!(OomKilled::parse(&[numbers.as_bytes(), kill.name].concat()), Some(kill));
    }
}

pub fn cgroup_files(file: &[u8]) {
    std::hint::black_box((cgroup::counter(file, "oom_kill"), cgroup::value(file)));
    std::hint::black_box(
        [Version::V1, Version::V2].map(|version| cgroup::memory_mount(file, version)),
    );
    let path = cgroup::memory_cgroup(file).map_or(file, |(_, path)| path);
    if let Some(slurm) = SlurmPath::parse(path) {
        assert!(cgroup::is_within(path, slurm.step_cgroup.unwrap_or(slurm.job_cgroup)));
    }
}
