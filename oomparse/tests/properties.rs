//! Seeded, so that every run tries the same cases. The fuzzers in `fuzz/` look for new ones.

#[path = "../fuzz/checks.rs"]
mod checks;
mod common;

use common::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const REAL: [&[u8]; 3] = [
    include_bytes!("logs/linux-6.1-cgroup-v1.kmsg"),
    include_bytes!("logs/linux-6.12.journal"),
    include_bytes!("logs/linux-7.2-sluid.kmsg"),
];

/// Real lines in any order, some of them cut, joined or damaged.
fn mangled_log() -> impl Strategy<Value = Vec<u8>> {
    let tails =
        REAL.iter().flat_map(|log| log.split_inclusive(|&byte| byte == b'\n').rev().take(8));
    let all = REAL.iter().flat_map(|log| log.split_inclusive(|&byte| byte == b'\n'));
    let line = prop_oneof![
        prop::sample::select(Vec::from_iter(tails)),
        prop::sample::select(Vec::from_iter(all))
    ];
    let piece = (line, 0..600usize, prop::collection::vec(any::<u8>(), 0..3)).prop_map(
        |(line, cut, noise)| {
            if cut < line.len() { [&line[..cut], &noise].concat() } else { line.to_vec() }
        },
    );
    prop::collection::vec(piece, 0..40).prop_map(|pieces| pieces.concat())
}

/// As `/dev/kmsg` escapes it.
fn escaped(name: &[u8]) -> String {
    let plain = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b'\\';
    name.iter()
        .map(|&byte| if plain(byte) { char::from(byte).into() } else { format!("\\x{byte:02x}") })
        .collect()
}

fn name() -> impl Strategy<Value = Vec<u8>> {
    let words = [") ", "(", ",task=", ",pid=1", ",uid=", "total-vm:", "UID ", "\n", "\\x0a", ","]
        .map(Vec::from);
    let piece =
        prop_oneof![prop::sample::select(words.to_vec()), prop::collection::vec(1..=255u8, 1..4)];
    prop::collection::vec(piece, 0..6)
        .prop_map(|pieces| pieces.concat().into_iter().take(15).collect())
}

proptest! {
    #![proptest_config(Config { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn nothing_panics(log in prop_oneof![mangled_log(), any::<Vec<u8>>()]) {
        checks::cgroup_files(&log);
        checks::oomkilled(&log);
        checks::kmsg(&log);
        log.split(|&byte| byte == b'\n').for_each(checks::message);
    }

    #[test]
    fn chunks_never_change_the_result(log in mangled_log(), size in any::<u8>(), skip in any::<bool>()) {
        checks::log(&[&[size, skip.into()], &log[..]].concat());
    }

    #[test]
    fn a_rendered_report_parses_to_the_same_kill(
        kills in prop::collection::vec((1..4_194_304u32, name(), "(/[a-z_0-9.]{1,12}){1,4}", 1..1u64 << 40), 1..5),
    ) {
        let render = |(pid, name, cgroup, limit): &(_, Vec<u8>, String, _)| report(*pid, &escaped(name), cgroup, *limit);
        let log = prefixed("6,1,1,-;", &kills.iter().flat_map(render).collect::<Vec<_>>());
        let parsed = read(log, |kill| {
            let cgroup = String::from_utf8(kill.limit_cgroup.unwrap().into()).unwrap();
            assert_eq!((kill.uid, kill.sizes.total_vm_kb, kill.sizes.shmem_rss_kb), (Some(500), Some(9000), Some(4)));
            (kill.pid, kill.name.unwrap().as_bytes().to_vec(), cgroup, kill.limit_kb.unwrap())
        });
        prop_assert_eq!(parsed, kills);
    }
}
