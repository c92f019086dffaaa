//! Runs a program that may hang.

use std::io::{self, ErrorKind, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

const MAX_OUTPUT: u64 = 16 << 20;

pub fn start(command: &mut Command) -> io::Result<Child> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()
}

/// Its output and its status. Past the limit it is killed but not waited for: it may be stuck in a driver.
pub fn finish(mut child: Child, limit: Duration) -> io::Result<(Vec<u8>, ExitStatus)> {
    let deadline = Instant::now() + limit;
    let stdout = child.stdout.take().ok_or(ErrorKind::BrokenPipe)?;
    let (sender, receiver) = channel();
    thread::spawn(move || {
        let mut output = Vec::new();
        sender.send(stdout.take(MAX_OUTPUT).read_to_end(&mut output).map(|_| output))
    });
    let output = receiver.recv_timeout(limit);
    while output.is_ok() && child.try_wait()?.is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    if let (Ok(output), Some(status)) = (output, child.try_wait()?) {
        return Ok((output?, status));
    }
    child.kill()?;
    Err(io::Error::new(ErrorKind::TimedOut, format!("no answer within {} s", limit.as_secs())))
}
