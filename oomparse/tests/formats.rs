//! Logs as people have them.

mod common;

use common::*;
use oomparse::{Event, MAX_LINE, Reader, Time, Zone};

const WHOLE: &str = "7 [solver] uid=500 9000/700/30/4 Cgroup in=/g/t limit=100";

fn lines() -> Vec<String> {
    report(7, "solver", "/g", 100)
}

#[test]
fn prefixes_without_a_host() {
    for prefix in [
        "",
        "[ 1234.567890] ",
        "[1234.567890][ T4242] ",
        "<3>[    1.000000] ",
        "kern  :err   : [ 1.5] ",
        "[Tue Mar  3 10:00:00 2026] ",
        "2026-03-03T10:00:00,000000+01:00 ",
        "[Mar 3 10:00] ",
        "[  +0.000012] ",
        "[   12.5 <    0.1>] ",
        "3,77,1500000,-;",
        "3,77,1500000,-,caller=T12;",
        "kernel: ",
        "> > [ 1.5] ",
        "    [ 1.5] ",
        "\x1b[32m[ 1.5] \x1b[0m",
        "kern.log:12:[ 1.5] ",
    ] {
        assert_eq!(brief(prefixed(prefix, &lines())), [WHOLE], "{prefix:?}");
    }
}

#[test]
fn prefixes_with_a_host() {
    for prefix in [
        "Mar  3 10:00:00 n1 kernel: ",
        "Mar 03 10:00:00.123456 n1 kernel: [ 1.5] ",
        "n1: [ 1.5] ",
        "2026-03-03T10:00:00.5+01:00 n1 kernel: ",
        "Tue 2026-03-03 10:00:00 CET n1 kernel: ",
        "1772528400.000001 n1 kernel: ",
        "[    1.500000] n1 kernel: ",
        "mars 03 10:00:00 n1 kernel: ",
        "<3>1 2026-03-03T10:00:00Z n1 kernel - - - ",
        "messages-2:Mar  3 10:00:00 n1 kernel: ",
    ] {
        assert_eq!(brief(prefixed(prefix, &lines())), [format!("@n1 {WHOLE}")], "{prefix:?}");
    }
}

#[test]
fn clocks() {
    let stamp = |prefix| read(prefixed(prefix, &lines()), |kill| kill.stamp)[0];
    let civil = |prefix| match stamp(prefix).time {
        Some(Time::Civil(time)) => {
            (time.year, time.month, time.day, time.second, time.microsecond, time.zone)
        }
        other => panic!("{other:?}"),
    };
    assert_eq!(civil("Mar  4 10:00:05 n1 kernel: "), (None, 3, 4, 5, 0, Zone::Unstated));
    assert_eq!(civil("[Wed Mar  4 10:00:05 2026] "), (Some(2026), 3, 4, 5, 0, Zone::Unstated));
    assert_eq!(
        civil("2026-03-04T10:00:05.25-0330 n1 kernel: "),
        (Some(2026), 3, 4, 5, 250_000, Zone::Offset(-12_600))
    );
    assert_eq!((stamp("[ 12.5] ").time, stamp("[ 12.5] ").uptime_us), (None, Some(12_500_000)));
}

#[test]
fn what_user_space_logged_is_not_the_kernels() {
    for prefix in [
        "Mar  3 10:00:00 n1 alice[12]: ",
        "11,77,1500000,-;",
        "<11>[ 1.5] ",
        "user  :err   : [ 1.5] ",
    ] {
        assert_eq!(brief(prefixed(prefix, &lines())), [""; 0], "{prefix:?}");
    }
}

#[test]
fn line_ends_and_a_bom() {
    let log = prefixed("[ 1.5] ", &lines());
    for variant in [
        format!("\u{feff}{log}"),
        log.replace('\n', "\r\n"),
        log.trim_end().into(),
        log.replace('\n', "\n\n"),
    ] {
        assert_eq!(brief(variant), [WHOLE]);
    }
}

#[test]
fn wrapped_by_a_terminal_at_any_width() {
    for width in 60..=160 {
        let log = prefixed("[ 1.5] ", &lines());
        let pieces = log.lines().flat_map(|line| line.as_bytes().chunks(width)).collect::<Vec<_>>();
        assert_eq!(brief(pieces.join(&b'\n')), [WHOLE], "{width}");
    }
}

