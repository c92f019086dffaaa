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
        " 3: [ 1.5] ",
        "Limit of the job exceeded: ",
        "2026-03-03 10:00:00 ERROR | ",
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
        "Mar  3 10:00:00 n1 [ 1.5] ",
        "2026-03-03T10:00:00Z n1 <err> | kernel: ",
        "[2026-03-03 10:00:00] n1 ",
        "level=err host=n1 message=",
        "n1: ",
    ] {
        assert_eq!(brief(prefixed(prefix, &lines())), [format!("@n1 {WHOLE}")], "{prefix:?}");
    }
}

#[test]
fn a_message_in_quotes_ends_with_them() {
    let rows = lines().into_iter().map(|line| format!("2026-03-03T10:00:00Z,n1,\"{line}\",7\n"));
    assert_eq!(brief(String::from_iter(rows)), [format!("@n1 {WHOLE}")]);
}

#[test]
fn a_program_of_user_space_proves_nothing_behind_any_prefix() {
    for prefix in [
        "Mar  3 10:00:00 n1 alice: ",
        "17,n1,err,bash[12]: ",
        "[ 1.5] audit: name=",
        "Mar  3 10:00:00 n1 kernel: x: ",
    ] {
        assert_eq!(brief(prefixed(prefix, &lines())), [""; 0], "{prefix:?}");
    }
}

#[test]
fn a_word_in_a_stack_trace_is_no_host() {
    let mut lines = lines();
    lines.insert(1, "Workqueue events 12".into());
    assert_eq!(brief(prefixed("[Tue Mar  3 10:00:00 2026] ", &lines)), [WHOLE]);
}

#[test]
fn sections_and_labels_keep_logs_apart() {
    let section = |name| {
        format!("---------------\n{name}\n---------------\n{}", prefixed("[ 1.5] ", &lines()))
    };
    let filler = "[ 1.0] eth0: link is up\n".repeat(2000);
    assert_eq!(
        brief(section("n1") + &filler + &section("n[2-3] (2)")),
        [format!("@n1 {WHOLE}"), format!("@n[2-3] {WHOLE}")]
    );
    let both = lines().into_iter().map(|line| format!("0: [ 1.5] {line}\n1: [ 1.5] {line}\n"));
    assert_eq!(brief(String::from_iter(both)), [WHOLE, WHOLE]);
}

#[test]
fn the_journals_export() {
    let entry = |transport: &str, message: &str| {
        let field = match message.contains('\n') {
            true => [b"MESSAGE\n", &(message.len() as u64).to_le_bytes()[..], message.as_bytes()]
                .concat(),
            false => format!("MESSAGE={message}").into(),
        };
        let rest = format!("\n_HOSTNAME=n1\n_TRANSPORT={transport}\n\n");
        [b"__CURSOR=s=1\n__REALTIME_TIMESTAMP=1772528400000001\n", &field[..], rest.as_bytes()]
            .concat()
    };
    let mut messages = lines();
    messages.splice(2..2, ["Memory cgroup stats for /g:".into(), "anon 4096\nfile 8192".into()]);
    let mut log = messages.iter().flat_map(|message| entry("kernel", message)).collect::<Vec<_>>();
    log.extend(entry("syslog", &format!("x\n{}", killed(8, "forged"))));
    assert_eq!(brief(&log), [format!("@n1 {WHOLE}")]);
    let facts = read(&log, |kill| (kill.stamp.time, kill.stats.unwrap().file_kb()));
    assert_eq!(facts, [(Some(Time::Unix(1_772_528_400_000_001)), Some(8))]);
}

#[test]
fn newest_first_gives_each_kill_once() {
    let log = [lines(), report(8, "next", "/h", 200), vec![killed(9, "bare")]].concat();
    for grep in ["", "ill"] {
        let mut log = Vec::from_iter(log.iter().filter(|line| line.contains(grep)).cloned());
        let forwards = brief(prefixed("Mar  3 10:00:00 n1 kernel: ", &log));
        log.reverse();
        let mut backwards = brief(prefixed("Mar  3 10:00:00 n1 kernel: ", &log));
        backwards.sort();
        assert_eq!((backwards, forwards.len()), (forwards, 3));
    }
}

#[test]
fn a_weekday_in_another_language_keeps_the_date() {
    for prefix in [
        "[Di Mar  3 10:00:00 2026] ",
        "[mié Mar  3 10:00:00 2026] ",
        "Di 2026-03-03 10:00:00 n1 kernel: ",
    ] {
        let time = read(prefixed(prefix, &lines()), |kill| kill.stamp.time);
        assert!(
            matches!(time[..], [Some(Time::Civil(it))] if (it.year, it.day) == (Some(2026), 3)),
            "{prefix}"
        );
    }
}

#[test]
fn a_trimmed_line_keeps_what_it_states() {
    let cut = "oom-kill:constraint=CONSTRAINT_CPUSET,cpuset=a,task=b\nOut of memory: Killed process 7 (b) total-vm:9kB";
    assert_eq!(brief(cut), ["7 [b] 9/?/?/? Numa"]);
    let retyped = "oom-kill:constraint=CONSTRAINT_MEMCG, oom_memcg=/g,\n   task=b, pid=7";
    assert_eq!(read(retyped, |kill| (kill.pid, kill.limit_cgroup == Some(b"/g"))), [(7, true)]);
    assert_eq!(brief("oom-kill:constraint=CONSTRAINT_MEMCG,oom_memcg=/g,task=b,pid=7"), [""; 0]);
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
fn colours_no_break_spaces_and_trailing_spaces_change_nothing() {
    let verbose = |line: &String| {
        format!(
            "Thu 2023-02-02 11:49:13.015489 CET [s=1;t=5f3b550c118c1]\n    _TRANSPORT=kernel\n    MESSAGE={line}\n"
        )
    };
    for log in [
        prefixed("Mar  3 10:00:00 n1 kernel: [ 1.5] ", &lines()),
        format!("---------------\nn1\n---------------\n{}", prefixed("[ 1.5] ", &lines())),
        lines().iter().map(verbose).collect(),
    ] {
        let seen = |log: &str| (brief(log), read(log, |kill| kill.stamp));
        assert!(seen(&log).0[0].ends_with(WHOLE));
        for variant in [
            log.lines().map(|line| format!("\x1b[32m{line}\x1b[0m\n")).collect(),
            log.replace(' ', "\u{a0}"),
            log.replace('\n', " \n"),
        ] {
            assert_eq!(seen(&variant), seen(&log), "{variant}");
        }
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

#[test]
fn a_statistic_behind_nearly_the_same_prefix_is_not_the_reports() {
    for (own, other) in [
        ("6,100,2000,-;", "8,101,2000,-;"),
        ("<6>[  12.000100] ", "<9>[  12.000200] "),
        ("Mar  3 10:00:00 n10 kernel: ", "Mar  3 10:00:00 n11 kernel: "),
        ("n10: [  12.000100] ", "n11: [  12.000100] "),
    ] {
        let start = [INVOKED.into(), usage(100), "Memory cgroup stats for /g:".into()];
        let end = ["anon 2048".into(), summary(7, "solver", "/g"), killed(7, "solver")];
        let log = prefixed(own, &start) + other + "anon 9216\n" + &prefixed(own, &end);
        assert_eq!(read(log, |kill| kill.stats.unwrap().anon_kb()), [Some(2)], "{other}");
    }
}
