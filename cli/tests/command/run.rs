//! That `run` leaves its command as it is. Kills need the virtual cluster.

use crate::*;
use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;
use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};

#[test]
fn input_output_arguments_and_the_exit_code_are_the_commands() {
    let script = r#"cat; echo "$@"; echo own >&2; exit 7"#;
    let ran =
        feed(&mut command(&["run", "sh", "-c", script, "sh", "--peak=no", "--", "-h"]), "in\n");
    assert_eq!((ran.code, ran.out.as_str()), (7, "in\n--peak=no -- -h\n"));
    assert_eq!(
        Vec::from_iter(ran.err.lines().filter(|it| !it.starts_with("oom-detect: "))),
        ["own"]
    );
}

#[test]
fn a_command_that_dies_of_a_signal_is_seen_to() {
    for signal in [libc::SIGKILL, libc::SIGTERM, libc::SIGPIPE, libc::SIGRTMIN() + 1] {
        let output = command(&["run", "sh", "-c", &format!("kill -{signal} $$")]).output().unwrap();
        assert_eq!(output.status.signal(), Some(signal));
        assert!(!String::from_utf8_lossy(&output.stderr).contains("killed for memory"));
    }
}

#[test]
fn the_command_starts_with_the_callers_signals_and_descriptors() {
    let script = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd";
    let direct = feed(Command::new("sh").args(["-c", script]), "");
    assert_eq!(run(&["run", "sh", "-c", script]).out, direct.out);
}

#[test]
#[ignore = "needs python3: run `make test`"]
fn a_signal_arrives_once_whether_it_is_sent_to_us_or_to_the_group() {
    let script = "import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2]); print(flush=True)
while signal.sigwait([signal.SIGUSR1, signal.SIGUSR2]) == signal.SIGUSR1: print('got', flush=True)";
    for send in [kill, killpg] {
        let mut wrapper = command(&["run", "--peak=no", "python3", "-c", script]);
        let mut child = wrapper.process_group(0).stdout(Stdio::piped()).spawn().unwrap();
        let (pid, mut lines) = (
            Pid::from_raw(child.id() as i32),
            BufReader::new(child.stdout.take().unwrap()).lines(),
        );
        lines.next();
        send(pid, Signal::SIGUSR1).unwrap();
        assert_eq!(lines.next().unwrap().unwrap(), "got");
        // This one is passed on after any second copy of the first.
        kill(pid, Signal::SIGUSR2).unwrap();
        assert_eq!((lines.count(), child.wait().unwrap().code()), (0, Some(0)));
    }
}

#[test]
fn only_a_wrong_command_line_keeps_the_command_from_running() {
    run(&["run", "--warn=100", "true"]).ends(2, "such as --warn=90");
    run(&["run", "--retry=11", "true"]).ends(2, "--retry=always");
    run(&["run"]).ends(2, "COMMAND");
    run(&["run", "no-such-program"]).ends(127, "cannot run no-such-program");
    run(&["run", "/"]).ends(126, "cannot run /");
    assert_eq!(
        run(&["run", "--retry:always", "--", "echo", "ran"]).ends(0, "oom-detect: ").out,
        "ran\n"
    );
}