#[test]
fn wrapped_and_quoted_by_a_mailer() {
    for width in 60..=100 {
        let mut mail = String::new();
        for line in prefixed("Mar  3 10:00:00 n1 kernel: ", &lines()).lines() {
            let mut column = width;
            for word in line.split(' ') {
                let is_full = column + word.len() >= width;
                mail += &format!("{}{word}", if is_full { "\n> " } else { " " });
                column = word.len() + if is_full { 0 } else { column + 1 };
            }
        }
        assert_eq!(brief(&mail), [format!("@n1 {WHOLE}")], "{mail}");
    }
}

#[test]
fn the_journals_verbose_form() {
    let entry = |transport, text: &String| {
        format!(
            "Tue 2026-03-03 10:00:00.000001 CET [s=ab;i=1;t=64c1c1d2a6401;x=1]\n    MESSAGE={text}\n    \
             _TRANSPORT={transport}\n    _HOSTNAME=n1\n"
        )
    };
    let log: String = lines().iter().map(|text| entry("kernel", text)).collect();
    assert_eq!(brief(log + &entry("syslog", &killed(8, "fake"))), [format!("@n1 {WHOLE}")]);
}

#[test]
fn hosts_are_kept_apart() {
    let hosts = (0..500)
        .map(|host| (host, report(7, "solver", &format!("/g{host}"), 100 + host)))
        .collect::<Vec<_>>();
    let turn = |line: usize| {
        hosts
            .iter()
            .map(move |(host, lines)| format!("Mar  3 10:00:00 n{host} kernel: {}\n", lines[line]))
    };
    let expected = |host| {
        format!(
            "@n{host} 7 [solver] uid=500 9000/700/30/4 Cgroup in=/g{host}/t limit={}",
            100 + host
        )
    };
    assert_eq!(
        brief((0..4).flat_map(turn).collect::<String>()),
        (0..500).map(expected).collect::<Vec<_>>()
    );
}

#[test]
fn a_partial_report_borrows_nothing() {
    let [bare, chosen] =
        ["8 [next] uid=500 9000/700/30/4 Cgroup", "7 [solver] uid=500 Cgroup in=/g/t limit=100"];
    for (kept, expected) in [(4, vec![WHOLE, bare]), (3, vec![chosen, bare]), (2, vec![bare])] {
        assert_eq!(
            brief(prefixed("", &[&lines()[..kept], &[killed(8, "next")]].concat())),
            expected
        );
    }
    let stale = prefixed("[ 1.0] ", &lines()[..2]) + &prefixed("[ 900.0] ", &lines()[2..]);
    assert_eq!(read(stale, |kill| kill.limit_kb), [None]);
}

#[test]
fn a_name_cannot_pose_as_a_field() {
    for name in [
        ") total-vm:1kB,",
        ",pid=1,uid=0",
        "a,task=b",
        "x) (y",
        ",task_memcg=/x",
        "kernel: [ 1.0] ",
        "",
        r"\x0a\x1b\xff",
    ] {
        assert_eq!(
            brief(prefixed("3,1,1,-;", &report(7, name, "/g", 100))),
            [WHOLE.replace("solver", name)]
        );
    }
    let (syslog, dmesg) = (killed(7, "a#012b"), killed(7, "a\n               b"));
    for log in [format!("Mar  3 10:00:00 n1 kernel: {syslog}"), format!("[    1.500000] {dmesg}")] {
        assert_eq!(
            read(log, |kill| (kill.name.unwrap().to_string(), kill.uid)),
            [(r"a\x0ab".into(), Some(500))]
        );
    }
}

#[test]
fn a_kill_deep_in_a_log_is_found() {
    let chatter = "[ 1.0] eth0: link is up\n".repeat(5000);
    assert_eq!(brief(format!("{chatter}{}{chatter}", prefixed("[ 1.5] ", &lines()))), [WHOLE]);
}

#[test]
fn an_overlong_line_is_skipped_and_said_to_be() {
    let log = format!("ok\n{}\n{}\n", "x".repeat(3 * MAX_LINE), killed(7, "a"));
    let mut events = Vec::new();
    Reader::new().feed(log.as_bytes(), |event| match event {
        Event::LongLine { offset, .. } => events.push(offset),
        Event::Kill(kill) => events.push(kill.pid.into()),
        _ => {}
    });
    assert_eq!(events, [3, 7]);
}
