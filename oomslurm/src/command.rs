//! Runs a program that may hang.

use std::io::{self, ErrorKind, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

const MAX_OUTPUT_BYTES: u64 = 1 << 30;

#[derive(Debug)]
pub struct Finished {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub status: ExitStatus,
}

pub fn run(command: &mut Command, limit: Duration) -> io::Result<Finished> {
    finish(start(command)?, limit)
}

pub fn start(command: &mut Command) -> io::Result<Child> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
}

/// Past the limit it is killed but not waited for: it may be stuck in a driver.
pub fn finish(mut child: Child, limit: Duration) -> io::Result<Finished> {
    let deadline = Instant::now() + limit;
    let pipes = [read_in_a_thread(child.stdout.take())?, read_in_a_thread(child.stderr.take())?];
    let [stdout, stderr] =
        pipes.map(|pipe| pipe.recv_timeout(deadline.saturating_duration_since(Instant::now())));
    while child.try_wait()?.is_none() && Instant::now() < deadline {
        thread::sleep(Duration::from_millis(1));
    }
    if let (Ok(stdout), Some(status)) = (stdout, child.try_wait()?) {
        let stderr = stderr.ok().and_then(Result::ok).unwrap_or_default();
        return Ok(Finished { stdout: stdout?, stderr, status });
    }
    child.kill()?;
    Err(io::Error::new(ErrorKind::TimedOut, format!("no answer within {} s", limit.as_secs())))
}

fn read_in_a_thread(
    pipe: Option<impl Read + Send + 'static>,
) -> io::Result<Receiver<io::Result<Vec<u8>>>> {
    let (pipe, (sender, receiver)) = (pipe.ok_or(ErrorKind::BrokenPipe)?, channel());
    thread::Builder::new().spawn(move || {
        let mut output = Vec::new();
        sender.send(pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut output).map(|_| output))
    })?;
    Ok(receiver)
}
